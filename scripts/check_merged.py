"""Holds a merged run of four shards against the simulator's account, and against one process."""

import json
import sys
import tarfile
from pathlib import Path
from typing import Any

SHARDS = 4
TOLERANCE = 0.1


def read(archive: str, name: str) -> str:
    with tarfile.open(archive) as tar:
        file = tar.extractfile(name)
        assert file, f"{archive} has no {name}"
        return file.read().decode()


def figures(point: dict[str, Any]) -> dict[str, float]:
    return {
        "output_tokens_per_s": point["output_tokens_per_s"],
        "tpot_p50_ms": point["tpot_ms"]["p50"],
        "e2e_p50_ms": point["e2e_ms"]["p50"],
    }


def main(merged_archive: str, alone_archive: str, truth: str) -> None:
    merged, alone = (
        json.loads(read(path, "summary.json"))
        for path in (merged_archive, alone_archive)
    )
    records = len(read(merged_archive, "requests.jsonl").splitlines())
    served = json.loads(Path(truth).read_text())["completed"]
    print(
        f"{served} requests were served: {records} with a record, and a pre-flight check a shard"
    )
    assert served == records + SHARDS and not merged["partial"]

    for ours, theirs in zip(merged["points"], alone["points"], strict=True):
        assert len(ours["shards"]) == SHARDS
        assert all(finding["code"] != "shards_apart" for finding in ours["findings"])
        assert ours["server"]["output_tokens"] == ours["output_tokens"]
        for key in ("id", "requests", "output_tokens"):
            assert ours[key] == theirs[key], (
                f"{key} is {ours[key]}, and {theirs[key]} for one process"
            )
        for name, value in figures(ours).items():
            ratio = value / figures(theirs)[name]
            print(f"{ours['id']} {name}: {ratio:.3f} of one process's")
            assert abs(ratio - 1) < TOLERANCE


if __name__ == "__main__":
    main(*sys.argv[1:])
