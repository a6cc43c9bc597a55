#!/usr/bin/env python3
"""Times checkpoints and restores, each against its yardstick. TMPDIR picks the disk."""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

PYTHON = "/usr/bin/python3"
NAME = f"bench-{os.getpid()}"
IMPORTS = (
    "import argparse, asyncio, concurrent.futures, dataclasses, decimal, doctest, email.mime.multipart, http.server, "
    "json, logging.handlers, multiprocessing, pydoc, sqlite3, ssl, tarfile, unittest.mock, urllib.request, "
    "xml.dom.minidom"
)


def seconds(*words: str | Path) -> float:
    start = time.perf_counter()
    subprocess.run(words, stdin=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def save_and_restore(folder: Path, program: Sequence[str]) -> tuple[float, float]:
    """`program` repeats a line once it is ready, and ends with its input."""
    words = [str(folder / "graphene-run"), "--name", NAME, *program]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as sandbox:
        assert sandbox.stdin and sandbox.stdout
        sandbox.stdin.write(b"ready\n")
        sandbox.stdout.readline()
        saving = seconds(folder / "graphene", "checkpoint", NAME, "-o", "saved")
    return saving, seconds(folder / "graphene", "restore", "saved")


def report(what: str, times: Sequence[float], yardstick: str, others: Sequence[float]) -> None:
    own, other = statistics.median(times), statistics.median(others)
    print(f"| {what} | {own * 1000:.1f} ms | {yardstick} | {other * 1000:.1f} ms | {own / other:.2f} |", flush=True)


def small(folder: Path, runs: int) -> None:
    saves, restores, starts = zip(*[(*save_and_restore(folder, ["cat"]), seconds("/bin/cat")) for _ in range(runs)])
    report("save `cat`", saves, "a native start", starts)
    report("restore it, to its exit", restores, "a native start", starts)


def large(folder: Path, runs: int, mebibytes: int) -> None:
    code = f"import os; heap = os.urandom({mebibytes} << 20); os.write(1, os.read(0, 9)); os.read(0, 1); os._exit(0)"
    rounds = []
    for _ in range(runs):
        times = save_and_restore(folder, [PYTHON, "-c", code])
        copying = seconds("cp", "--reflink=never", "saved", "copy")
        rounds.append((*times, copying, copying + seconds("sync", "copy")))
        os.remove("saved")
        os.remove("copy")
    saves, restores, copies, durable_copies = zip(*rounds)
    report(f"save {mebibytes} MiB of random heap", saves, "`cp`", copies)
    report("the same", saves, "`cp` and `sync`", durable_copies)
    report("restore it", restores, "`cp`", copies)


def warm(folder: Path, runs: int, imports: str) -> None:
    code = f"{imports}\nimport os\nif os.path.exists(it := '/dev/graphene/checkpoint'): open(it).read()\nos._exit(0)"
    seconds(folder / "graphene-run", "--checkpoint", "warm", PYTHON, "-c", code)
    pairs = [(seconds(folder / "graphene", "restore", "warm"), seconds(PYTHON, "-c", code)) for _ in range(runs)]
    restores, starts = zip(*pairs)
    report("restore a warm Python", restores, "its native start", starts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, default=Path(__file__).resolve().parents[1] / "target/release")
    parser.add_argument("--runs", type=int, default=21)
    parser.add_argument("--mebibytes", type=int, default=1024, help="the size of the large heap")
    parser.add_argument("--imports", default=IMPORTS, help="what the warm Python runs first")
    options = parser.parse_args()
    folder = options.bin.resolve()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        print("| what | median | yardstick | median | ratio |\n| --- | --- | --- | --- | --- |")
        small(folder, options.runs)
        warm(folder, options.runs, options.imports)
        large(folder, min(options.runs, 3), options.mebibytes)


if __name__ == "__main__":
    main()
