"""The results as a table, a chart and a headline."""

import html
import math
import re
import statistics
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Row:
    name: str
    summary: str
    native_seconds: float
    #: By contender. One that failed is absent.
    ratios: dict[str, float]


def duration(seconds: float) -> str:
    return f"{seconds * 1e3:.1f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} µs"


def table(rows: list[Row], names: list[str]) -> str:
    lines = [["application", "work", "native", *names], ["---"] * (3 + len(names))]
    for row in rows:
        ratios = [f"{row.ratios[name]:.2f}" if name in row.ratios else "failed" for name in names]
        lines.append([row.name, row.summary, duration(row.native_seconds), *ratios])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def headline(rows: list[Row]) -> str:
    """Only Graphene's defaults, since the `runsc` at hand may be an old one."""
    applications = [row for row in rows if row.name != "start-up"]
    ratios = sorted((row.ratios["Graphene"], row.name) for row in applications)
    (least, best), (most, worst) = ratios[0], ratios[-1]
    median = statistics.median(ratio for ratio, _ in ratios)
    return (
        f"With its defaults, {len(ratios)} applications take from {least:.2f} ({best}) to {most:.2f} ({worst}) times "
        f"as long as on Linux,\nand {median:.2f} at the median."
    )


def chart(rows: list[Row], names: list[str]) -> str:
    """Bars that start at the native time, on a scale of powers of two."""
    colours = dict(zip(names, ["#0072b2", "#56b4e9"])) | {"gVisor": "#d55e00"}
    left, width, top, bar = 90, 560, 56, 14
    powers = [math.log2(ratio) for row in rows for ratio in row.ratios.values()]
    low, high = math.floor(min([0, *powers])), math.ceil(max([1, *powers]))
    band = bar * (len(names) + 1)
    bottom = top + band * len(rows)

    def place(ratio: float) -> float:
        return left + width * (math.log2(ratio) - low) / (high - low)

    def text(x: float, y: float, words: str, anchor: str = "start") -> str:
        return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{html.escape(words)}</text>'

    def box(x: float, y: float, wide: float, tall: float, colour: str) -> str:
        return f'<rect x="{x:.1f}" y="{y:.0f}" width="{wide:.1f}" height="{tall:.0f}" fill="{colour}"/>'

    parts = [box(0, 0, left + width + 60, bottom + 28, "white"), text(left, 18, "Time over native; less is better")]
    for index, name in enumerate(names):
        parts += [box(left + 190 * index, 29, 12, 12, colours[name]), text(left + 190 * index + 18, 39, name)]
    for ratio in (2.0**power for power in range(low, high + 1)):
        parts.append(box(place(ratio), top - 4, 1, bottom - top + 4, "#444" if ratio == 1 else "#ddd"))
        parts.append(text(place(ratio), bottom + 16, f"{ratio:g}×", "middle"))
    for number, row in enumerate(rows):
        parts.append(text(left - 10, top + band * (number + 0.5) - 3, row.name, "end"))
        for index, name in enumerate(names):
            y = top + band * number + bar * index
            start, end = sorted([place(1), place(row.ratios.get(name, 1))])
            label = f"{row.ratios[name]:.2f}" if name in row.ratios else "failed"
            parts += [box(start, y, end - start, bar - 2, colours[name]), text(end + 5, y + 10, label)]
    size = f'width="{left + width + 60}" height="{bottom + 28}" font-family="sans-serif" font-size="12"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"])


def fill(page: Path, text: str) -> None:
    """Replaces what the last run wrote in a page."""
    start, end = "<!-- scripts/bench-applications -->", "<!-- end -->"
    filled, count = re.subn(f"{start}.*?{end}", lambda _: f"{start}\n{text}\n{end}", page.read_text(), flags=re.S)
    if count != 1:
        raise SystemExit(f"{page} needs one place for the results, from {start} to {end}")
    page.write_text(filled)
