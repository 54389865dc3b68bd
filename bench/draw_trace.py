"""Draws docs/trace.svg: one unfused and one fused round in a trace of examples/gemm_all_reduce.

usage: python3 bench/draw_trace.py TRACE > docs/trace.svg
"""

import json
import sys
from pathlib import Path
from typing import Any

from compare.chart import STYLE, text

COLOURS = {
    "multiply": "#2f7bd9",
    "store": "#8c959f",
    "send": "#2da44e",
    "wait": "#cf222e",
    "sum and send": "#a475f9",
    "iris_all_reduce": "#d4762c",
    "iris_stream_barrier": "#d4a72c",
}
ROUNDS = {"Unfused": "iris_all_reduce", "Fused": "iris_stream_barrier"}  # by their last call
WIDTH, LEFT, RIGHT, LINE = 860, 130, 840, 20
Range = tuple[int, bool, str, float, float]  # rank, whether of the stream, name, begin, end


def ranges_of(events: list[dict[str, Any]]) -> list[Range]:
    tracks = {(e["pid"], e["tid"]): e["args"]["name"] for e in events if e["ph"] == "M"}
    ranges, began = [], {}
    for event in (event for event in events if event["name"] in COLOURS):
        rank, name, time = event["pid"] - 1, event["name"], event["ts"]
        if tracks[event["pid"], event["tid"]] == "host":
            continue
        if event["ph"] == "B":
            began[rank] = time
        elif event["ph"] == "E":
            ranges.append((rank, True, name, began[rank], time))
        else:
            ranges.append((rank, False, name, time, time + event["dur"]))
    return ranges


def last_round(ranges: list[Range], call: str) -> list[Range]:
    ends = {
        rank: [each[4] for each in ranges if each[:3] == (rank, True, call)][-2:]
        for rank in {each[0] for each in ranges}
    }
    return [each for each in ranges if ends[each[0]][0] < each[4] <= ends[each[0]][1]]


def draw(ranges: list[Range]) -> str:
    rounds = {title: last_round(ranges, call) for title, call in ROUNDS.items()}
    spans = {t: (min(e[3] for e in r), max(e[4] for e in r)) for t, r in rounds.items()}
    scale = (RIGHT - LEFT) / max(end - begin for begin, end in spans.values())
    parts, y = [], 16
    for title, drawn in rounds.items():
        first, last = spans[title]
        parts.append(text(20, y + 14, f"{title}: {last - first:.0f} µs", "strong"))
        rows = sorted({each[:2] for each in drawn})
        for row, (rank, is_stream) in enumerate(rows, 1):
            label = f"rank {rank}, {'stream' if is_stream else 'blocks'}"
            parts.append(text(28, y + row * LINE + 14, label, "faint"))
        parts += [
            f'<rect x="{LEFT + (begin - first) * scale:.1f}" width="{(end - begin) * scale:.1f}" '
            f'y="{y + (rows.index((rank, is_stream)) + 1) * LINE + 2}" height="16" '
            f'fill="{COLOURS[name]}"/>'
            for rank, is_stream, name, begin, end in sorted(
                drawn, key=lambda each: each[2] != "wait"
            )
        ]
        y += (len(rows) + 1) * LINE + 12
    x = 20
    for name, colour in COLOURS.items():
        parts.append(f'<rect x="{x}" y="{y + 3}" width="12" height="12" fill="{colour}"/>')
        parts.append(text(x + 17, y + 14, name))
        x += 44 + 7 * len(name)
    size = f'width="{WIDTH}" height="{y + 32}"'
    card = f'<style>{STYLE}</style><rect {size} rx="6" class="card"/>'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', card, *parts, "</svg>"])


if __name__ == "__main__":
    print(draw(ranges_of(json.loads(Path(sys.argv[1]).read_text()))))
