"""The report's plots, as SVG. Times are on a logarithmic axis."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from html import escape

from forgeline.contract.knobs import Knob
from forgeline.tune.progress import changes, duration, shown
from forgeline.tune.trials import Trial

_LEFT, _RIGHT, _TOP, _BOTTOM = 62, 14, 12, 52
_TICKS = 4
_MOST_LABELS = 8
_TALLEST = 8  # Times the best. Slower trials are drawn at the top, so that they do not squash the rest.


class _Plot:
    def __init__(self, width: int, height: int, trials: Sequence[Trial], name: str) -> None:
        self._width, self._height, self._name, self._default = width, height, name, trials[0]
        times = [trial.seconds for trial in trials if trial.seconds]
        self._low = min(times) / 1.03
        self._high = max(min(max(times), _TALLEST * self._low), trials[0].seconds or 0) * 1.03
        self._parts: list[str] = []
        for tick in range(_TICKS + 1):
            seconds = self._low * (self._high / self._low) ** (tick / _TICKS)
            self.line([(0, seconds), (1, seconds)], "grid")
            self._text(_LEFT - 6, self._y(seconds) + 4, duration(seconds), "end")

    def _x(self, across: float) -> float:
        return _LEFT + across * (self._width - _LEFT - _RIGHT)

    def _y(self, seconds: float) -> float:
        up = min(math.log(seconds / self._low) / math.log(self._high / self._low), 1)
        return _TOP + (1 - up) * (self._height - _TOP - _BOTTOM)

    def _text(self, x: float, y: float, text: str, anchor: str = "middle") -> None:
        self._parts.append(f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>')

    def line(self, points: Iterable[tuple[float, float]], style: str) -> None:
        places = " ".join(f"{self._x(across):.1f},{self._y(seconds):.1f}" for across, seconds in points)
        self._parts.append(f'<polyline class="{style}" points="{places}"/>')

    def dot(self, across: float, trial: Trial) -> None:
        """A dropped trial is drawn below the axis."""
        y = self._y(trial.seconds) if trial.seconds else self._height - _BOTTOM + 9
        fate = duration(trial.seconds) if trial.seconds else trial.outcome if trial.note else "dropped"
        style = "dot" if trial.seconds else "wrong" if trial.outcome == "wrong" else "dropped"
        tip = escape(f"{fate}: {changes(trial.values, self._default.values)}")
        self._parts.append(
            f'<circle class="{style}" cx="{self._x(across):.1f}" cy="{y:.1f}" r="3"><title>{tip}</title></circle>'
        )

    def svg(self, labels: Sequence[tuple[float, str]], axis: str) -> str:
        for across, label in labels[:: math.ceil(len(labels) / _MOST_LABELS)]:
            self._text(self._x(across), self._height - _BOTTOM + 28, label)
        self._text(self._x(0.5), self._height - 6, axis)
        frame = f'viewBox="0 0 {self._width} {self._height}" role="img" aria-label="{escape(self._name)}"'
        return f"<svg {frame}>{''.join(self._parts)}</svg>"


def history(trials: Sequence[Trial]) -> str:
    """Each trial's time, and the best so far."""
    plot = _Plot(900, 300, trials, "The best time against trials")
    places = [(at + 0.5) / len(trials) for at in range(len(trials))]
    plot.line([(0, trials[0].seconds or 0), (1, trials[0].seconds or 0)], "default")
    steps, best = [], trials[0].seconds or 0.0
    for across, trial in zip(places, trials, strict=True):
        plot.dot(across, trial)
        steps += [(across, best), (across, best := min(best, trial.seconds or best))]
    plot.line([*steps, (1, best)], "best")
    return plot.svg([(across, str(at)) for at, across in enumerate(places, 1)], "trial")


def effect(knob: Knob, trials: Sequence[Trial]) -> str:
    """The trials by their value of one knob, and the best at each value."""
    plot = _Plot(440, 240, trials, f"The effect of {knob.key}")
    groups = by_value(knob, trials)
    places = [(at + 0.5) / len(groups) for at in range(len(groups))]
    bests = []
    for across, group in zip(places, groups.values(), strict=True):
        for at, trial in enumerate(group):
            plot.dot(across + ((at + 0.5) / len(group) - 0.5) * 0.4 / len(groups), trial)
        if times := [trial.seconds for trial in group if trial.seconds]:
            bests.append((across, min(times)))
    half = 0.3 / len(groups)
    for points in [bests] if knob.is_ordered else ([(x - half, y), (x + half, y)] for x, y in bests):
        plot.line(points, "best")
    return plot.svg(list(zip(places, groups, strict=True)), knob.key)


def by_value(knob: Knob, trials: Sequence[Trial]) -> dict[str, list[Trial]]:
    groups: dict[str, list[Trial]] = {shown(choice): [] for choice in knob.choices}
    for trial in trials:
        if knob.key in trial.values:
            groups.setdefault(shown(trial.values[knob.key]), []).append(trial)
    return {value: group for value, group in groups.items() if group}
