"""Checks a merged run of four shards against the simulator's record, and against an unsharded run."""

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


def metrics(point: dict[str, Any]) -> dict[str, float]:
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
    assert served == records + SHARDS
    assert not merged["partial"]

    for sharded, single in zip(merged["points"], alone["points"], strict=True):
        assert len(sharded["shards"]) == SHARDS
        assert all(finding["code"] != "shards_apart" for finding in sharded["findings"])
        assert sharded["server"]["output_tokens"] == sharded["output_tokens"]
        for key in ("id", "requests", "output_tokens"):
            assert sharded[key] == single[key], (
                f"{key} is {sharded[key]}, and {single[key]} for one process"
            )
        for name, value in metrics(sharded).items():
            ratio = value / metrics(single)[name]
            print(f"{sharded['id']} {name}: {ratio:.3f} of one process's")
            assert abs(ratio - 1) < TOLERANCE


if __name__ == "__main__":
    main(*sys.argv[1:])
