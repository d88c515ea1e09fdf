#!/bin/sh
# Reads a process group's id. Once standard input closes, it ends that group and then runs $STOP_COMMAND.
# The input closes however the parent ends, so this also cleans up after SIGKILL.
trap '' HUP INT TERM
read -r group || exit 0
read -r _

is_running() {
  if [ -r /proc/self/stat ]; then
    # A zombie has ended, and in a container nothing may ever collect it.
    grep -Eqs "\) [^Z] [0-9]+ $group " /proc/[0-9]*/stat
  else
    kill -0 "-$group" 2>/dev/null
  fi
}

# A stopped process takes the first signal only after the second.
kill -TERM "-$group" 2>/dev/null && kill -CONT "-$group" 2>/dev/null
tenths=$((GRACE_SECONDS * 10))
while [ "$tenths" -gt 0 ] && is_running; do
  sleep 0.1
  tenths=$((tenths - 1))
done
kill -KILL "-$group" 2>/dev/null

[ -n "$STOP_COMMAND" ] || exit 0
# Standard output is a lock, which nothing that outlives this script may inherit.
(
  trap - HUP INT TERM
  exec sh -c "$STOP_COMMAND" </dev/null >&2
) &
stop=$!
tenths=$((STOP_SECONDS * 10))
while kill -0 "$stop" 2>/dev/null; do
  # This script's own group is it and the stop command.
  [ "$tenths" -gt 0 ] || kill -KILL "-$$"
  sleep 0.1
  tenths=$((tenths - 1))
done
wait "$stop"
