"""Draws the README's table of step times: python benches/plot_speed.py <README.md >docs/speed.svg"""

import re
import sys

ROW = re.compile(r"^\| ([\w-]+) \| [\d.]+M \| ([\d.]+) ms \| ([\d.]+) ms \|", re.MULTILINE)
WIDTH, LEFT, TOP, PITCH, BAR, LONGEST = 640, 100, 40, 40, 14, 440
OURS, PEERS = "#1f6feb", "#9aa4af"


def text(x: float, y: float, content: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" dy="0.35em" text-anchor="{anchor}">{content}</text>'


def bar(y: int, length: float, colour: str, label: str) -> str:
    shape = f'<rect x="{LEFT}" y="{y}" width="{length:.0f}" height="{BAR}" fill="{colour}"/>'
    return shape + text(LEFT + length + 6, y + BAR / 2, label)


def plot(rows: list[tuple[str, str, str]]) -> str:
    speeds = {preset: float(peers) / float(ours) for preset, ours, peers in rows}
    unit = LONGEST / max(1, *speeds.values())
    height = TOP + PITCH * len(speeds)
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" font-family="sans-serif" '
        'font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(LEFT, TOP / 2, '<tspan font-weight="bold">Training steps a second on an H100, with PyTorch as 1</tspan>'),
    ]
    for index, (preset, speed) in enumerate(speeds.items()):
        y = TOP + PITCH * index
        lines += [
            text(LEFT - 8, y + BAR, preset, "end"),
            bar(y, unit * speed, OURS, f"rondo, {speed:.2f}×"),
            bar(y + BAR + 1, unit, PEERS, "PyTorch"),
        ]
    return "\n".join([*lines, "</svg>"])


if __name__ == "__main__":
    table = ROW.findall(sys.stdin.read())
    if not table:
        sys.exit("the input has no table of step times")
    print(plot(table))
