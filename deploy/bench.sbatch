#!/usr/bin/env bash
# One run from several nodes. Submit it from a folder that they share, with the flags of `bench-serving run`:
#
#   sbatch bench.sbatch --base-url http://llm:8000 --concurrency 1024,4096 --max-seconds 2m
#
# The joined archive goes to results/, and the shards' own stay in results/job-<id>/.
#SBATCH --job-name=bench-serving
#SBATCH --ntasks=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --time=02:00:00
# A run that the time limit is about to end is still sealed and merged.
#SBATCH --signal=TERM@120
#SBATCH --no-requeue
set -uo pipefail

shards=results/job-$SLURM_JOB_ID

# A shard that fails must not take the others down before they have sealed what they measured.
srun --kill-on-bad-exit=0 --wait=0 --label --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" \
  bench-serving run "$@" --shard auto --sync "$shards/sync" --out "$shards" >/dev/null
sent=$?

# A shard that was killed leaves a folder instead of an archive.
shopt -s nullglob
bench-serving merge "$shards"/*.tar.gz "$shards"/*-unfinished-* --out results
merged=$?
exit $((sent != 0 ? sent : merged))
