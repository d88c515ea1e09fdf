#!/usr/bin/env python3
"""How soon the first 1,000 prompts of a 1 GB Parquet file are ready, beside pyarrow.

It needs `pip install pyarrow`. The file is generated on first use, as one row group, which is the
worst case for a reader that streams. Each time is a whole process's, with the file in the page
cache, and the median of three.
"""

import importlib
import json
import random
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from harness import BINARY, CACHE, ROOT, print_readers, simulator

FILE = CACHE / "messages-1gb.parquet"
ROWS = 480_000
READ_FIRST_BATCH = (
    "import sys, pyarrow.parquet as pq; "
    "next(pq.ParquetFile(sys.argv[1]).iter_batches(1000)).to_pylist()"
)


def write_file(path: Path) -> None:
    # Imported by name, so that the type check passes where it is not installed.
    pyarrow = importlib.import_module("pyarrow")
    parquet = importlib.import_module("pyarrow.parquet")
    lines = (ROOT / "datasets/prompts.jsonl").read_text(encoding="utf-8").splitlines()
    words = " ".join(json.loads(line)["prompt"] for line in lines).split()
    rng = random.Random(0)

    def message(role: str, length: int) -> dict[str, str]:
        return {"role": role, "content": " ".join(rng.choices(words, k=length))}

    conversations = [
        [message("user", 200), message("assistant", 350)] for _ in range(ROWS)
    ]
    table = pyarrow.table({"id": list(range(ROWS)), "messages": conversations})
    CACHE.mkdir(parents=True, exist_ok=True)
    part = path.with_suffix(".part")
    parquet.write_table(table, part, row_group_size=ROWS)
    part.rename(path)


def main() -> None:
    if not FILE.exists():
        # In a process of its own, since a child's peak memory starts at its parent's.
        subprocess.run([sys.executable, __file__, "--write"], check=True)
    with simulator("") as url:
        # A dry run ends when the prompts are loaded and the first request is built.
        ours = [BINARY, "run", "--base-url", url, "--dry-run", "--dataset", FILE]
        ours += ["--num-prompts", "1000", "--sampling"]
        commands: dict[str, Sequence[object]] = {
            "pyarrow": [sys.executable, "-c", READ_FIRST_BATCH, FILE],
            "in-order": [*ours, "in-order"],
            "shuffled": [*ours, "shuffled"],
        }
        print(f"{FILE.stat().st_size / 1e9:.2f} GB")
        print_readers(commands)


if __name__ == "__main__":
    if sys.argv[1:] == ["--write"]:
        write_file(FILE)
    else:
        main()
