#!/usr/bin/env python3
"""The client's CPU time for an embeddings request of 32 inputs and 1,024 dimensions, beside `vllm-rs bench serve`.

Usage: embeddings.py VLLM_RS TOKENIZER_FOLDER

VLLM_RS is the program `vllm/vllm-rs` in vLLM's wheel. It needs a folder with any tokenizer.json.
"""

import json
import statistics
import sys
from collections.abc import Callable
from pathlib import Path

from harness import Measured, measure, print_table, run, simulator

BATCH_SIZE, DIMENSIONS, INPUT_TOKENS, CONCURRENCY = 32, 1024, 128, 8
# The difference between two runs leaves out what starting costs.
FEW_REQUESTS, MANY_REQUESTS = 200, 2200
ROUNDS = 5

Client = Callable[[str, int], Measured]


def ours(encoding: str) -> Client:
    def client(url: str, requests: int) -> Measured:
        body = json.dumps({"encoding_format": encoding}, separators=(",", ":"))
        measured, point = run(
            url,
            f"--endpoint embeddings --batch-size {BATCH_SIZE} --input-tokens {INPUT_TOKENS} "
            f"--concurrency {CONCURRENCY} --num-prompts {requests} --extra-body {body}",
        )
        if point["requests"]["ok"] != requests or point["suspects"]:
            sys.exit(f"bench-serving had failures: {point['requests']}")
        return measured

    return client


def vllm_rs(program: Path, tokenizer: Path) -> Client:
    def client(url: str, requests: int) -> Measured:
        flags = (
            f"bench serve --backend openai-embeddings --base-url {url} --model sim --dataset-name random "
            f"--random-batch-size {BATCH_SIZE} --random-input-len {INPUT_TOKENS} "
            f"--max-concurrency {CONCURRENCY} --num-prompts {requests * BATCH_SIZE}"
        )
        measured = measure([program, *flags.split(), "--tokenizer", tokenizer])
        if f"Successful requests: {requests} " not in " ".join(measured.stdout.split()):
            sys.exit(f"vllm-rs did other work:\n{measured.stdout}")
        return measured

    return client


def cpu_ms_per_request(client: Client, url: str) -> float:
    few, many = client(url, FEW_REQUESTS), client(url, MANY_REQUESTS)
    return 1e3 * (many.cpu_s - few.cpu_s) / (MANY_REQUESTS - FEW_REQUESTS)


def compare(clients: dict[str, Client]) -> None:
    """Holds each client against the first, in the same round."""
    with simulator(f"--dimensions {DIMENSIONS}") as url:
        rounds = [
            {name: cpu_ms_per_request(client, url) for name, client in clients.items()}
            for _ in range(ROUNDS)
        ]
    first = next(iter(clients))
    rows: list[dict[str, object]] = []
    for name in clients:
        shares = [one[name] / one[first] for one in rounds]
        rows.append(
            {
                "Client": name,
                "CPU a request, ms": statistics.median(one[name] for one in rounds),
                f"Share of {first}": statistics.median(shares),
                "Range": f"{min(shares):.2f} to {max(shares):.2f}",
            }
        )
    print_table(rows)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    compare(
        {
            "vllm-rs": vllm_rs(*(Path(path).resolve() for path in sys.argv[1:])),
            "bench-serving, floats": ours("float"),
            "bench-serving, base64": ours("base64"),
        }
    )
