"""The table of all figures, in Markdown, and its place in the page."""

from collections.abc import Iterator, Sequence

from benchmarks import tables
from benchmarks.report.groups import Group, falls_short

_HEADER = "| Workload | Forgeline | Peer | Speed | Aim | Of the limit | Hardware |\n|---|--:|---|--:|--:|--:|---|\n"


def with_table(page: str, groups: Sequence[Group]) -> str:
    """The table ends the page."""
    rows = (f"| {' | '.join(row)} |\n" for group in groups for row in _rows(group))
    return page.partition(_HEADER)[0] + _HEADER + "".join(rows)


def _verdict(speed: float, aim: float) -> list[str]:
    shown = tables.ratio(speed) if speed < 100 else f"{speed:.0f}×"
    wanted = f"{aim:.3g}×" + ", **missed**" * falls_short(speed, aim) if aim else ""
    return [f"**{shown}**" if falls_short(speed, 1) else shown, wanted]


def _rows(group: Group) -> Iterator[list[str]]:
    hardware = {figure.hardware for figure in group.figures}
    shared = hardware.pop() if len(hardware) == 1 else ""
    yield [f"**{group.name}**", "", "", *_verdict(group.mean, group.aim), "", shared]
    for figure in group.figures:
        limit = f"{figure.limit_seconds / figure.seconds:.0%} {figure.limit}" if figure.limit else ""
        verdict = _verdict(figure.speed, figure.aim.each)
        yield [
            figure.workload,
            tables.duration(figure.seconds),
            figure.peer,
            *verdict,
            limit,
            "" if shared else figure.hardware,
        ]
