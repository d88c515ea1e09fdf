#!/usr/bin/env python3
"""The client's CPU time for an embeddings request of 32 inputs and 1,024 dimensions, beside `vllm-rs bench serve`.

Usage: embeddings.py VLLM_RS TOKENIZER_FOLDER

VLLM_RS is the program `vllm/vllm-rs` in vLLM's wheel. It needs a folder with any tokenizer.json.
"""

import json
import re
import statistics
import sys
from collections.abc import Callable
from pathlib import Path

from harness import Measured, measure, print_table, run, simulator

BATCH_SIZE, DIMENSIONS, CONCURRENCY = 32, 1024, 8
# Inputs of 8 tokens cost little to make, which leaves what the reply costs.
INPUT_LENGTHS = (128, 8)
# The difference between two runs leaves out what starting costs.
FEW_REQUESTS, MANY_REQUESTS = 200, 1200
ROUNDS = 5

# Also gives the requests a second that it reached.
Client = Callable[[str, int], tuple[Measured, float]]


def ours(encoding: str, length: int) -> Client:
    def client(url: str, requests: int) -> tuple[Measured, float]:
        body = json.dumps({"encoding_format": encoding}, separators=(",", ":"))
        measured, point = run(
            url,
            f"--endpoint embeddings --batch-size {BATCH_SIZE} --input-tokens {length} "
            f"--concurrency {CONCURRENCY} --num-prompts {requests} --extra-body {body}",
        )
        if point["requests"]["ok"] != requests or point["suspects"]:
            sys.exit(f"bench-serving had failures: {point['requests']}")
        return measured, point["requests_per_s"]

    return client


def vllm_rs(program: Path, tokenizer: Path, length: int) -> Client:
    def client(url: str, requests: int) -> tuple[Measured, float]:
        flags = (
            f"bench serve --backend openai-embeddings --base-url {url} --model sim --dataset-name random "
            f"--random-batch-size {BATCH_SIZE} --random-input-len {length} "
            f"--max-concurrency {CONCURRENCY} --num-prompts {requests * BATCH_SIZE}"
        )
        measured = measure([program, *flags.split(), "--tokenizer", tokenizer])
        output = " ".join(measured.stdout.split())
        rate = re.search(r"Request throughput \(req/s\): (\S+)", output)
        if f"Successful requests: {requests} " not in output or not rate:
            sys.exit(f"vllm-rs did other work:\n{measured.stdout}")
        return measured, float(rate[1])

    return client


def cost_and_rate(client: Client, url: str) -> tuple[float, float]:
    """The CPU's milliseconds include making the inputs, which vllm-rs does before its load. The rate does not."""
    few, _ = client(url, FEW_REQUESTS)
    many, rate = client(url, MANY_REQUESTS)
    return 1e3 * (many.cpu_s - few.cpu_s) / (MANY_REQUESTS - FEW_REQUESTS), rate


def compare(clients: dict[str, Client]) -> None:
    """Holds each client against the first, in the same round."""
    with simulator(f"--dimensions {DIMENSIONS}") as url:
        rounds = [
            {name: cost_and_rate(client, url) for name, client in clients.items()}
            for _ in range(ROUNDS)
        ]
    first = next(iter(clients))

    def shares(name: str, part: int) -> str:
        values = [one[name][part] / one[first][part] for one in rounds]
        return (
            f"{statistics.median(values):.2f} ({min(values):.2f} to {max(values):.2f})"
        )

    print_table(
        [
            {
                "Client": name,
                "CPU a request, ms": statistics.median(one[name][0] for one in rounds),
                f"CPU, share of {first}": shares(name, 0),
                "Requests/s": statistics.median(one[name][1] for one in rounds),
                f"Rate, share of {first}": shares(name, 1),
            }
            for name in clients
        ]
    )


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    program, tokenizer = (Path(path).resolve() for path in sys.argv[1:])
    for length in INPUT_LENGTHS:
        print(f"\nInputs of {length} tokens\n")
        compare(
            {
                "vllm-rs": vllm_rs(program, tokenizer, length),
                "bench-serving, floats": ours("float", length),
                "bench-serving, base64": ours("base64", length),
            }
        )
