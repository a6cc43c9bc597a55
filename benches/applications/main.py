"""Times applications natively, under Graphene, and under gVisor if `runsc` is on the PATH, each in turn.

A run of them all writes its results in docs/performance.md, docs/performance.svg and README.md.
"""

import argparse
import contextlib
import os
import platform
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import report
from workloads import ENVIRONMENT, WORKLOADS, Batch, Contender, Failure, Server, run, write_files

REPOSITORY = Path(__file__).resolve().parents[2]
NATIVE = Contender("native", [])
FEWEST_RUNS, MOST_RUNS = 3, 101


def graphene(launcher: Path) -> list[Contender]:
    def contender(name: str, *flags: str) -> Contender:
        return Contender(name, [str(launcher), *flags, "--rw", "."], lambda address: ["--listen", address])

    patched = contender("Graphene, patched glibc", "--libc", "patched")
    try:
        run([*patched.prefix, "/bin/true"])
    except Failure as failure:
        print(f"Without the patched glibc: {failure}", file=sys.stderr)
        return [contender("Graphene")]
    return [contender("Graphene"), patched]


def gvisor(runsc: str, chosen_platform: str | None) -> tuple[Contender, str]:
    """Gives a description too. It is always rootless: otherwise `runsc do` changes the host's network."""
    listing = subprocess.run([runsc, "flags"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout
    default = re.search(r'^ +-platform .*\n.*\(default "(\w+)"\)', listing, re.M)
    kind = chosen_platform or (default[1] if default else "ptrace")
    words = [runsc, "--rootless", "--network=host", "--ignore-cgroups", f"--platform={kind}"]
    words.append(f"--root={Path.cwd()}/runsc")
    # Its writes must reach the host, as those of the others do.
    words += ["--overlay2=none"] * ("-overlay2" in listing) + ["do", "--quiet", "--force-overlay=false"]
    version = run([runsc, "--version"]).splitlines()[0].removeprefix("runsc version ")
    note = f"gVisor is `runsc` {version} on its {kind} platform, rootless, with the host's network and no overlay."
    if kind == "ptrace":
        note += "\nThat is its slowest platform, which later releases have replaced: current gVisor is faster."
    return Contender("gVisor", words), note


def compare(workload: Batch | Server, contenders: list[Contender], share: float) -> report.Row:
    """Each contender runs until it has had `share` seconds. Its ratios are to the native run of the same round."""
    # This run fills the host's caches, and shows what the others must print.
    if isinstance(workload, Batch):
        workload.seconds(NATIVE)
    native: list[float] = []
    ratios: dict[str, list[float]] = {contender.name: [] for contender in contenders}
    spent = dict.fromkeys(ratios, 0.0)
    while due := [
        contender
        for contender in contenders
        if contender.name in ratios and len(native) < (MOST_RUNS if spent[contender.name] < share else FEWEST_RUNS)
    ]:
        native.append(workload.seconds(NATIVE))
        for contender in due:
            start = time.monotonic()
            try:
                ratios[contender.name].append(workload.seconds(contender) / native[-1])
            except Failure as failure:
                print(f"{workload.name} failed under {contender.name}: {failure}", file=sys.stderr)
                del ratios[contender.name]
            spent[contender.name] += time.monotonic() - start
    medians = {name: statistics.median(values) for name, values in ratios.items()}
    return report.Row(workload.name, workload.summary, statistics.median(native), medians)


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    system, kernel = platform.freedesktop_os_release()["PRETTY_NAME"], platform.release().split("-")[0]
    return f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else 'x86-64'}, Linux {kernel}, {system}."


def main() -> int:
    known = [workload.name for workload in WORKLOADS]
    parser = argparse.ArgumentParser(prog="scripts/bench-applications", description=__doc__)
    parser.add_argument("launcher", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"only print these, of: {', '.join(known)}")
    parser.add_argument("--seconds", type=float, default=3.5, help="each contender's time for each application")
    parser.add_argument("--platform", help="gVisor's, in place of its default")
    options = parser.parse_intermixed_args()
    if unknown := [name for name in options.names if name not in known]:
        parser.error(f"there is no {unknown[0]}; there are {', '.join(known)}")
    launcher, runsc = options.launcher.resolve(), shutil.which("runsc")
    runsc = runsc and os.path.abspath(runsc)
    ENVIRONMENT["XDG_CACHE_HOME"] = os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache"))

    rows, notes = [], [machine()]
    with tempfile.TemporaryDirectory(prefix="graphene-bench-") as work, contextlib.chdir(work):
        write_files()
        contenders = graphene(launcher)
        if runsc:
            contender, note = gvisor(runsc, options.platform)
            contenders, notes = [*contenders, contender], [*notes, note]
        for workload in WORKLOADS:
            if workload.name in (options.names or known):
                print(f"{workload.name}...", file=sys.stderr)
                try:
                    rows.append(compare(workload, contenders, options.seconds))
                except Failure as failure:
                    raise SystemExit(f"{workload.name} failed natively: {failure}") from None

    names = [contender.name for contender in contenders]
    results = "\n".join(notes) + "\n\n" + report.table(rows, names)
    print(results)
    if any("Graphene" not in row.ratios for row in rows):
        return 1
    if not options.names:
        (REPOSITORY / "docs/performance.svg").write_text(report.chart(rows, names))
        report.fill(REPOSITORY / "docs/performance.md", f"{results}\n\n![The ratios as bars](performance.svg)\n")
        report.fill(REPOSITORY / "README.md", report.headline(rows))
    return 0


if __name__ == "__main__":
    sys.exit(main())
