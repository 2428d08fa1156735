"""Draws ratios as horizontal bars with their targets, in SVG.

The chart has a background of its own, so it reads alike on a light page and on a dark one.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple
from xml.sax.saxutils import escape

WIDTH, LEFT, RIGHT, TOP, ROW, BOTTOM = 720, 132, 640, 72, 26, 40
PAPER, INK, FAINT, GRID = "#ffffff", "#1f2328", "#59636e", "#d1d9e0"
MET, MISSED = "#3b82d6", "#e08a2e"


class Bar(NamedTuple):
    label: str
    ratio: float  # NaN for a failure
    target: float


def text(x: float, y: float, words: str, anchor: str = "start", style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" {style}>{escape(words)}</text>'


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height}" fill="{colour}"/>'


def target_mark(x: float, middle: float) -> str:
    return box(x - 1, middle - 10, 2, 20, INK)


def heading(title: str, subtitle: str) -> list[str]:
    return [
        text(20, 30, title, style='font-size="16" font-weight="600"'),
        text(20, 52, subtitle, style=f'fill="{FAINT}"'),
        box(WIDTH - 312, 42, 12, 12, MET),
        text(WIDTH - 295, 52, "within target"),
        box(WIDTH - 190, 42, 12, 12, MISSED),
        text(WIDTH - 173, 52, "over target"),
        target_mark(WIDTH - 74, 48),
        text(WIDTH - 66, 52, "target"),
    ]


def axis(end: float, scale: float, bottom: float) -> list[str]:
    step = 0.5 if end <= 5 else math.ceil(end / 10)
    parts = []
    for tick in (step * i for i in range(int(end / step) + 1)):
        x = LEFT + scale * tick
        parts.append(box(x - 0.5, TOP, 1, bottom - TOP, FAINT if tick == 1 else GRID))
        parts.append(text(x, bottom + 18, f"{tick:g}", "middle", f'fill="{FAINT}"'))
    return parts


def row(bar: Bar, middle: float, scale: float) -> list[str]:
    has_failed = math.isnan(bar.ratio)
    length = 0 if has_failed else scale * bar.ratio
    return [
        text(LEFT - 10, middle + 4, bar.label, "end"),
        box(LEFT, middle - 7, length, 14, MET if bar.ratio <= bar.target else MISSED),
        target_mark(LEFT + scale * bar.target, middle),
        text(WIDTH - 20, middle + 4, "failed" if has_failed else f"{bar.ratio:.2f}", "end"),
    ]


def bar_chart(title: str, subtitle: str, bars: Sequence[Bar], total: Bar) -> str:
    """`total` stands apart, below the others."""
    places = [*enumerate(bars), (len(bars) + 0.5, total)]
    numbers = [n for _, bar in places for n in (bar.ratio, bar.target) if not math.isnan(n)]
    end = math.ceil(2 * max(numbers)) / 2
    scale, bottom = (RIGHT - LEFT) / end, TOP + ROW * (len(bars) + 1.5)
    height = round(bottom + BOTTOM)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" role="img"',
        f' viewBox="0 0 {WIDTH} {height}" fill="{INK}" font-size="13"',
        ' font-family="Helvetica, Arial, DejaVu Sans, sans-serif">',
        f"<title>{escape(title)}</title>",
        f'<rect width="{WIDTH}" height="{height}" rx="8" fill="{PAPER}"/>',
        *heading(title, subtitle),
        *axis(end, scale, bottom),
        *(part for place, bar in places for part in row(bar, TOP + ROW * (place + 0.5), scale)),
        "</svg>\n",
    ]
    return "\n".join(parts)
