"""Writes tests/parquet with the three writers that most files come from.

It needs `pip install pyarrow polars duckdb`. The files that are named for a writer have the rows
of rows.jsonl.
"""

import datetime
import importlib
import json
from pathlib import Path

# Imported by name, so that the type check passes where they are not installed.
duckdb = importlib.import_module("duckdb")
polars = importlib.import_module("polars")
pyarrow = importlib.import_module("pyarrow")
parquet = importlib.import_module("pyarrow.parquet")

FOLDER = Path(__file__).resolve().parent.parent / "tests/parquet"


def row(number: int) -> dict[str, object]:
    # Each row's tool has a parameter of its own, which Parquet adds to all the others.
    properties = {f"p{number % 2}": {"type": "string"}}
    function = {"name": "look", "parameters": {"properties": properties}}
    call = {"id": "c1", "function": {"name": "look", "arguments": "{}"}}
    messages: list[object] = [{"role": "user", "content": f"Größe {number}?"}]
    if number % 2:
        messages.append({"role": "assistant", "tool_calls": [call]})
        messages.append({"role": "tool", "content": "Large", "tool_call_id": "c1"})
    return {
        "id": number,
        "messages": messages,
        "tools": [{"type": "function", "function": function}] if number % 3 else [],
        "max_tokens": 10 + number if number % 4 else None,
    }


def main() -> None:
    rows = [row(number) for number in range(40)]
    FOLDER.mkdir(exist_ok=True)
    lines = [json.dumps(one, ensure_ascii=False) + "\n" for one in rows]
    (FOLDER / "rows.jsonl").write_text("".join(lines), encoding="utf-8")
    table = pyarrow.Table.from_pylist(rows)
    for codec in ["none", "snappy", "gzip", "zstd", "lz4", "brotli"]:
        path = FOLDER / f"pyarrow-{codec}.parquet"
        parquet.write_table(table, path, compression=codec, row_group_size=25)
    polars.from_arrow(table).write_parquet(FOLDER / "polars.parquet")
    duckdb.from_arrow(table).write_parquet(str(FOLDER / "duckdb.parquet"))

    audio = {"bytes": b"OggS\xff", "path": None}
    parquet.write_table(
        pyarrow.table({"prompt": [b"Unmarked text"], "audio": [audio]}),
        FOLDER / "bytes.parquet",
    )
    images = [
        {"bytes": b"\x89PNG\r\n\x1a\nown", "path": "elsewhere.png"},
        {"bytes": None, "path": "a.png"},
        {"bytes": b"II*\x00\xff", "path": "a.png"},
        None,
    ]
    parquet.write_table(
        pyarrow.table({"question": ["Bytes", "Path", "TIFF", "None"], "image": images}),
        FOLDER / "images.parquet",
    )
    huge = pyarrow.table({"prompt": ["Hi"], "zeros": [[0] * 3_000_000]})
    parquet.write_table(huge, FOLDER / "huge-row.parquet", compression="zstd")
    start = datetime.datetime(2024, 5, 10, tzinfo=datetime.UTC)
    times = [start, start + datetime.timedelta(seconds=1.5)]
    for unit in ["us", "ns"]:
        trace = {
            "timestamp": pyarrow.array(times, pyarrow.timestamp(unit)),
            "input_length": [1200, 472],
            "output_length": [18, 7],
        }
        parquet.write_table(pyarrow.table(trace), FOLDER / f"trace-{unit}.parquet")


if __name__ == "__main__":
    main()
