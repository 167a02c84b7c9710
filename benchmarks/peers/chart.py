"""Draws the figures that ``compare.py --json`` wrote: each row's ratio against its goal."""

import argparse
import json
import math
from html import escape
from pathlib import Path

WIDTH, TOP, ROW, BOTTOM = 860, 84, 28, 40
LEFT, RIGHT = 290, 620  # of the bars

# The chart brings its own background, since a page's theme need not be the browser's.
STYLE = """
svg { --paper: #ffffff; --ink: #1f2328; --faint: #59636e; --grid: #d8dee4; --met: #2f7fc1; --missed: #c2570c }
@media (prefers-color-scheme: dark) {
  svg { --paper: #0d1117; --ink: #e6edf3; --faint: #9198a1; --grid: #30363d; --met: #4493d8; --missed: #f0883e }
}
text { font: 13px system-ui, sans-serif; fill: var(--ink); dominant-baseline: central }
.title { font-size: 16px; font-weight: 600 } .faint { fill: var(--faint); font-size: 12px }
.paper { fill: var(--paper) } .met { fill: var(--met) } .missed { fill: var(--missed) } text.missed { font-weight: 600 }
.grid { stroke: var(--grid) } .level { stroke: var(--faint); stroke-dasharray: 3 3 }
.goal { stroke: var(--ink); stroke-width: 2.5 }
"""


def text(x, y, words, style="", anchor="start"):
    return f'<text x="{x:.0f}" y="{y}" class="{style}" text-anchor="{anchor}">{escape(words, quote=False)}</text>'


def bar(x, y, width, style):
    return f'<rect x="{x}" y="{y - 7}" width="{width:.1f}" height="14" rx="2" class="{style}"/>'


def upright(x, top, bottom, style):
    return f'<line x1="{x:.1f}" x2="{x:.1f}" y1="{top}" y2="{bottom}" class="{style}"/>'


def heading():
    yield text(20, 26, "Greenroom against the best peer of each row", "title")
    yield text(20, 52, "The peer's cost over ours; longer is better", "faint")
    yield bar(400, 52, 14, "met") + text(420, 52, "meets its goal", "faint")
    yield bar(525, 52, 14, "missed") + text(545, 52, "misses it", "faint")
    yield upright(625, 42, 62, "goal") + text(634, 52, "goal", "faint")
    yield upright(690, 42, 62, "level") + text(698, 52, "level with the peer", "faint")


def draw(rows):
    """The chart, as SVG text."""
    most = math.ceil(max(max(row["ratio"], row["goal"]) for row in rows))
    scale, floor = (RIGHT - LEFT) / most, TOP + ROW * len(rows)
    parts = [*heading()]
    for tick in range(0, most + 1, math.ceil(most / 10)):
        parts.append(upright(LEFT + tick * scale, TOP, floor, "grid"))
        parts.append(text(LEFT + tick * scale, floor + 14, f"{tick}x", "faint", "middle"))
    for index, row in enumerate(rows):
        y, style = TOP + ROW * index + ROW // 2, "met" if row["met"] else "missed"
        verdict = f"{row['ratio']:.2f}x {row['peer']}"
        parts.append(text(LEFT - 10, y, row["title"], anchor="end"))
        parts.append(bar(LEFT, y, row["ratio"] * scale, style))
        parts.append(upright(LEFT + row["goal"] * scale, y - 11, y + 11, "goal"))
        if row["met"]:
            parts.append(text(RIGHT + 14, y, verdict))
        else:
            parts.append(text(RIGHT + 14, y, f"{verdict}, goal {row['goal']}x", style))
    parts.append(upright(LEFT + scale, TOP, floor, "level"))
    height = floor + BOTTOM
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" viewBox="0 0 {WIDTH} {height}" role="img">',
            f"<title>{sum(row['met'] for row in rows)} of {len(rows)} rows meet their goal</title>",
            f'<style>{STYLE}</style><rect width="{WIDTH}" height="{height}" rx="8" class="paper"/>',
            *parts,
            "</svg>\n",
        ]
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", type=Path, metavar="FILE.json")
    parser.add_argument("chart", type=Path, metavar="FILE.svg")
    args = parser.parse_args()
    args.chart.write_text(draw(json.loads(args.figures.read_text())["rows"]), encoding="utf-8")
