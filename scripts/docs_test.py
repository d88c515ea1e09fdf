"""Runs every `sh` block of the README and the manual, against the simulator: docs_test.py BINARY.

Each runs in a folder that has the files which the examples name. There `bench-serving` is a wrapper (this
script) that swaps the example's server for the simulator and shortens its load. Exit code 2 or 3 fails it.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PROJECT = Path(__file__).resolve().parent.parent
MODEL = "openai/gpt-oss-20b"
SIMULATOR = [
    "sim",
    "instant",
    "--port=0",
    "--until-input-ends",
    f"--model={MODEL}",
    "--reply-tokens=8",
]
# Replaced by no-ops: the reader's own programs, and those that other checks run.
STUBBED_PROGRAMS = [
    "restart-server",
    "mail",
    "cargo",
    "pip",
    "uv",
    "docker",
    "sbatch",
    "kubectl",
    "jq",
]
# Stands in for a server that an example launches. It listens on the first port among its arguments.
SERVER_PROGRAM = """for word; do case $word in [0-9][0-9][0-9][0-9]*) break ;; esac; done
exec "$BINARY" sim instant --port "$word" --reply-tokens 8"""
# For these commands, exit codes 1 and 4 are verdicts and not errors.
VERDICT_COMMANDS = ["search", "soak", "accuracy", "gate", "compare"]
SHORT_VALUES = {
    "--max-seconds": "1",
    "--window": "1",
    "--think-time": "0.1",
    "--repeats": "2",
}
# Added to an example that takes its length from one of these profiles.
SHORT_PROFILES = {
    "ci-gate": "--num-prompts=1x",
    "sustained-sweep": "--max-seconds=0.2",
    "soak": "--window=1",
}


def shortened(arguments: list[str]) -> list[str]:
    command = arguments[0]
    arguments = [
        re.sub(r"(localhost|llm\w*):8000", os.environ["SIMULATOR"], word)
        for word in arguments
    ]
    arguments = [
        SHORT_VALUES.get(before, word)
        for before, word in zip(["", *arguments], arguments)
    ]
    if command == "sim":
        return [
            *arguments,
            "--until-input-ends",
            *([] if "--port" in arguments else ["--port=0"]),
        ]
    if command == "calibrate":
        return [*arguments, "--concurrency=1"]
    is_open_ended = not {
        "--max-seconds",
        "--num-prompts",
        "--resume",
        "--profile",
    } & set(arguments)
    if command == "matrix" and is_open_ended:
        return [*arguments, "--num-prompts=1x", "--launches=1"]
    if command in ["run", "search"] and is_open_ended:
        return [*arguments, "--max-seconds=0.5"]
    profiles = [word for word in arguments[1:] if word in SHORT_PROFILES]
    return [*arguments, *(SHORT_PROFILES[profile] for profile in profiles)]


def run_shortened(arguments: list[str]) -> int:
    code = subprocess.run(
        [os.environ["BINARY"], *shortened(arguments)], check=False
    ).returncode
    return 0 if code in (1, 4) and arguments[0] in VERDICT_COMMANDS else code


def write_examples(folder: Path, binary: str) -> dict[str, str]:
    """Writes the files that the examples name, and returns the placeholders' values."""
    turns = [
        {"from": who, "value": f"Some words of the {who} here."}
        for who in ["human", "gpt"] * 2
    ]
    tool = {"name": "look", "parameters": {"type": "object"}}
    call = {"id": "c1", "function": {"name": "look", "arguments": "{}"}}
    transcript = [
        {"role": "user", "content": "What is there?"},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "A river."},
    ]
    files = {
        "prompts.jsonl": {"prompt": "Name three rivers."},
        "gsm8k.jsonl": {"question": "What is 2 + 3?", "answer": "#### 5"},
        "humaneval.jsonl.gz": {
            "prompt": "def one():\n",
            "entry_point": "one",
            "test": "def check(f): assert f() == 1",
        },
        "mooncake.jsonl": {
            "timestamp": 0,
            "input_length": 600,
            "output_length": 4,
            "hash_ids": [1, 2],
        },
        "agent.jsonl": {"tools": [tool], "messages": transcript},
        "tools.json": [tool],
        "schema.json": {"type": "object"},
        "weka.jsonl": {"requests": [{"in": 128, "out": 4, "hash_ids": [1, 2]}]},
        "sharegpt.json": [{"conversations": turns}],
        "ShareGPT_V3_unfiltered_cleaned_split.json": [{"conversations": turns}],
    }
    for name, contents in files.items():
        (folder / name).write_text(json.dumps(contents))
    (folder / "notes.txt").write_text("Measured with the server's defaults.\n")

    def measure(out: str) -> dict[str, str]:
        flags = [
            "run",
            "--simulate=instant",
            "--num-prompts=4",
            "--format=json",
            f"--out={out}",
        ]
        done = subprocess.run(
            [binary, *flags], cwd=folder, capture_output=True, check=True
        )
        archive: dict[str, str] = json.loads(done.stdout)["archive"]
        return archive

    for name in ["plain", "speculative", "tonight", "nights", "spec"]:
        measure(f"results/{name}")
    for name in ["baseline", "eagle3"]:
        (folder / measure("made")["path"]).rename(folder / f"results/{name}.tar.gz")
    archive = measure("made")
    return {
        "ARCHIVE": archive["path"],
        "FOLDER": archive["path"],
        "HASH": archive["sha256"],
    }


