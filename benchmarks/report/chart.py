"""The chart of all figures, in SVG: a line for each group, with a dot for each workload on a scale of ratios."""

import math
from collections.abc import Iterator, Sequence
from html import escape

from benchmarks.report.groups import Group, falls_short

_LEFT, _WIDTH, _TOP, _LINE = 370, 900, 46, 20
_TICKS = (0.25, 0.5, 1, 2, 4, 8, 16, 32)
_AHEAD, _BEHIND, _GRID = "#1f6fb2", "#d1491c", "#d8d8d8"


def chart(groups: Sequence[Group]) -> str:
    bottom = _TOP + _LINE * len(groups)
    legend = (
        "Speed beside the peer. A dot is a workload, and a bar their geometric mean; the ends hold all beyond them."
    )
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {bottom + 6}" font-family="sans-serif" '
        'font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="8" y="16">{legend}</text>',
    ]
    for tick in _TICKS:
        parts.append(f'<path d="M{_x(tick)} {_TOP - 4}V{bottom}" stroke="{"black" if tick == 1 else _GRID}"/>')
        parts.append(f'<text x="{_x(tick)}" y="{_TOP - 8}" text-anchor="middle">{tick:g}×</text>')
    for at, group in enumerate(groups):
        parts += _line(group, _TOP + _LINE * at + _LINE // 2)
    return "\n".join([*parts, "</svg>\n"])


def _x(speed: float) -> float:
    low, high = _TICKS[0], _TICKS[-1]
    return round(_LEFT + (_WIDTH - _LEFT - 20) * math.log(min(max(speed, low), high) / low, high / low), 1)


def _line(group: Group, y: int) -> Iterator[str]:
    yield f'<text x="{_LEFT - 14}" y="{y + 4}" text-anchor="end">{escape(group.name)}</text>'
    for figure in group.figures:
        colour = _BEHIND if falls_short(figure.speed, 1) else _AHEAD
        title = escape(f"{figure.workload}: {figure.speed:.2f}× {figure.peer}")
        dot = f'cx="{_x(figure.speed)}" cy="{y}" r="4" fill="{colour}" opacity="0.6"'
        yield f"<circle {dot}><title>{title}</title></circle>"
    yield f'<path d="M{_x(group.mean)} {y - 7}v14" stroke="black" stroke-width="2"/>'
