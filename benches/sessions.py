#!/usr/bin/env python3
"""64 agents whose sessions grow to 128,000 tokens: how soon they start, the memory, and the client's lag."""

import time

from harness import print_table, run, simulator, truth

AGENTS = 64
REPLY_TOKENS = 100
SESSIONS = (
    f"--concurrency {AGENTS} --input-tokens 32000 --shared-prefix 16000 --tools builtin:coding "
    f"--turns 100 --turn-tokens 3500 --max-tokens {REPLY_TOKENS} --max-context 128000"
)
CASES = {
    "whole sessions, no waits": "--num-prompts 1x",
    "a minute from spread depths, long tails": "--max-seconds 60 --long-tail --think-time 1",
}
# The start waits for the pre-flight requests and the warm-up, so it depends on the server.
TTFT_RANGES_MS = [(100, 300), (200, 1200)]


def measured_row(name: str, flags: str, ttft_ms: tuple[int, int]) -> dict[str, object]:
    least, most = ttft_ms
    delays = f"--prefill-ms {least} --prefill-jitter-ms {most - least} --step-ms 10"
    with simulator(delays) as url:
        launched_us = time.time() * 1e6
        measured, point = run(url, f"{SESSIONS} {flags}")
        served = truth(url)
    steps = [one for one in served["requests"] if one["max_tokens"] == REPLY_TOKENS]
    arrivals_us = sorted(step["arrival_us"] for step in steps)
    all_started_us = served["started_unix_us"] + arrivals_us[AGENTS - 1]
    client = point["client"]
    return {
        "Sessions": name,
        "Server's TTFT, ms": f"{least} to {most}",
        "Steps": point["requests"]["ok"],
        "Longest prompt": max(step["prompt_tokens"] for step in steps),
        "All started, s": (all_started_us - launched_us) / 1e6,
        "Peak memory, MB": measured.peak_bytes / 1e6,
        "Send delay p99, ms": client["send_delay_ms"]["p99"],
        "Loop lag p99, ms": client["loop_lag_ms"]["p99"],
        "Findings": " ".join(finding["code"] for finding in point["findings"]),
    }


if __name__ == "__main__":
    print_table(
        [
            measured_row(name, flags, ttft_ms)
            for ttft_ms in TTFT_RANGES_MS
            for name, flags in CASES.items()
        ]
    )
