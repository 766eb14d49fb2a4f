"""A Gaussian process that guesses the cost of points that have not been tried, and how sure it is.

The cost is taken to be a sum of one smooth curve for each knob, which few trials can teach, and of a Matérn term for
how the knobs act together. Each knob has a weight in both, so the model learns which knobs matter.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Points = NDArray[np.intp]  # A row for each point, of positions among each knob's choices.

_STEPS, _RATE = 25, 0.25
_CURVE_WIDTH = 0.5  # Of the distance between a knob's furthest choices.
_FEW_CHOICES, _ROUGHNESS = 12, 0.1
# The medians of the priors, and the spreads of their logarithms.
_OWN, _OWN_SPREAD = 2.0, 0.7
_JOINT, _JOINT_SPREAD = 0.5, 1.0
_STEEPNESS, _STEEPNESS_SPREAD = 4.0, 0.7
_NOISE, _NOISE_SPREAD = 0.02, 1.5


class _Embedded(NamedTuple):
    places: Floats  # The joint term depends on the distance between these.
    curves: Floats  # The knobs' own terms are the product of these.


def _distances(left: Floats, right: Floats) -> Floats:
    squares = (left * left).sum(1)[:, None] + (right * right).sum(1) - 2 * left @ right.T
    distances: Floats = np.sqrt(3 * np.maximum(squares, 0))
    return distances


def _curves(places: Floats) -> Floats:
    """Rows whose products are a Gaussian kernel of these places, in as few columns as that takes."""
    kernel = np.exp(-(_distances(places, places) ** 2) / (6 * _CURVE_WIDTH**2))
    if len(places) <= _FEW_CHOICES:  # Neighbours among a few choices, such as powers of two, can differ sharply.
        kernel += _ROUGHNESS * np.eye(len(places))
    strengths, shapes = np.linalg.eigh(kernel)
    kept = strengths > 1e-3 * strengths.max()
    curves: Floats = shapes[:, kept] * np.sqrt(strengths[kept])
    return curves


class Space:
    def __init__(self, places: Sequence[Floats]) -> None:
        """For each knob, a row for each choice, such that the furthest two are about 1 apart."""
        self.count = len(places)
        self._tables = places, [_curves(each) for each in places]
        self.owners = [np.repeat(np.arange(self.count), [each.shape[1] for each in kind]) for kind in self._tables]

    def embed(self, points: Points, logs: Floats) -> _Embedded:
        parts = (np.hstack([table[points[:, at]] for at, table in enumerate(kind)]) for kind in self._tables)
        weights = np.exp(logs[:-2].reshape(2, -1) / 2)
        return _Embedded(*(part * weight[own] for part, weight, own in zip(parts, weights, self.owners, strict=True)))


class Surrogate:
    def __init__(self, space: Space, points: Points, costs: Floats) -> None:
        """`costs` have a spread near 1, and 0 is what is expected far from any point."""
        self._space, self._logs = space, _fit(space, points, costs)
        self._joint, self._noise = map(float, np.exp(self._logs[-2:]))
        self._known = space.embed(points, self._logs)
        covariance = self._kernel(self._known, self._known) + self._noise * np.eye(len(costs))
        self._whiten = np.linalg.inv(np.linalg.cholesky(covariance))
        self._whitened_costs = self._whiten @ costs
        self._best = float((costs - self._noise * (self._whiten.T @ self._whitened_costs)).min())

    def _kernel(self, left: _Embedded, right: _Embedded) -> Floats:
        distances = _distances(left.places, right.places)
        alike: Floats = self._joint * (1 + distances) * np.exp(-distances) + left.curves @ right.curves.T
        return alike

    def choose(self, candidates: Points, pending: Points, count: int) -> list[int]:
        """Those with the most expected improvement. A point that is under way, or chosen, is taken to be as guessed."""
        every = self._space.embed(np.vstack([pending, candidates]), self._logs)
        explained = self._whiten @ self._kernel(self._known, every)
        means = self._whitened_costs @ explained
        variances = self._joint + (every.curves**2).sum(1) - (explained**2).sum(0)
        chosen: list[int] = []
        best = self._best
        for turn in range(len(pending) + min(count, len(candidates))):
            gains = _expected_improvement(best - means, np.sqrt(np.maximum(variances, 1e-12)))
            gains[chosen] = -1
            at = turn if turn < len(pending) else int(gains.argmax())
            chosen.append(at)
            one = _Embedded(every.places[at : at + 1], every.curves[at : at + 1])
            shared = self._kernel(one, every)[0] - explained[:, at] @ explained
            row = shared / math.sqrt(max(shared[at], 0) + self._noise)
            explained, variances, best = np.vstack([explained, row]), variances - row * row, min(best, means[at])
        return [at - len(pending) for at in chosen[len(pending) :]]


def _expected_improvement(gain: Floats, spread: Floats) -> Floats:
    score = gain / spread
    chance = np.array([math.erfc(each) for each in (score / -math.sqrt(2)).tolist()]) / 2
    improvement: Floats = gain * chance + spread * np.exp(-score * score / 2) / math.sqrt(2 * math.pi)
    return improvement


def _fit(space: Space, points: Points, costs: Floats) -> Floats:
    """The logarithms of the likeliest weights, by Adam's gradient steps: two for each knob, the joint term's, noise."""
    counts = [space.count, space.count, 1, 1]
    prior = np.repeat(np.log([_STEEPNESS / math.sqrt(space.count), _OWN / space.count, _JOINT, _NOISE]), counts)
    spreads = np.repeat([_STEEPNESS_SPREAD, _OWN_SPREAD, _JOINT_SPREAD, _NOISE_SPREAD], counts)
    logs, momentum, energy = prior.copy(), np.zeros(len(prior)), np.zeros(len(prior))
    for step in range(1, _STEPS + 1):
        (places, curves), (joint, noise) = space.embed(points, logs), np.exp(logs[-2:])
        distances = _distances(places, places)
        decay = joint * np.exp(-distances)
        inverse = np.linalg.inv((1 + distances) * decay + curves @ curves.T + noise * np.eye(len(costs)))
        solved = inverse @ costs
        surprise = (np.outer(solved, solved) - inverse) / 2  # The slope of the likelihood in each covariance.
        pull = -1.5 * surprise * decay
        by_place = 2 * (pull.sum(1) @ places**2 - (places * (pull @ places)).sum(0))
        by_curve = (curves * (surprise @ curves)).sum(0)
        shared = [(surprise * (1 + distances) * decay).sum(), noise * surprise.trace()]
        slope = np.concatenate([np.bincount(space.owners[0], by_place), np.bincount(space.owners[1], by_curve), shared])
        slope -= (logs - prior) / spreads**2
        momentum, energy = 0.7 * momentum + 0.3 * slope, 0.9 * energy + 0.1 * slope * slope
        logs += _RATE * momentum / (1 - 0.7**step) / (np.sqrt(energy / (1 - 0.9**step)) + 1e-9)
    return logs
