"""The figures in the order that they are shown, and how each stands to its aim."""

import statistics
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from benchmarks.figures import Figure

_SUBJECTS = (
    *("Pipelines", "Tuned", "Automatic", "Tile", "Element", "Solvers", "Functions", "Streams", "numba"),
    *("Calls", "Parallel", "Compiling", "Builds", ""),
)


class Group(NamedTuple):
    name: str
    figures: Sequence[Figure]

    @property
    def mean(self) -> float:
        return statistics.geometric_mean(figure.speed for figure in self.figures)

    @property
    def aim(self) -> float:
        """For the mean."""
        return self.figures[0].aim.mean


def falls_short(speed: float, aim: float) -> bool:
    """As it is printed, so that no row contradicts itself."""
    return round(speed, 2) < round(aim, 2)


def grouped(figures: Iterable[Figure]) -> list[Group]:
    by_name: dict[str, list[Figure]] = {}
    for figure in figures:
        by_name.setdefault(figure.group, []).append(figure)

    def place(name: str) -> tuple[int, str]:
        return next(at for at, subject in enumerate(_SUBJECTS) if name.startswith(subject)), name

    return [Group(name, by_name[name]) for name in sorted(by_name, key=place)]


def merged(old: Iterable[Figure], new: Sequence[Figure]) -> list[Figure]:
    """A group is replaced whole, so that its mean is of one run."""
    measured = {figure.group for figure in new}
    kept = (figure for figure in old if figure.group not in measured)
    return [figure for group in grouped([*kept, *new]) for figure in group.figures]
