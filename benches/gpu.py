#!/usr/bin/env python3
"""The GPU figures beside nvidia-smi's, on a machine with one NVIDIA GPU and PyTorch.

A process multiplies matrices for a share of the time, and is given as --server-pid. The
simulator answers the requests. nvidia-smi samples every 50 ms, and its samples between a
point's first send and its last reply are the reference.
"""

import json
import statistics
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

from harness import print_table, run, simulator

MIB = 1 << 20
THROTTLING = ("sw_power_cap", "hw_slowdown", "sw_thermal_slowdown")
# Busy for the given share of each 0.23 s, a period that no sampler here keeps step with.
GPU_LOAD = """
import sys, time, torch
share, period = float(sys.argv[1]), 0.23
held = torch.empty(20 << 30, dtype=torch.uint8, device="cuda")
matrix = torch.randn(8192, 8192, dtype=torch.bfloat16, device="cuda")
matrix @ matrix
print(flush=True)
while True:
    until = time.monotonic() + share * period
    while time.monotonic() < until:
        matrix @ matrix
        torch.cuda.synchronize()
    time.sleep((1 - share) * period)
"""


@contextmanager
def gpu_load(busy_share: float) -> Iterator[int]:
    command = [sys.executable, "-c", GPU_LOAD, str(busy_share)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            if not (process.stdout and process.stdout.readline()):
                sys.exit("the GPU load did not start")
            yield process.pid
        finally:
            process.terminate()


def nvidia_smi(*fields: str) -> list[str]:
    return [
        "nvidia-smi",
        f"--query-gpu={','.join(fields)}",
        "--format=csv,noheader,nounits",
    ]


@contextmanager
def sampling(log: Path) -> Iterator[None]:
    reasons = [f"clocks_event_reasons.{reason}" for reason in THROTTLING]
    query = nvidia_smi(
        "timestamp", "memory.used", "utilization.gpu", "power.draw", *reasons
    )
    with (
        log.open("w") as out,
        subprocess.Popen([*query, "-lms", "50"], stdout=out) as process,
    ):
        try:
            yield
        finally:
            process.terminate()


def read_archive(folder: Path) -> tuple[dict[str, Any], float, float]:
    """The plan, and the Unix times of the first send and the last reply."""
    with tarfile.open(next(folder.glob("*.tar.gz"))) as archive:
        archive.extractall(folder, filter="data")
    anchor = json.loads((folder / "events.jsonl").read_text().splitlines()[0])
    zero = datetime.fromisoformat(anchor["utc"]).timestamp()
    lines = (folder / "requests.jsonl").read_text().splitlines()
    measured = [r for r in map(json.loads, lines) if r["phase"] == "measured"]
    start = zero + min(record["sent_us"] for record in measured) / 1e6
    end = zero + max(record["end_us"] for record in measured) / 1e6
    return json.loads((folder / "plan.json").read_text()), start, end


def samples_between(log: Path, start: float, end: float) -> list[list[str]]:
    samples = []
    for line in log.read_text().splitlines()[:-1]:
        stamp, *values = line.split(", ")
        at = datetime.strptime(stamp, "%Y/%m/%d %H:%M:%S.%f").astimezone()
        if start <= at.timestamp() <= end:
            samples.append(values)
    return samples


def compare(url: str, pid: int, seconds: int) -> tuple[dict[str, object], Any]:
    """Our figures and nvidia-smi's, and how the archive describes the GPU."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, log = Path(scratch), Path(scratch, "samples.csv")
        with sampling(log):
            flags = f"--max-tokens 16 --max-seconds {seconds} --server-pid {pid}"
            _, point = run(url, f"{flags} --out {folder}")
        plan, start, end = read_archive(folder)
        samples = samples_between(log, start, end)
    ours = point["resources"]
    memory = max(float(sample[0]) for sample in samples)
    busy = statistics.mean(float(sample[1]) for sample in samples)
    watts = statistics.mean(float(sample[2]) for sample in samples)
    throttled = statistics.mean("Active" in sample[3:] for sample in samples)
    row: dict[str, object] = {
        "Memory, MiB": f"{ours['gpu_memory_peak_bytes'] / MIB:.0f}, {memory:.0f}",
        "Utilisation, %": f"{ours['gpu_utilization'] * 100:.1f}, {busy:.1f}",
        "Power, W": f"{ours['gpu_power_w']['mean']:.1f}, {watts:.1f}",
        "Energy, J": f"{ours['gpu_joules']:.0f}, {watts * (end - start):.0f}",
        "Throttled": f"{ours['gpu_throttled_share']:.2f}, {throttled:.2f}",
    }
    return row, plan["server"]["gpus"]


def main() -> None:
    rows: list[dict[str, object]] = []
    with simulator("--step-ms 5") as url:
        for busy_share in (0.0, 0.5, 1.0):
            with gpu_load(busy_share) as pid:
                for seconds in (20, 2):
                    figures, gpus = compare(url, pid, seconds)
                    rows.append({"Busy": busy_share, "Seconds": seconds, **figures})
    print("Ours, then nvidia-smi's:\n")
    print_table(rows)
    print(gpus, flush=True)
    description = nvidia_smi(
        "name", "driver_version", "memory.total", "enforced.power.limit"
    )
    subprocess.run(description, check=True)


if __name__ == "__main__":
    main()
