#!/usr/bin/env python3
"""How often Hugging Face's math-verify agrees with the labels of the grader's reply styles.

It needs `pip install math-verify`. Our own grader is held to the same table by a unit test.
math-verify only accepts or rejects, so a rejection agrees with both "wrong" and "unreadable".
"""

import importlib
import importlib.metadata
import json
import re
import string
from dataclasses import dataclass

from harness import ROOT, print_table

STYLES = ROOT / "src/dataset/accuracy/grading/reply_styles.jsonl"
KINDS = ["mathematics", "choice", "words"]

# Imported by name, so that the type check passes where it is not installed.
math_verify = importlib.import_module("math_verify")


@dataclass
class Style:
    expected: str
    reply: str
    label: str
    choices: list[str] | None = None
    mismarked_as: str | None = None

    def kind(self) -> str:
        if self.choices:
            return "choice"
        is_words = re.fullmatch(r"[^\W\d][\w +]+|\d+-\d+-\d+", self.expected)
        return "words" if is_words else "mathematics"


def is_accepted(style: Style) -> bool:
    if style.kind() == "mathematics":
        latex = math_verify.LatexExtractionConfig()
        config = [latex, math_verify.ExprExtractionConfig()]
        gold = math_verify.parse(f"${style.expected}$", [latex])
    else:
        letters = tuple(string.ascii_uppercase[: len(style.choices or [])])
        config = [math_verify.StringExtractionConfig(letters or (style.expected,))]
        gold = math_verify.parse(style.expected, config)
    return bool(math_verify.verify(gold, math_verify.parse(style.reply, config)))


def with_delimiters(style: Style) -> Style:
    """math-verify documents that it reads LaTeX only between delimiters or in a box."""
    has_delimiters = re.search(r"\$|\\[(\[]|\\boxed", style.reply)
    if style.kind() != "mathematics" or has_delimiters:
        return style
    formula = r"(?m)(?<=^Answer: )((?:\\[a-z]+|[^a-zA-Z\n]|[a-zA-Z](?![a-zA-Z]))+)$"
    return Style(style.expected, re.sub(formula, r"$\1$", style.reply), style.label)


def agrees(style: Style) -> bool:
    return is_accepted(style) == (style.label == "right")


def main() -> None:
    lines = STYLES.read_text(encoding="utf-8").splitlines()
    styles = [Style(**json.loads(line)) for line in lines]
    results = [
        (style, agrees(style), agrees(with_delimiters(style))) for style in styles
    ]
    for style, as_written, delimited in results:
        if not (as_written and delimited):
            when = "delimited" if as_written else "as written" if delimited else "both"
            print(f"{when}: {style.reply!r} for {style.expected} is {style.label}")
    print(f"\nmath-verify {importlib.metadata.version('math-verify')}\n")
    rows: list[dict[str, object]] = []
    for kind in [*KINDS, "all"]:
        of_kind = [result for result in results if kind in (result[0].kind(), "all")]
        rows.append(
            {
                "answers": kind,
                "styles": len(of_kind),
                "our grader agrees": sum(
                    not result[0].mismarked_as for result in of_kind
                ),
                "agrees as written": sum(result[1] for result in of_kind),
                "agrees with formulas in $": sum(result[2] for result in of_kind),
            }
        )
    print_table(rows)


if __name__ == "__main__":
    main()
