"""Starts the simulator and the clients, and measures a process from outside."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
BINARY = Path(os.environ.get("BENCH_SERVING", ROOT / "target/release/bench-serving"))
CACHE_HOME = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
CACHE = CACHE_HOME / "bench-serving/benches"
MAX_RUN_SECONDS = 900

# The client gets one core and the server another, so that neither delays the other.
CLIENT_CORE, SERVER_CORE = min(os.sched_getaffinity(0)), max(os.sched_getaffinity(0))


@dataclass
class Measured:
    stdout: str
    wall_s: float
    cpu_s: float
    # Never below this script's own 20 MB or so, which the child has until it execs.
    peak_bytes: int


def measure(
    command: Sequence[object], cores: Sequence[int] = (CLIENT_CORE,)
) -> Measured:
    """Runs a command on the client's cores, in a scratch folder."""
    core_list = ",".join(map(str, cores))
    limits = ["taskset", "-c", core_list, "timeout", str(MAX_RUN_SECONDS)]
    with tempfile.TemporaryDirectory() as scratch:
        stdout, stderr = Path(scratch, "stdout"), Path(scratch, "stderr")
        with stdout.open("w") as out, stderr.open("w") as err:
            started = time.monotonic()
            words = [*limits, *map(str, command)]
            child = subprocess.Popen(words, stdout=out, stderr=err, cwd=scratch)
            _, status, usage = os.wait4(child.pid, 0)
            wall_s = time.monotonic() - started
        if status:
            sys.exit(f"{command[0]} failed: {stderr.read_text()[-1000:]}")
        cpu_s = usage.ru_utime + usage.ru_stime
        return Measured(stdout.read_text(), wall_s, cpu_s, usage.ru_maxrss * 1024)


def run(
    url: str, flags: str, cores: Sequence[int] = (CLIENT_CORE,)
) -> tuple[Measured, dict[str, Any]]:
    """One `bench-serving run`, and its only point."""
    command = [BINARY, "run", "--base-url", url, "--format", "json", *flags.split()]
    measured = measure(command, cores)
    return measured, json.loads(measured.stdout)["points"][0]


@contextmanager
def simulator(flags: str, core: int = SERVER_CORE) -> Iterator[str]:
    """The simulator on the server's core, with no delay but those in the flags. Yields its URL."""
    command = ["taskset", "-c", str(core), str(BINARY), "sim", "instant"]
    command += ["--port", "0", "--until-input-ends", "--no-prefix-cache"]
    with subprocess.Popen(
        command + flags.split(),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    ) as server:
        url = server.stdout.readline().strip() if server.stdout else ""
        yield url or sys.exit("the simulator did not start")


def truth(url: str) -> dict[str, Any]:
    """The simulator's own record of what it served."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"{url}/truth") as response:
        page: dict[str, Any] = json.load(response)
    return page


def print_table(rows: Sequence[dict[str, object]]) -> None:
    """As Markdown, with the first row's keys as headings."""

    def cell(value: object) -> str:
        return f"{value:.2f}" if isinstance(value, float) else str(value)

    print("|", " | ".join(rows[0]), "|")
    print("|---" * len(rows[0]) + "|")
    for row in rows:
        print("|", " | ".join(map(cell, row.values())), "|")
    print(flush=True)


def print_readers(commands: dict[str, Sequence[object]]) -> None:
    """Times each command three times, and holds its median against the first's."""
    runs = {name: [measure(one) for _ in range(3)] for name, one in commands.items()}
    seconds = {
        name: statistics.median(run.wall_s for run in runs[name]) for name in runs
    }
    first = next(iter(commands))
    print_table(
        [
            {
                "Reader": name,
                "Seconds": seconds[name],
                f"Share of {first}": f"{seconds[name] / seconds[first]:.3f}",
                "Peak memory, MB": max(run.peak_bytes for run in runs[name]) / 1e6,
            }
            for name in runs
        ]
    )
