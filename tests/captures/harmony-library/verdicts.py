#!/usr/bin/env python3
"""Sums up what the openai-harmony library says of each sequence of token ids in a file, one JSON list a line."""

import hashlib
import json
import sys
from collections import Counter
from pathlib import Path

from openai_harmony import (
    HarmonyEncoding,
    HarmonyError,
    Role,
    StreamableParser,
    load_harmony_encoding,
)


def verdict(encoding: HarmonyEncoding, ids: list[int]) -> str:
    parser = StreamableParser(encoding, role=Role.ASSISTANT)
    position = 0
    try:
        for position, token in enumerate(ids):
            parser.process(token)
        parser.process_eos()
    except HarmonyError as error:
        return f"{position} {error}"
    return "0 valid"


def main() -> None:
    encoding = load_harmony_encoding("HarmonyGptOss")
    verdicts = [
        verdict(encoding, json.loads(line))
        for line in Path(sys.argv[1]).read_text().splitlines()
    ]
    by_first_words = Counter(" ".join(line.split(" ")[1:3]) for line in verdicts)
    for words, count in sorted(by_first_words.items()):
        print(count, words)
    print(hashlib.sha256("\n".join(verdicts).encode()).hexdigest())


if __name__ == "__main__":
    main()
