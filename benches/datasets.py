#!/usr/bin/env python3
"""How soon 1,000 prompts of a 670 MB ShareGPT file are ready, beside Python's json.load.

The file is generated on first use, in the real one's layout. Each time is a whole process's,
with the file in the page cache, and the median of three.
"""

import json
import random
import sys
from collections.abc import Sequence
from pathlib import Path

from harness import BINARY, CACHE, ROOT, print_readers, simulator

FILE_BYTES = 670_000_000


def conversation(number: int, texts: Sequence[str], rng: random.Random) -> str:
    def turn(index: int) -> dict[str, str]:
        speaker, max_texts = ("human", 2) if index % 2 == 0 else ("gpt", 7)
        value = "\n\n".join(rng.choices(texts, k=rng.randint(1, max_texts)))
        return {"from": speaker, "value": value}

    # Over a third of the real conversations open with the model's turn.
    first = int(rng.random() < 0.35)
    turns = [turn(index) for index in range(first, rng.randint(3, 12))]
    return json.dumps({"id": f"c{number}", "conversations": turns}, indent=2)


def sharegpt_file() -> Path:
    path = CACHE / "sharegpt-670mb.json"
    if path.exists():
        return path
    lines = (ROOT / "datasets/prompts.jsonl").read_text(encoding="utf-8").splitlines()
    texts = [json.loads(line)["prompt"] for line in lines]
    rng, written, number = random.Random(0), 0, 0
    CACHE.mkdir(parents=True, exist_ok=True)
    part = path.with_suffix(".part")
    with part.open("w", encoding="ascii") as file:
        while written < FILE_BYTES:
            separator = ",\n" if number else "[\n"
            written += file.write(separator + conversation(number, texts, rng))
            number += 1
        file.write("\n]\n")
    return part.rename(path)


def main() -> None:
    path = sharegpt_file()
    load = "import json, sys; json.load(open(sys.argv[1]))"
    with simulator("") as url:
        # A dry run ends when the prompts are loaded and the first request is built.
        ours = [BINARY, "run", "--base-url", url, "--dry-run", "--dataset", path]
        ours += ["--num-prompts", "1000", "--sampling"]
        commands: dict[str, Sequence[object]] = {
            "json.load": [sys.executable, "-c", load, path],
            "in-order": [*ours, "in-order"],
            "shuffled": [*ours, "shuffled"],
        }
        print_readers(commands)


if __name__ == "__main__":
    main()
