#!/usr/bin/env python3
"""Draws algorithms.svg from what `ratectl replay --each` decides on one trace."""

import argparse
import json
import subprocess
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

START = 1_767_225_600  # on the minute
PERIOD = 60
FIRST, LAST = 46, 200
# A burst across the first minute's end, and then a spell at three times the rate.
ARRIVALS = [
    *(56.1 + index / 3 for index in range(24)),
    *(91.0 + index * 2 for index in range(24)),
]
ZONES = {
    "token-bucket": "",
    "leaky-bucket": "burst = 9",
    "fixed-window": "",
    "sliding-window": "",
    "sliding-log": "",
    "srtcm": "committed_burst = 5\nexcess_burst = 5",
}

WIDTH, LEFT, RIGHT, TOP, ROW = 900, 170, 800, 84, 74
COLUMN_SECONDS = 2
INK, MUTED, RULE = "#1f2328", "#59636e", "#d1d9e0"
STYLES = {
    "allowed": 'fill="#0969da"',
    "delayed (drawn when it goes ahead)": 'fill="#1a9e77"',
    "yellow": 'fill="#e69f00"',
    "denied": 'fill="none" stroke="#8c959f"',
}
ALLOWED, DELAYED, YELLOW, DENIED = STYLES.values()


@dataclass
class Dot:
    """One request: when it went ahead or was denied, and how."""

    time: float
    style: str


def replay(ratectl: str, algorithm: str) -> list[Dot]:
    """The decisions of one algorithm on the arrivals."""
    trace = "".join(
        json.dumps({"t": round(START + time, 3), "zone": "z", "key": "k"}) + "\n"
        for time in ARRIVALS
    )
    with tempfile.TemporaryDirectory() as directory:
        config = Path(directory, "zones.toml")
        config.write_text(
            f'[zones.z]\nalgorithm = "{algorithm}"\nrate = "10/m"\n{ZONES[algorithm]}\n'
        )
        command = [ratectl, "replay", "--config", str(config), "--each", "-"]
        output = subprocess.check_output(command, input=trace, text=True)
    dots = []
    for time, line in zip(ARRIVALS, output.splitlines(), strict=True):
        decision = json.loads(line)
        passed = YELLOW if decision["color"] == "yellow" else ALLOWED
        style = {"allow": passed, "delay": DELAYED, "deny": DENIED}[decision["outcome"]]
        dots.append(Dot(round(time + decision["delay"], 3), style))
    return dots


def most_within(seconds: int, dots: list[Dot]) -> int:
    """The most requests that went ahead in any stretch of that length."""
    times = [round(dot.time * 1000) for dot in dots if dot.style != DENIED]
    return max(sum(0 <= time - start < seconds * 1000 for time in times) for start in times)


def x_of(time: float) -> float:
    return LEFT + (RIGHT - LEFT) * (time - FIRST) / (LAST - FIRST)


def text(x: float, y: float, words: object, style: str = f'fill="{MUTED}"') -> str:
    return f'<text x="{x:.1f}" y="{y}" {style}>{words}</text>'


def circle(x: float, y: float, style: str) -> str:
    return f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3.2" {style}/>'


def row(base: int, name: str, note: str, dots: list[Dot]) -> list[str]:
    """A labelled row of dots, stacked in columns with the denied on top."""
    shapes = [
        f'<path d="M16 {base}H{WIDTH - 16}" stroke="{RULE}"/>',
        text(16, base - 38, name, f'fill="{INK}" font-size="14" font-weight="bold"'),
        *(text(16, base - 22 + 14 * at, line) for at, line in enumerate(note.splitlines())),
    ]
    for right, seconds in ((RIGHT + 34, 10), (RIGHT + 80, PERIOD)):
        style = f'fill="{INK}" font-size="15" text-anchor="end"'
        shapes.append(text(right, base - 24, most_within(seconds, dots), style))
    heights: Counter[int] = Counter()
    for dot in sorted(dots, key=lambda dot: dot.style == DENIED):
        column = int(dot.time // COLUMN_SECONDS)
        x = x_of((column + 0.5) * COLUMN_SECONDS)
        shapes.append(circle(x, base - 8 - 8 * heights[column], dot.style))
        heights[column] += 1
    return shapes


def picture(ratectl: str) -> str:
    rows = [("requests", "", [Dot(time, f'fill="{MUTED}"') for time in ARRIVALS])]
    rows += [(name, note, replay(ratectl, name)) for name, note in ZONES.items()]
    bottom = TOP + ROW * len(rows)
    title = "The same requests through each algorithm, at 10 a minute"
    right = f'fill="{MUTED}" text-anchor="end"'
    shapes = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 32}" '
        f'width="{WIDTH}" height="{bottom + 32}" font-family="sans-serif" font-size="12">',
        f"<title>{title}</title>",
        # A ground of its own, so that it reads the same on a dark page.
        '<rect width="100%" height="100%" rx="8" fill="#fff"/>',
        text(16, 30, title, f'fill="{INK}" font-size="17" font-weight="bold"'),
        text(RIGHT + 80, TOP - 12, "most in any", right),
        text(RIGHT + 34, TOP + 4, "10 s", right),
        text(RIGHT + 80, TOP + 4, f"{PERIOD} s", right),
    ]
    x = 20.0
    for label, style in STYLES.items():
        shapes += [circle(x, 52, style), text(x + 8, 56, label)]
        x += 30 + 6.6 * len(label)
    for time in range(PERIOD, LAST, PERIOD):
        line = f'd="M{x_of(time):.1f} {TOP}V{bottom + 4}" stroke="{RULE}" stroke-dasharray="3 3"'
        label = text(
            x_of(time), bottom + 19, f"{time // 60}:00", f'fill="{MUTED}" text-anchor="middle"'
        )
        shapes += [f"<path {line}/>", label]
    for index, (name, note, dots) in enumerate(rows, 1):
        base = TOP + ROW * index
        shapes += row(base, name, note, dots)
        if name == "fixed-window":
            remark = f"\u2190 {most_within(10, dots)} pass: one window ends and the next opens"
            shapes.append(text(x_of(66), base - 30, remark, 'fill="#cf222e"'))
    return "\n".join([*shapes, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ratectl", help="the program to run, such as target/debug/ratectl")
    svg = picture(parser.parse_args().ratectl)
    Path(__file__).with_name("algorithms.svg").write_text(svg, encoding="utf-8")


if __name__ == "__main__":
    main()
