"""A Gaussian process that guesses the cost of points that have not been tried, and how sure it is.

Its kernel is Matérn 3/2, with a weight for each knob, so it learns which knobs matter.
"""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

_STEPS, _RATE = 30, 0.2
_NOISE, _SPREAD_OF_NOISE = 0.02, 1.5
_SPREAD_OF_WEIGHTS = 1.5
_TOTAL_WEIGHT = 4.0


def _distances(left: Floats, right: Floats) -> Floats:
    squares = (left * left).sum(1)[:, None] + (right * right).sum(1) - 2 * left @ right.T
    distances: Floats = np.sqrt(3 * np.maximum(squares, 0))
    return distances


def _kernel(left: Floats, right: Floats) -> Floats:
    distances = _distances(left, right)
    alike: Floats = (1 + distances) * np.exp(-distances)
    return alike


class Surrogate:
    def __init__(self, points: Floats, costs: Floats, knob_of_column: NDArray[np.intp]) -> None:
        """`costs` have a mean near 0, which is what is expected far from any point, and a spread near 1."""
        weights, self._noise = _fit(points, costs, knob_of_column)
        self._scale = np.sqrt(weights[knob_of_column])
        self._points = points * self._scale
        covariance = _kernel(self._points, self._points) + self._noise * np.eye(len(costs))
        self._whiten = np.linalg.inv(np.linalg.cholesky(covariance))
        self._whitened_costs = self._whiten @ costs
        self._best = float((costs - self._noise * (self._whiten.T @ self._whitened_costs)).min())

    def choose(self, candidates: Floats, pending: Floats, count: int) -> list[int]:
        """Those with the most expected improvement. A point that is under way, or chosen, is taken to be as guessed."""
        every = np.vstack([pending, candidates]) * self._scale
        explained = self._whiten @ _kernel(self._points, every)
        means = self._whitened_costs @ explained
        variances = 1 - (explained * explained).sum(0)
        chosen: list[int] = []
        best = self._best
        for turn in range(len(pending) + min(count, len(candidates))):
            gains = _expected_improvement(best - means, np.sqrt(np.maximum(variances, 1e-12)))
            gains[: len(pending)] = gains[chosen] = -1
            at = turn if turn < len(pending) else int(gains.argmax())
            chosen.append(at)
            shared = _kernel(every[at : at + 1], every)[0] - explained[:, at] @ explained
            row = shared / math.sqrt(max(shared[at], 0) + self._noise)
            explained, variances, best = np.vstack([explained, row]), variances - row * row, min(best, means[at])
        return [at - len(pending) for at in chosen[len(pending) :]]


def _expected_improvement(gain: Floats, spread: Floats) -> Floats:
    """A softplus stands in for the exact form, which needs the error function, and it keeps the order of long shots."""
    slope = 1.74
    improvement: Floats = spread * np.logaddexp(0, slope * gain / spread) / slope
    return improvement


def _fit(points: Floats, costs: Floats, knob_of_column: NDArray[np.intp]) -> tuple[Floats, float]:
    """The likeliest weights and noise under log-normal priors, by Adam's gradient steps on their logarithms."""
    knobs = int(knob_of_column.max()) + 1
    prior = np.log([*[_TOTAL_WEIGHT / math.sqrt(knobs)] * knobs, _NOISE])
    spreads = np.array([*[_SPREAD_OF_WEIGHTS] * knobs, _SPREAD_OF_NOISE])
    logs, momentum, energy = prior.copy(), np.zeros(knobs + 1), np.zeros(knobs + 1)
    for step in range(1, _STEPS + 1):
        noise, scaled = math.exp(logs[-1]), points * np.exp(logs[knob_of_column] / 2)
        distances = _distances(scaled, scaled)
        decay = np.exp(-distances)
        inverse = np.linalg.inv((1 + distances) * decay + noise * np.eye(len(costs)))
        solved = inverse @ costs
        surprise = (np.outer(solved, solved) - inverse) / 2
        pull = -1.5 * surprise * decay
        by_column = 2 * (pull.sum(1) @ (scaled * scaled) - (scaled * (pull @ scaled)).sum(0))
        slope = np.append(np.bincount(knob_of_column, by_column), noise * surprise.trace())
        slope -= (logs - prior) / spreads**2
        momentum, energy = 0.7 * momentum + 0.3 * slope, 0.9 * energy + 0.1 * slope * slope
        logs += _RATE * momentum / (1 - 0.7**step) / (np.sqrt(energy / (1 - 0.9**step)) + 1e-9)
    return np.exp(logs[:-1]), max(math.exp(logs[-1]), 1e-4)
