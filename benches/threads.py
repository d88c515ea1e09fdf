#!/usr/bin/env python3
"""What more --threads give, on a machine with at least four cores.

The client gets half of the cores. Each of the others runs a simulator, and the client takes
these as replicas. Each metric is the median over the runs, which are interleaved.
"""

import argparse
import os
import statistics
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from harness import print_table, run, simulator, truth

CORES = sorted(os.sched_getaffinity(0))
CLIENT_CORES, SERVER_CORES = CORES[: len(CORES) // 2], CORES[len(CORES) // 2 :]
THREADS = [n for n in (1, 2, 4, 8, 16, 32) if n <= len(CLIENT_CORES)]
TOKENS = 100


@contextmanager
def replicas(flags: str) -> Iterator[list[str]]:
    with ExitStack() as stack:
        yield [stack.enter_context(simulator(flags, core)) for core in SERVER_CORES]


def paced_streams(streams: int, threads: int) -> dict[str, float]:
    """Each stream gets 100 tokens, 10 ms apart. An error is the client's percentile minus the servers'."""
    pace = "--engine generic --prefill-ms 50 --prefill-jitter-ms 200 --step-ms 10"
    with replicas(pace) as urls:
        _, point = run(
            urls[0],
            " ".join(f"--base-url {url}" for url in urls[1:])
            + f" --endpoint chat --ignore-eos --max-tokens {TOKENS} --warmup 0"
            + f" --concurrency {streams} --num-prompts 4x --threads {threads}",
            CLIENT_CORES,
        )
        served = [request for url in urls for request in truth(url)["requests"]]
    served = [request for request in served if request["output_tokens"] == TOKENS]
    ttfts = [(r["first_token_us"] - r["arrival_us"]) / 1000 for r in served]
    true_percentiles = statistics.quantiles(ttfts, n=100, method="inclusive")
    codes = [finding["code"] for finding in point["findings"]]
    return {
        "Chunks/s": point["output_tokens_per_s"],
        "TTFT p50 error, ms": point["ttft_ms"]["p50"] - true_percentiles[49],
        "TTFT p99 error, ms": point["ttft_ms"]["p99"] - true_percentiles[98],
        "Busiest thread": point["client"]["busiest_thread_share"],
        "client_lag": float("client_lag" in codes),
    }


def short_requests(threads: int) -> dict[str, float]:
    """Replies of 8 tokens without any delay, so that the client is the limit."""
    with replicas("--engine generic") as urls:
        _, point = run(
            urls[0],
            " ".join(f"--base-url {url}" for url in urls[1:])
            + " --endpoint chat --ignore-eos --max-tokens 8 --warmup 0"
            + f" --concurrency 256 --max-seconds 3 --threads {threads}",
            CLIENT_CORES,
        )
    return {
        "Requests/s": point["requests_per_s"],
        "Busiest thread": point["client"]["busiest_thread_share"],
        "Client's cores": point["client"]["cpu_cores"],
    }


def by_threads(
    one_run: Callable[[int], dict[str, float]], runs: int
) -> list[dict[str, object]]:
    results = [{threads: one_run(threads) for threads in THREADS} for _ in range(runs)]
    rows: list[dict[str, object]] = []
    for threads in THREADS:
        medians = {
            metric: statistics.median(result[threads][metric] for result in results)
            for metric in results[0][threads]
        }
        rows.append({"Threads": threads, **medians})
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=int, nargs="+", default=[1024, 4096])
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()

    print_table(by_threads(short_requests, arguments.runs))
    for streams in arguments.streams:
        rows = by_threads(partial(paced_streams, streams), arguments.runs)
        print_table([{"Streams": streams, **row} for row in rows])


if __name__ == "__main__":
    main()
