"""The ratios as an SVG bar chart. It has a background of its own, so it suits any page."""

import math
from collections.abc import Sequence
from html import escape

from .tables import rounded
from .verdicts import Row

WIDTH, MARGIN, BARS_LEFT, BARS_RIGHT = 860, 20, 440, 790
TOP, LINE, BAR = 84, 22, 14
TICKS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500, 1000)
STYLE = """
text { font: 13px -apple-system, "Segoe UI", Helvetica, Arial, sans-serif; fill: #1f2328 }
.title { font-size: 16px } .title, .strong { font-weight: 600 } .faint { fill: #59636e }
.card { fill: #ffffff; stroke: #d1d9e0 } .grid { stroke: #e4e8ec } .level { stroke: #59636e }
.ahead { fill: #2f7bd9 } .behind { fill: #d4762c }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .faint { fill: #9ea7b3 }
  .card { fill: #0d1117; stroke: #3d444d } .grid { stroke: #262c36 } .level { stroke: #9ea7b3 }
}
"""


def text(x: float, y: float, words: str, style: str = "", anchor: str = "start") -> str:
    place = f'x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}"'
    return f'<text {place} class="{style}">{escape(words)}</text>'


def draw(sections: Sequence[tuple[str, Sequence[Row]]], machine: str) -> str:
    """Each section is a title and its rows. Bars start from 1, on a logarithmic scale."""
    charted = [
        (title, bars)
        for title, rows in sections
        if (bars := [(row, row.ratio) for row in rows if row.goal.chart and row.ratio])
    ]
    ratios = [1.0, *(ratio for _, bars in charted for _, ratio in bars)]
    least, greatest = min(ratios) / 1.1, max(*ratios, 2)

    def x_of(ratio: float) -> float:
        share = math.log(ratio / least) / math.log(greatest / least)
        return BARS_LEFT + share * (BARS_RIGHT - BARS_LEFT)

    parts, y = [], TOP
    for title, bars in charted:
        parts.append(text(MARGIN, y + 12, title, "strong"))
        y += LINE
        for row, ratio in bars:
            left, right = sorted((x_of(1), x_of(ratio)))
            parts += [
                text(MARGIN + 12, y + 12, row.goal.chart),
                text(BARS_LEFT - 10, y + 12, row.peers[0].contender, "faint", "end"),
                f'<rect x="{left:.1f}" y="{y}" width="{max(right - left, 1):.1f}" height="{BAR}" '
                f'class="{"ahead" if ratio >= 1 else "behind"}"/>',
                text(right + 6, y + 12, f"{rounded(ratio)}×"),
            ]
            y += LINE
        y += 6
    grid = []
    for tick in (tick for tick in TICKS if least <= tick <= greatest):
        x, style = x_of(tick), "level" if tick == 1 else "grid"
        grid.append(f'<path d="M{x:.1f} {TOP + 10}V{y - 4}" class="{style}"/>')
        grid.append(text(x, y + 12, f"{tick:g}×", "faint", "middle"))
    height = y + 12 + MARGIN
    heading = "Iris beside its peers, on the CPU backend"
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
            f'viewBox="0 0 {WIDTH} {height}" role="img">',
            f"<title>{heading}</title><style>{STYLE}</style>",
            f'<rect x=".5" y=".5" width="{WIDTH - 1}" height="{height - 1}" rx="6" class="card"/>',
            text(MARGIN, 32, heading, "title"),
            text(MARGIN, 52, "How many times better Iris is, on a logarithmic scale.", "faint"),
            text(MARGIN, 70, f"No GPU ran this: two ranks on {machine}.", "faint"),
            *grid,
            *parts,
            "</svg>\n",
        ]
    )
