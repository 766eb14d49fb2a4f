"""Which values to try next: the front end's own guesses, and then what a model of the trials so far favours.

The model is asked about small changes to the best trials, and a few leaps. So the search starts near
the default, which someone chose with care, and moves as far as the measurements lead it.
"""

from __future__ import annotations

import itertools
import math
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from forgeline.contract.knobs import Knob
from forgeline.tune.surrogate import Floats, Points, Space, Surrogate

Values = Mapping[str, Any]  # By `Knob.key`.

_CANDIDATES = 1500
_SHARE_OF_LEAPS, _LEAP = 0.1, 7  # This share of the candidates change this many knobs at once.
_MOST_REMEMBERED = 200
_PARENTS = 5
_NEAR = 1.5  # Times within this logarithm of the best are told apart finely, and slower ones ever more coarsely.
_PESSIMISM = 0.2  # An untried point is expected to be this many spreads worse than the mean of those tried.


class Search:
    def __init__(self, seed: int = 0) -> None:
        self.knobs: dict[str, Knob] = {}
        self._random = np.random.default_rng(seed)
        self._space: Space | None = None
        self._starts: deque[Values] = deque()
        self._asked: list[Values] = []
        self._pending: list[Values] = []
        self._trials: list[tuple[Values, float | None]] = []

    def add_knobs(self, knobs: Iterable[Knob]) -> list[Knob]:
        """A trial may bring knobs or choices that others lacked. Returns the knobs that did."""
        changed = []
        for knob in knobs:
            known = self.knobs.get(knob.key)
            choices = {repr(choice): choice for choice in (*(known.choices if known else ()), *knob.choices)}
            if len(choices) > (len(known.choices) if known else 1):
                is_ordered = knob.is_ordered and (not known or known.is_ordered)
                listed = sorted(choices.values()) if is_ordered else list(choices.values())
                self.knobs[knob.key] = (known or knob)._replace(choices=listed, is_ordered=is_ordered)
                self._space = None
                changed.append(knob)
        return changed

    def start_from(self, starts: Iterable[Values]) -> None:
        self._starts.extend(starts)

    def tell(self, asked: Values, actual: Values, seconds: float | None) -> None:
        """`actual` is what the knobs came to. A trial that failed has no time."""
        self.withdraw(asked)
        self._asked.append(asked)
        self._trials.append(({**asked, **actual}, seconds))

    def withdraw(self, asked: Values) -> None:
        if asked in self._pending:
            self._pending.remove(asked)

    def propose(self, count: int) -> list[Values]:
        """Fewer, once few are left to try."""
        proposed: list[Values] = []
        while self._starts and len(proposed) < count:
            if (start := self._starts.popleft()) not in (*self._asked, *self._pending, *proposed):
                proposed.append(start)
        self._pending += proposed
        if len(proposed) < count and self.knobs and self._trials:
            modelled = self._modelled(count - len(proposed))
            self._pending += modelled
            proposed += modelled
        return proposed

    def _modelled(self, count: int) -> list[Values]:
        knobs = list(self.knobs.values())
        tried, pending = self._points([values for values, _ in self._trials]), self._points(self._pending)
        costs = _costs([seconds for _, seconds in self._trials])
        ranked = np.argsort(costs, kind="stable")
        seen = {row.tobytes() for row in (*tried, *pending, *self._points(self._asked))}
        fresh = {row.tobytes(): row for row in self._candidates(tried[ranked[:_PARENTS]]) if row.tobytes() not in seen}
        if not fresh:
            return []
        candidates = np.array(list(fresh.values()))
        kept = np.union1d(ranked[: _MOST_REMEMBERED // 2], np.arange(len(costs))[-_MOST_REMEMBERED // 2 :])
        self._space = self._space or Space([_places(knob) for knob in knobs])
        chosen = candidates[Surrogate(self._space, tried[kept], costs[kept]).choose(candidates, pending, count)]
        return [{knob.key: knob.choices[at] for knob, at in zip(knobs, row, strict=True)} for row in chosen]

    def _points(self, many: Sequence[Values]) -> Points:
        points = np.zeros((len(many), len(self.knobs)), np.intp)
        for column, (key, knob) in enumerate(self.knobs.items()):
            positions = {repr(choice): at for at, choice in enumerate(knob.choices)}
            usual = positions.get(repr(knob.value), 0)
            points[:, column] = [positions.get(repr(values.get(key)), usual) for values in many]
        return points

    def _candidates(self, parents: Points) -> Points:
        knobs, random = self.knobs.values(), self._random
        sizes = np.array([len(knob.choices) for knob in knobs])
        if math.prod(map(int, sizes)) <= _CANDIDATES:
            return random.permutation(np.array(list(itertools.product(*map(range, sizes))), np.intp))
        shape = (_CANDIDATES, len(sizes))
        points = parents[np.minimum(random.geometric(0.5, _CANDIDATES), len(parents)) - 1]
        changes = random.geometric(0.45, _CANDIDATES)
        changes[random.random(_CANDIDATES) < _SHARE_OF_LEAPS] = _LEAP
        is_changed = random.random(shape).argsort(1) < changes[:, None]
        steps = np.ceil(np.abs(random.normal(0, 0.15, shape)) * sizes) * random.choice([-1, 1], shape)
        is_step = np.array([knob.is_ordered for knob in knobs]) & (random.random(shape) < 0.7)
        moved = np.where(is_step, np.clip(points + steps, 0, sizes - 1), random.integers(sizes, size=shape))
        return np.where(is_changed, moved, points).astype(np.intp)


def _costs(times: Sequence[float | None]) -> Floats:
    """A failure counts as somewhat slower than most, so that its neighbourhood is avoided but not ruled out."""
    logs = np.log([seconds or math.nan for seconds in times])
    has_failed = np.isnan(logs)
    if has_failed.all():
        return np.ones(len(times))
    costs: Floats = np.log(logs - np.nanmin(logs) + _NEAR)
    costs[has_failed] = max(np.nanquantile(costs, 0.8), math.log(0.4 + _NEAR))
    return (costs - float(costs.mean())) / max(float(costs.std()), 0.1) - _PESSIMISM


def _places(knob: Knob) -> Floats:
    """A row for each choice, such that the furthest two are about 1 apart."""
    count = len(knob.choices)
    if knob.is_ordered:
        ranks: Floats = np.linspace(0, 1, count)
        if knob.choices[0] > 0:  # A size matters by its ratio to others.
            logs = np.log(np.array(knob.choices, float))
            ranks = (ranks + (logs - logs[0]) / (logs[-1] - logs[0] or 1)) / 2
        return ranks.reshape(-1, 1)
    if all(isinstance(choice, list) and len(choice) == len(knob.choices[0]) for choice in knob.choices):
        places = np.argsort(knob.choices, axis=1).astype(float)
        scaled: Floats = places / max(float(np.linalg.norm(places - places[0], axis=1).max()), 1)
        return scaled
    return np.eye(count) / math.sqrt(2)
