#!/usr/bin/env python3
"""Times an encrypted mount beside a plain one. Run it in the repository's root, after `cargo build --release`.

With `--try` it does a hundredth of the work on the debug build, which only shows that the benchmark works.
"""

import os
import random
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

PIECE = 256 << 10
IS_TRIAL = "--try" in sys.argv
SHARE = 100 if IS_TRIAL else 1
ROUNDS = 1 if IS_TRIAL else 5
BUILD = "target/debug" if IS_TRIAL else "target/release"
SIZE = 1024 // SHARE * PIECE
OPENS = 200_000 // SHARE
MANIFEST = """fs.mounts = [
  { path = "/plain", host = "plain", access = "rw" },
  { path = "/vault", host = "vault", access = "rw", type = "encrypted", key = "main" },
]"""


def write() -> None:
    with open("large", "wb", buffering=0) as file:
        piece = bytes(PIECE)
        for _ in range(SIZE // PIECE):
            file.write(piece)


def read() -> None:
    with open("large", "rb", buffering=0) as file:
        piece = bytearray(PIECE)
        while file.readinto(piece):
            pass


def database() -> None:
    Path("db").unlink(missing_ok=True)
    connection = sqlite3.connect("db")
    connection.executescript("create table t(n, text); create index i on t(n)")
    for batch in range(100 // SHARE):
        with connection:
            rows = (((batch * 1000 + n) * 7919 % 100_003, "x" * 100) for n in range(1000))
            connection.executemany("insert into t values(?, ?)", rows)
    connection.execute("select sum(length(text)) from t").fetchall()


def fill(count: int) -> None:
    for number in range(count):
        os.close(os.open(str(number), os.O_CREAT))


def open_any(count: int) -> None:
    for _ in range(OPENS):
        os.close(os.open(str(random.randrange(count)), os.O_RDONLY))


WORK: dict[str, Callable[..., None]] = {work.__name__: work for work in (write, read, database, fill, open_any)}


def measure(folder: str, mount: str, work: str, *counts: int) -> float:
    """Gives the seconds that `work` takes in a sandbox of its own."""
    launcher = [f"{BUILD}/graphene-run", "--manifest", f"{folder}/app.toml", "--key", f"main={folder}/key"]
    guest = ["--ro", f"{__file__}:/bench.py", "/usr/bin/python3", "/bench.py", mount, work, *map(str, counts)]
    guest += sys.argv[1:]
    os.sync()
    return float(subprocess.run(launcher + guest, stdout=subprocess.PIPE, check=True, timeout=300).stdout)


def new_vault(parent: str) -> str:
    folder = tempfile.mkdtemp(dir=parent)
    Path(folder, "plain").mkdir()
    Path(folder, "vault").mkdir()
    Path(folder, "app.toml").write_text(MANIFEST)
    subprocess.run([f"{BUILD}/graphene", "keygen", "data", "-o", f"{folder}/key"], check=True)
    return folder


def compare(parent: str) -> None:
    profile = "dev" if IS_TRIAL else "release"
    build = ["cargo", "build", "--quiet", "--workspace", "--profile", profile, "--example", "cipher-rate"]
    subprocess.run(build, check=True)
    cipher = statistics.median(float(subprocess.check_output(f"{BUILD}/examples/cipher-rate")) for _ in range(ROUNDS))
    print(f"AES-256-GCM alone: {cipher / 1e9:.1f} GB/s")
    folders = [new_vault(parent) for _ in range(ROUNDS)]
    for work in "write", "read", "database":
        times = [[measure(folder, mount, work) for mount in ("/plain", "/vault")] for folder in folders]
        plain, vault = map(statistics.median, zip(*times, strict=True))
        share = f"; {SIZE / vault / cipher:.2f} of the cipher's rate, and a plain mount {SIZE / plain / cipher:.2f}"
        print(f"{work}: {vault / plain:.2f} times a plain mount's time{'' if work == 'database' else share}")
    for count in 10_000 // SHARE, 100_000 // SHARE:
        folder = new_vault(parent)
        measure(folder, "/vault", "fill", count)
        seconds = statistics.median(measure(folder, "/vault", "open_any", count) for _ in range(ROUNDS))
        print(f"opening one of {count} files: {seconds / OPENS * 1e6:.1f} microseconds")


def main() -> None:
    words = [word for word in sys.argv[1:] if word != "--try"]
    if not words:
        with tempfile.TemporaryDirectory(dir="target") as parent:
            compare(parent)
        return
    os.chdir(words[0])
    start = time.perf_counter()
    WORK[words[1]](*map(int, words[2:]))
    print(time.perf_counter() - start)


main()
