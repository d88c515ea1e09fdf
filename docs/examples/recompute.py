"""Recomputes an archive's throughput and latency percentiles from requests.jsonl, and compares.

Usage: python3 recompute.py ARCHIVE...    (needs NumPy; exits with 1 if a figure differs)
"""

import json
import math
import sys
import tarfile
from typing import Any

import numpy as np

Record = dict[str, Any]


def tpot_us(record: Record) -> float | None:
    first, last = record["chunk_after_us"][0], record["chunk_after_us"][-1]
    tokens = record["output_tokens"] or 0
    lost_answer = "lost_answer" in record.get("suspects", [])
    if span := record.get("token_span"):
        tokens -= span["before_first_chunk"] + span["after_last_chunk"]
    elif lost_answer or record.get("reasoning_is_summary"):
        return None
    elif not set(record["chunk_kinds"]) & set("rm"):
        # Reasoning that was billed and never streamed.
        usage = record["usage"] or {}
        details = usage.get("completion_tokens_details") or {}
        named = details.get("reasoning_tokens") or usage.get("reasoning_tokens")
        if named:
            tokens -= named
        elif record["counts_from"] == "usage":
            tokens = usage.get("completion_tokens") or 0
    if tokens < 2 or last == first:
        return None
    tpot: float = (last - first) / (tokens - 1)
    came_at_once = tpot < 200 and last - first < last // 20
    return None if came_at_once else tpot


def figures(records: list[Record], lasts_until: dict[int, int]) -> dict[str, float]:
    seconds = 0.0
    for key in {(r["attempt"], r["round"]) for r in records}:
        rs = [r for r in records if (r["attempt"], r["round"]) == key]
        end_us = max(lasts_until.get(key[0], 0), *(r["end_us"] for r in rs))
        seconds += (end_us - min(r["sent_us"] for r in rs)) / 1e6
    ok = [r for r in records if r["outcome"] == "ok"]
    delivered = ok + [
        r for r in records if r["outcome"] == "cut_off" and r["chunk_after_us"]
    ]
    found = {"requests_per_s": len(ok) / seconds}
    for tokens in ("input_tokens", "output_tokens"):
        found[f"{tokens}_per_s"] = sum(r[tokens] or 0 for r in delivered) / seconds

    timed = [r for r in ok if r["chunk_after_us"]]
    latencies_us = {
        "ttft_ms": [r["chunk_after_us"][0] for r in timed],
        "tpot_ms": [tpot for r in timed if (tpot := tpot_us(r)) is not None],
        "e2e_ms": [r["chunk_after_us"][-1] for r in timed],
    }
    if "pooling" in records[0]:
        # Embeddings and rerank have no output.
        del found["output_tokens_per_s"], latencies_us["ttft_ms"]
        answered = [r["pooling"]["inputs"] - r["pooling"]["unanswered"] for r in ok]
        found["inputs_per_s"] = sum(answered) / seconds
    for name, values in latencies_us.items():
        for percent in (50, 90, 95, 99) if values else ():
            found[f"{name}.p{percent}"] = float(np.percentile(values, percent)) / 1e3
    return found


def agrees(path: str) -> bool:
    with tarfile.open(path) as archive:
        files = {
            entry.name: file.read()
            for entry in archive
            if (file := archive.extractfile(entry))
        }
    events = list(map(json.loads, files["events.jsonl"].splitlines()))
    latest = {
        event["point"]: event["attempt"]
        for event in events
        if event["event"] == "point_started"
    }
    records = [
        r
        for r in map(json.loads, files["requests.jsonl"].splitlines())
        if r["phase"] == "measured"
    ]

    summary = json.loads(files["summary.json"])
    verdicts = []
    for point in summary["points"]:
        own = [r for r in records if r["point"] == point["id"]]
        own = (
            own
            if "soak" in summary
            else [r for r in own if r["attempt"] == latest[point["id"]]]
        )
        # A soak or an open loop may be idle when its time is up.
        may_idle = "soak" in summary or point.get("open_loop")
        lasts_until = {
            e["attempt"]: e["at_us"]
            for e in events
            if may_idle
            and e["event"] == "sending_stopped"
            and e["point"] == point["id"]
        }
        for name, value in (figures(own, lasts_until) if own else {}).items():
            key, _, percentile = name.partition(".")
            stored = point[key][percentile] if percentile else point[key]
            verdicts.append(math.isclose(value, stored, rel_tol=1e-9))
            print(
                f"{point['id']:24} {name:20} {value:12.3f} {'same' if verdicts[-1] else f'NOT {stored}'}"
            )
    return bool(verdicts) and all(verdicts)


if __name__ == "__main__":
    results = [agrees(path) for path in sys.argv[1:]]
    sys.exit(__doc__ if not results else int(not all(results)))
