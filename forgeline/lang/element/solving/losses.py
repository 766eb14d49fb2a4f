"""Robust losses. A factor with the residual r costs loss(|r|²) / 2, and counts as `loss'` times itself in a step."""

from __future__ import annotations

import math
import numbers

from forgeline.lang.element.values import maths
from forgeline.lang.element.values.scalars import Scalar
from forgeline.lang.sites import fail


class Loss:
    """Residuals much shorter than `scale` count as they would with no loss."""

    def __init__(self, scale: float = 1.0) -> None:
        if not (isinstance(scale, numbers.Real) and 0 < float(scale) < math.inf):
            fail(f"the scale of {type(self).__name__} must be a positive number, not {scale!r}")
        self.scale: float = float(scale)

    def __call__(self, squared_norm: Scalar) -> Scalar:
        return self._at_unit_scale(Scalar(squared_norm) / self.scale**2) * self.scale**2

    def _at_unit_scale(self, s: Scalar) -> Scalar:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.scale})"


class Huber(Loss):
    """Square up to the scale, and linear beyond."""

    def _at_unit_scale(self, s: Scalar) -> Scalar:
        return Scalar(maths.where(s <= 1, s, 2 * maths.sqrt(s) - 1))


class SoftL1(Loss):
    """2 (sqrt(1 + s) - 1): Huber's, without the corner."""

    def _at_unit_scale(self, s: Scalar) -> Scalar:
        return 2 * s / (maths.sqrt(1 + s) + 1)  # The same, but nothing cancels for a small s.


class Cauchy(Loss):
    """log(1 + s)."""

    def _at_unit_scale(self, s: Scalar) -> Scalar:
        series = s * (1 - s * (1 / 2 - s * (1 / 3 - s * (1 / 4 - s / 5))))  # 1 + s would round a small s away.
        return Scalar(maths.where(s < 2**-9, series, maths.log(1 + s)))


class Tukey(Loss):
    """The biweight: a residual longer than the scale has no influence at all."""

    def _at_unit_scale(self, s: Scalar) -> Scalar:
        return Scalar(maths.where(s > 1, 1 / 3, s * (1 - s + s * s / 3)))
