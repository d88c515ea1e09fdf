"""Process 1 of the sandbox: runs the job from stdin in a child, and prints a report.

The kernel limits each process and each file. This process watches their sums, because
cgroups need privileges and bubblewrap 0.6 cannot limit the size of a tmpfs.
It must run on Python 3.9.
"""

from __future__ import annotations

import json
import math
import mmap
import os
import resource
import select
import signal
import site
import sys
import time
from types import ModuleType, SimpleNamespace

POLL_SECONDS = 0.01
MAX_OPEN_FILES = 64
PAGE_BYTES = resource.getpagesize()
TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
EXITED_EARLY = "exited before the tests ended"

# The child keeps its state in shared memory, which nothing that it prints can reach.
STATE_BYTES = 256
STARTED = "started"
PASSED = "passed"
FAILED = "failed: "


def write_state(state: mmap.mmap, text: str) -> None:
    state[:] = text.encode(errors="replace")[:STATE_BYTES].ljust(STATE_BYTES)


def read_state(state: mmap.mmap) -> str:
    return state[:].decode(errors="replace").strip()


def confine(job: SimpleNamespace, output: int) -> None:
    """Leaves this process its limits, an empty stdin, and `output` to print to."""
    for kind, limit in [
        (resource.RLIMIT_AS, job.memory_bytes),
        # The supervisor counts as one.
        (resource.RLIMIT_NPROC, job.processes + 1),
        (resource.RLIMIT_FSIZE, job.scratch_bytes),
        # Only in case the supervisor does not get to run.
        (resource.RLIMIT_CPU, math.ceil(job.cpu_seconds) + 5),
        (resource.RLIMIT_NOFILE, MAX_OPEN_FILES),
        (resource.RLIMIT_CORE, 0),
    ]:
        resource.setrlimit(kind, (limit, limit))
    os.environ.clear()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(output, 1)
    os.dup2(output, 2)
    close_other_files()


def close_other_files() -> None:
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        if descriptor > 2:
            # Unlike close, it accepts the listing's own descriptor, which is gone.
            os.closerange(descriptor, descriptor + 1)


def run_tests(job: SimpleNamespace) -> str:
    module = ModuleType("program")
    sys.modules[module.__name__] = module
    # Python started with -S has no exit() or quit().
    site.setquit()
    try:
        for source in (job.code, job.tests):
            code = compile(source, "<program>", "exec", dont_inherit=True)
            exec(code, vars(module))  # noqa: S102
    except SystemExit:
        return FAILED + EXITED_EARLY
    except MemoryError:
        return FAILED + "out of memory"
    except ModuleNotFoundError as error:
        return f"{FAILED}ModuleNotFoundError: {error.name}"
    except BaseException as error:  # noqa: BLE001
        return FAILED + type(error).__name__
    return PASSED


def be_child(job: SimpleNamespace, output: int, state: mmap.mmap) -> None:
    try:
        confine(job, output)
        own_id = os.getpid()
        write_state(state, STARTED)
        result = run_tests(job)
        # A process that the program forked also returns here.
        if os.getpid() == own_id:
            write_state(state, result)
    except (OSError, ValueError) as error:
        write_state(state, f"cannot set the limits: {error}")
    finally:
        # Threads and exit handlers that the program left must not run on.
        os._exit(0)


def process_usage() -> tuple[float, int]:
    """CPU seconds and resident bytes of all the program's processes. See proc(5)."""
    ticks = 0
    pages = 0
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{name}/stat", "rb") as file:
                fields = file.read().rpartition(b")")[2].split()
        except (FileNotFoundError, ProcessLookupError):
            continue
        user, system, children_user, children_system = map(int, fields[11:15])
        ticks += children_user + children_system
        if name != "1":
            ticks += user + system
            pages += int(fields[21])
    return ticks / TICKS_PER_SECOND, pages * PAGE_BYTES


def scratch_usage() -> int:
    """An empty file takes memory too, so each counts as one more page."""
    status = os.statvfs("/tmp")
    files = status.f_files - status.f_ffree
    return (status.f_blocks - status.f_bfree) * status.f_frsize + files * PAGE_BYTES


def exceeded_limit(job: SimpleNamespace, seconds: float, printed: int) -> str | None:
    cpu_seconds, memory_bytes = process_usage()
    if cpu_seconds > job.cpu_seconds or seconds > job.wall_seconds:
        return "timed out"
    if memory_bytes > job.memory_bytes:
        return "out of memory"
    if printed > job.output_bytes:
        return "too much output"
    if scratch_usage() > job.scratch_bytes:
        return "out of scratch space"
    return None


def discard_output(output: int) -> int:
    """Takes one polling interval, and returns how many bytes came in it."""
    count = 0
    end = time.monotonic() + POLL_SECONDS
    while (left := end - time.monotonic()) > 0:
        if select.select([output], [], [], left)[0]:
            count += len(os.read(output, 1 << 16))
    return count


def exit_code(child: int) -> int | None:
    """Also reaps orphans, which would count against the limit on processes."""
    while True:
        ended, status = os.waitpid(-1, os.WNOHANG)
        if ended == 0:
            return None
        if ended == child:
            return os.waitstatus_to_exitcode(status)


def watch(job: SimpleNamespace, child: int, output: int, state: mmap.mmap) -> str:
    """Waits until the child ends or exceeds a limit, and returns its final state."""
    start = time.monotonic()
    printed = 0
    while True:
        printed += discard_output(output)
        code = exit_code(child)
        limit = exceeded_limit(job, time.monotonic() - start, printed)
        if limit is None and code is None:
            continue
        last_state = read_state(state)
        if not last_state.startswith((STARTED, PASSED, FAILED)):
            sys.exit(last_state or "the program did not start")
        if limit is not None:
            return FAILED + limit
        if last_state != STARTED:
            return last_state
        if code is not None and code < 0:
            return f"{FAILED}killed by signal {-code}"
        return FAILED + EXITED_EARLY


def main() -> None:
    # bubblewrap passes on whatever descriptors it inherited.
    close_other_files()
    # Process 1 gets only the signals that it handles.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    job = SimpleNamespace(**json.load(sys.stdin))
    state = mmap.mmap(-1, STATE_BYTES)
    write_state(state, "")
    reader, writer = os.pipe()
    child = os.fork()
    if child == 0:
        be_child(job, writer, state)
    result = watch(job, child, reader, state)
    if result == PASSED:
        print(json.dumps({"passed": True}))
    else:
        print(json.dumps({"reason": result.removeprefix(FAILED)}))


if __name__ == "__main__":
    main()
