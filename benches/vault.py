#!/usr/bin/env python3
"""Times an encrypted mount beside a plain one. Run it in the repository's root, after `cargo build --release`."""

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

ROUNDS = 5
PIECE = 256 << 10
SIZE = 256 << 20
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
    for batch in range(100):
        with connection:
            rows = (((batch * 1000 + n) * 7919 % 100_003, "x" * 100) for n in range(1000))
            connection.executemany("insert into t values(?, ?)", rows)
    connection.execute("select sum(length(text)) from t").fetchall()


def fill(count: int) -> None:
    for number in range(count):
        os.close(os.open(str(number), os.O_CREAT))


def open_any(count: int) -> None:
    for _ in range(200_000):
        os.close(os.open(str(random.randrange(count)), os.O_RDONLY))


WORK: dict[str, Callable[..., None]] = {work.__name__: work for work in (write, read, database, fill, open_any)}


def measure(folder: str, mount: str, work: str, *counts: int) -> float:
    """Gives the seconds that `work` takes in a sandbox of its own."""
    launcher = ["target/release/graphene-run", "--manifest", f"{folder}/app.toml", "--key", f"main={folder}/key"]
    guest = ["--ro", f"{__file__}:/bench.py", "/usr/bin/python3", "/bench.py", mount, work, *map(str, counts)]
    os.sync()
    return float(subprocess.run(launcher + guest, stdout=subprocess.PIPE, check=True, timeout=300).stdout)


def new_vault(parent: str) -> str:
    folder = tempfile.mkdtemp(dir=parent)
    Path(folder, "plain").mkdir()
    Path(folder, "vault").mkdir()
    Path(folder, "app.toml").write_text(MANIFEST)
    subprocess.run(["target/release/graphene", "keygen", "data", "-o", f"{folder}/key"], check=True)
    return folder


def compare(parent: str) -> None:
    rate = ["cargo", "run", "--quiet", "--release", "--package", "vault", "--example", "cipher-rate"]
    cipher = statistics.median(float(subprocess.check_output(rate)) for _ in range(ROUNDS))
    print(f"AES-256-GCM alone: {cipher / 1e9:.1f} GB/s")
    folders = [new_vault(parent) for _ in range(ROUNDS)]
    for work in "write", "read", "database":
        times = [[measure(folder, mount, work) for mount in ("/plain", "/vault")] for folder in folders]
        plain, vault = map(statistics.median, zip(*times, strict=True))
        share = f", {SIZE / vault / 1e9:.1f} GB/s, {SIZE / vault / cipher:.2f} of the cipher's rate"
        print(f"{work}: {vault / plain:.2f} times a plain mount's time{'' if work == 'database' else share}")
    for count in 10_000, 100_000:
        folder = new_vault(parent)
        measure(folder, "/vault", "fill", count)
        seconds = statistics.median(measure(folder, "/vault", "open_any", count) for _ in range(ROUNDS))
        print(f"opening one of {count} files: {seconds * 5:.1f} microseconds")


def main() -> None:
    if len(sys.argv) == 1:
        with tempfile.TemporaryDirectory(dir="target") as parent:
            compare(parent)
        return
    os.chdir(sys.argv[1])
    start = time.perf_counter()
    WORK[sys.argv[2]](*map(int, sys.argv[3:]))
    print(time.perf_counter() - start)


main()
