"""The applications, and how one run of each is timed. All of them work in the current directory."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

ENVIRONMENT = {"PATH": "/usr/bin:/bin:/usr/sbin", "LANG": "C.UTF-8"}
TIMEOUT = 60


class Failure(Exception):
    """A run that went wrong, and so has no time."""


@dataclass(frozen=True)
class Contender:
    name: str
    #: The words before a command.
    prefix: list[str]
    #: The words that follow those for a server, given its address.
    allow: Callable[[str], list[str]] = lambda address: []


@contextlib.contextmanager
def running(words: list[str]) -> Iterator[Path]:
    """Starts a server in a session of its own, and gives its log."""
    log = Path("server.log")
    with log.open("w") as sink:
        server = subprocess.Popen(
            words, env=ENVIRONMENT, stdin=subprocess.DEVNULL, stdout=sink, stderr=sink, start_new_session=True
        )
    try:
        yield log
    finally:
        stop(server)


def stop(process: subprocess.Popen[bytes]) -> None:
    """Asks first, since a sandbox has things to remove. Until it is waited for, its ID can't be another's."""
    os.killpg(process.pid, signal.SIGTERM)
    try:
        process.wait(5)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def run(words: list[str]) -> str:
    process = subprocess.Popen(
        words,
        env=ENVIRONMENT,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    )
    try:
        output, errors = process.communicate(timeout=TIMEOUT)
    except subprocess.TimeoutExpired:
        raise Failure(f"no end in {TIMEOUT} s") from None
    finally:
        if process.returncode is None:
            stop(process)
    if process.returncode != 0:
        raise Failure(f"status {process.returncode}: {errors[-300:].decode(errors='replace').strip()}")
    return output.decode(errors="replace")


@dataclass
class Batch:
    """A command, timed from outside with the start of its sandbox. Each run must print what the first did."""

    name: str
    summary: str
    words: list[str]
    expected: str | None = None

    def seconds(self, contender: Contender) -> float:
        start = time.perf_counter()
        output = run([*contender.prefix, *self.words])
        elapsed = time.perf_counter() - start
        if self.expected is None:
            self.expected = output
        if output != self.expected:
            raise Failure(f"it printed {output[:80]!r} for {self.expected[:80]!r}")
        return elapsed


@dataclass
class Server:
    """A server, with a client outside the sandbox. Its time is for one request."""

    name: str
    summary: str
    #: Gives the command for a port.
    command: Callable[[int], list[str]]
    #: Loads that port, and gives the requests a second.
    load: Callable[[int], float]

    def seconds(self, contender: Contender) -> float:
        with socket.socket() as spare:
            spare.bind(("127.0.0.1", 0))
            port = spare.getsockname()[1]
        with running([*contender.prefix, *contender.allow(f"127.0.0.1:{port}"), *self.command(port)]) as log:
            deadline = time.monotonic() + 10
            while not accepts(port):
                if time.monotonic() > deadline:
                    raise Failure(f"it didn't listen: {log.read_text()[-300:].strip()}")
                time.sleep(0.02)
            return 1 / self.load(port)


def accepts(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def rate(pattern: str, report: str) -> float:
    found = re.search(pattern, report)
    if not found or float(found[1]) == 0 or re.search("Non-2xx|Socket errors", report):
        raise Failure(f"the client reported: {report[-300:].strip()}")
    return float(found[1])


def load_web(port: int) -> float:
    words = ["wrk", "--threads=1", "--connections=16", "--duration=1", f"http://127.0.0.1:{port}/index.html"]
    return rate(r"Requests/sec: +([0-9.]+)", run(words))


def load_redis(port: int) -> float:
    words = ["redis-benchmark", "-h", "127.0.0.1", "-p", str(port), "-q", "-t", "incr", "-n", "30000"]
    return rate(r"([0-9.]+) requests per second", run(words))


def nginx(port: int) -> list[str]:
    spools = " ".join(f"{kind}_temp_path spool;" for kind in ["client_body", "fastcgi", "proxy", "scgi", "uwsgi"])
    # It gives its spool to this user, and reads the line only as root.
    Path("nginx.conf").write_text(f"""
        user root;
        daemon off;
        master_process off;
        pid spool/pid;
        events {{}}
        http {{ {spools} access_log off; server {{ listen 127.0.0.1:{port}; root site; }} }}
    """)
    return ["/usr/sbin/nginx", "-p", os.getcwd(), "-e", "stderr", "-c", "nginx.conf"]


def lighttpd(port: int) -> list[str]:
    settings = {"bind": '"127.0.0.1"', "port": port, "document-root": 'var.CWD + "/site"'}
    Path("lighttpd.conf").write_text("".join(f"server.{key} = {value}\n" for key, value in settings.items()))
    return ["/usr/sbin/lighttpd", "-D", "-f", "lighttpd.conf"]


def redis(port: int) -> list[str]:
    return ["/usr/bin/redis-server", "--save", "", "--bind", "127.0.0.1", "--port", str(port)]


def write_files() -> None:
    for directory in ["site", "spool", "library"]:
        Path(directory).mkdir()
    Path("site/index.html").write_text("<p>A line of the page.</p>\n" * 150)
    rows = "".join(f"INSERT INTO notes VALUES ({row}, 'note {row}');\n" for row in range(1000))
    schema = "PRAGMA synchronous = OFF; CREATE TABLE notes (id INTEGER PRIMARY KEY, body TEXT);\n"
    Path("notes.sql").write_text(f"{schema}{rows}SELECT count(*), max(body) FROM notes;\n")
    for part in range(8):
        Path(f"library/part{part}.c").write_text(
            "#include <stdio.h>\n#include <stdlib.h>\n#include <unistd.h>\n"
            f'void part{part}(int n) {{ while (n--) printf("%ld\\n", random() % getpid()); }}\n'
        )
    Path("library/Makefile").write_text(
        "CFLAGS = -O2 -fPIC\nlibrary.so: $(patsubst %.c,%.o,$(wildcard *.c))\n\t$(CC) -shared -o $@ $^\n"
    )


def shell(script: str) -> list[str]:
    return ["/bin/bash", "-euo", "pipefail", "-c", script]


PYTHON = """
import ast, inspect, json, tarfile, urllib.request, xml.dom.minidom
print(len(json.dumps(ast.dump(ast.parse(inspect.getsource(json))))))
"""

PIPELINES = "for n in {1..50}; do seq $n | sort -r | head -n 99; done | cksum"

WORKLOADS: list[Batch | Server] = [
    Batch("start-up", "`/bin/true`", ["/bin/true"]),
    Batch("python", "imports modules, and parses one", ["/usr/bin/python3", "-c", PYTHON]),
    Batch("shell", "50 pipelines of three programs", shell(PIPELINES)),
    Batch("make", "8 C files, two at a time", shell("make -sB -j2 -C library; nm -D library/library.so | cksum")),
    Batch("grep", "searches `/usr/include/linux` five times", shell("grep -rc ioctl /usr/include/linux{,,,,} | wc")),
    Batch("sqlite", "1,000 transactions, without fsync", shell("rm -f notes.db; sqlite3 notes.db < notes.sql")),
    Server("nginx", "a 4 kB page, 16 connections", nginx, load_web),
    Server("lighttpd", "a 4 kB page, 16 connections", lighttpd, load_web),
    Server("redis", "`INCR`, 50 connections", redis, load_redis),
]