def write_programs(folder: Path) -> None:
    folder.mkdir()
    programs = dict.fromkeys(STUBBED_PROGRAMS, "") | {
        "bench-serving": f'exec "{sys.executable}" "{Path(__file__).resolve()}" --as-binary "$@"'
    }
    (folder.parent / "examples/ci").mkdir()
    for server in ["llama-server", "vllm", "../examples/ci/serve"]:
        programs[server] = SERVER_PROGRAM
    for name, line in programs.items():
        (folder / name).write_text(f"#!/bin/sh\n{line}\n")
        (folder / name).chmod(0o755)


def check_all(binary: str, scratch: Path, address: str, server_pid: int) -> int:
    examples = scratch / "examples"
    examples.mkdir()
    words = write_examples(examples, binary)
    write_programs(scratch / "bin")
    path = f"{scratch / 'bin'}:{os.environ['PATH']}"
    added = {
        "PATH": path,
        "BINARY": binary,
        "SIMULATOR": address,
        "SERVER_PID": str(server_pid),
    }

    def failure(page_and_block: tuple[Path, str]) -> str | None:
        page, block = page_and_block
        folder = shutil.copytree(
            examples, tempfile.mkdtemp(dir=scratch), dirs_exist_ok=True
        )
        script = re.sub(
            r"\b(ARCHIVE|FOLDER|HASH)\b", lambda word: words[word[0]], block
        )
        done = subprocess.run(
            ["bash", "-eo", "pipefail", "-c", script],
            cwd=folder,
            env=os.environ | added | {"HOME": str(folder)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=600,
            check=False,
        )
        return (
            f"{page.name}: exit {done.returncode} of\n{block}{done.stderr[-1500:]}"
            if done.returncode
            else None
        )

    pages = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]
    blocks = [
        (page, block)
        for page in pages
        for block in re.findall(r"(?ms)^```sh\n(.*?)^```", page.read_text())
    ]
    with ThreadPoolExecutor(3) as pool:
        failures = [found for found in pool.map(failure, blocks) if found]
    print(
        *failures,
        f"{len(blocks) - len(failures)} of {len(blocks)} examples ran.",
        sep="\n",
    )
    return int(bool(failures) or not blocks)


def main(binary: str) -> int:
    pipe = subprocess.PIPE
    with (
        subprocess.Popen(
            [binary, *SIMULATOR, "--context=131072"], stdin=pipe, stdout=pipe, text=True
        ) as simulator,
        tempfile.TemporaryDirectory() as scratch,
    ):
        assert simulator.stdout
        address = simulator.stdout.readline().strip().removeprefix("http://")
        return check_all(binary, Path(scratch), address, simulator.pid)


if __name__ == "__main__":
    is_wrapper = sys.argv[1] == "--as-binary"
    sys.exit(
        run_shortened(sys.argv[2:])
        if is_wrapper
        else main(str(Path(sys.argv[1]).resolve()))
    )
