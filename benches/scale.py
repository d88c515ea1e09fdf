#!/usr/bin/env python3
"""Memory over a long run, time in the points, many streams at once, and very long prompts.

Arguments choose among them by name, such as long_prompts.
"""

import json
import statistics
import sys
import tarfile
import tempfile
from datetime import datetime
from pathlib import Path
from typing import Any

from harness import print_table, run, simulator, truth

LONG_REPLY_TOKENS = 100


def long_run() -> None:
    """The whole process's peak, sealing and reporting included."""
    short, long = 50_000, 500_000
    flags = "--input-tokens 32 --max-tokens 8 --concurrency 16 --warmup 0"
    with simulator("--prefill-ms 2") as url:
        peaks = [
            run(url, f"{flags} --num-prompts {n}")[0].peak_bytes for n in (short, long)
        ]
    row: dict[str, object] = {
        f"Peak at {short:,} requests, MB": peaks[0] / 1e6,
        f"Peak at {long:,}, MB": peaks[1] / 1e6,
        "Bytes per extra request": (peaks[1] - peaks[0]) / (long - short),
    }
    print_table([row])


def many_points() -> None:
    """Time is linear in the points if the ratio is that of their numbers."""
    few, many = 500, 4000
    flags = "--input-tokens 8 --max-tokens 2 --num-prompts 2 --warmup 0 --no-telemetry"
    with simulator("") as url:
        cpu_s = [run(url, f"{flags} --repeats {n}")[0].cpu_s for n in (few, many)]
    row: dict[str, object] = {
        f"CPU for {few} points, s": cpu_s[0],
        f"CPU for {many:,}, s": cpu_s[1],
        "Ratio": cpu_s[1] / cpu_s[0],
    }
    print_table([row])


def many_streams() -> None:
    """10 tokens a second each, five to a chunk: one core cannot send or read 100,000 chunks a second."""
    flags = "--input-tokens 128 --max-tokens 100 --concurrency 10000 --num-prompts 2x"
    with simulator(
        "--prefill-ms 100 --prefill-jitter-ms 2000 --step-ms 100 --stream-interval 5"
    ) as url:
        measured, point = run(url, f"{flags} --endpoint chat --ignore-eos --warmup 0")
        peak_in_flight = truth(url)["peak_in_flight"]
    row: dict[str, object] = {
        "Streams at once, as the server saw": peak_in_flight,
        "Tokens/s a stream": 1000 / point["tpot_ms"]["p50"],
        "Failed": point["requests"]["failed"],
        "Peak memory, MB": measured.peak_bytes / 1e6,
        "Findings": " ".join(finding["code"] for finding in point["findings"]),
    }
    print_table([row])


def first_chunk_errors_ms(archive: Path, served: dict[str, Any]) -> list[float]:
    """How long after the simulator wrote each first token the client has it arrive, on the wall clock."""
    with tarfile.open(archive) as files:
        lines = {
            Path(member.name).name: [json.loads(line) for line in contents]
            for member in files
            if member.name.endswith(".jsonl")
            and (contents := files.extractfile(member))
        }
    anchor = next(one for one in lines["events.jsonl"] if one["event"] == "anchor")
    anchor_us = datetime.fromisoformat(anchor["utc"]).timestamp() * 1e6
    by_client = sorted(
        anchor_us + record["sent_us"] + record["chunk_after_us"][0]
        for record in lines["requests.jsonl"]
    )
    by_simulator = sorted(
        served["started_unix_us"] + request["first_token_us"]
        for request in served["requests"]
        if request["max_tokens"] == LONG_REPLY_TOKENS
    )
    return [(a - b) / 1e3 for a, b in zip(by_client, by_simulator, strict=True)]


def long_prompts() -> None:
    """Whether long prompts add anything to TTFT but their own upload."""
    rows: list[dict[str, object]] = []
    for tokens in (128, 8192, 128_000):
        # Spread over seconds, since the simulator takes milliseconds to read each long prompt.
        with (
            simulator("--prefill-ms 500 --prefill-jitter-ms 4000 --step-ms 20") as url,
            tempfile.TemporaryDirectory() as out,
        ):
            measured, point = run(
                url,
                f"--input-tokens {tokens} --max-tokens {LONG_REPLY_TOKENS} --concurrency 256 "
                f"--num-prompts 5x --endpoint chat --ignore-eos --warmup 0 --out {out}",
            )
            errors = first_chunk_errors_ms(next(Path(out).glob("*.gz")), truth(url))
        client = point["client"]
        rows.append(
            {
                "Prompt tokens": tokens,
                "Upload p50, ms": client["upload_ms"]["p50"],
                "Upload p99, ms": client["upload_ms"]["p99"],
                "Error beyond it p50, ms": statistics.median(errors),
                "Error p99, ms": statistics.quantiles(errors, n=100)[-1],
                "Send delay p99, ms": client["send_delay_ms"]["p99"],
                "Loop lag p99, ms": client["loop_lag_ms"]["p99"],
                "Peak memory, MB": measured.peak_bytes / 1e6,
            }
        )
    print_table(rows)


if __name__ == "__main__":
    for benchmark in (long_run, many_points, many_streams, long_prompts):
        if benchmark.__name__ in sys.argv[1:] or not sys.argv[1:]:
            benchmark()
