"""What rotations and poses have in common: composition, and small steps on a tangent space."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Self

from forgeline.lang.element.values.matrices import Matrix
from forgeline.lang.element.values.scalars import Real, Scalar, is_array
from forgeline.lang.element.values.scalars import epsilon as default_epsilon
from forgeline.lang.sites import fail, wrong_type


def counted(values: Iterable[Real], count: int, what: str) -> list[Scalar]:
    scalars = [Scalar(value) for value in values]
    if len(scalars) != count:
        fail(f"{what} takes {count} scalars, not {len(scalars)}")
    return scalars


class LieGroup:
    """A step is taken on the right: `a.retract(v)` is `a * from_tangent(v)`."""

    _STORAGE: ClassVar[int]
    _TANGENT: ClassVar[int]
    _SPACE: ClassVar[int]  # The length of the vectors that it acts on.
    __array_ufunc__ = None

    @classmethod
    def storage_dim(cls) -> int:
        return cls._STORAGE

    @classmethod
    def tangent_dim(cls) -> int:
        return cls._TANGENT

    @classmethod
    def identity(cls) -> Self:
        return cls()

    @classmethod
    def from_storage(cls, vec: Sequence[Real]) -> Self:
        raise NotImplementedError

    def to_storage(self) -> list[Scalar]:
        raise NotImplementedError

    @classmethod
    def from_tangent(cls, v: Iterable[Real], epsilon: Real = default_epsilon) -> Self:
        raise NotImplementedError

    def to_tangent(self, epsilon: Real = default_epsilon) -> list[Scalar]:
        raise NotImplementedError

    def storage_D_tangent(self, epsilon: Real = default_epsilon) -> Matrix:
        """How the storage moves with a step, at a step of zero."""
        raise NotImplementedError

    def tangent_D_storage(self, epsilon: Real = default_epsilon) -> Matrix:
        raise NotImplementedError

    def compose(self, other: Self) -> Self:
        raise NotImplementedError

    def inverse(self) -> Self:
        raise NotImplementedError

    def _apply(self, vector: Matrix) -> Matrix:
        raise NotImplementedError

    def between(self, b: Self) -> Self:
        return self.inverse().compose(b)

    def retract(self, vec: Iterable[Real], epsilon: Real = default_epsilon) -> Self:
        return self.compose(self.from_tangent(vec, epsilon))

    def local_coordinates(self, b: Self, epsilon: Real = default_epsilon) -> list[Scalar]:
        return self.between(b).to_tangent(epsilon)

    def interpolate(self, b: Self, alpha: Real, epsilon: Real = default_epsilon) -> Self:
        return self.retract([alpha * x for x in self.local_coordinates(b, epsilon)], epsilon)

    def jacobian(self, X: object) -> Matrix:
        from forgeline.lang.element.values.manifolds import jacobian

        return jacobian(self, X)

    def __mul__(self, right: Any) -> Any:
        right = Matrix(right) if is_array(right) else right
        if isinstance(right, Matrix) and right.shape == (self._SPACE, 1):
            return self._apply(right)
        if isinstance(right, LieGroup) and (right._STORAGE, right._SPACE) == (self._STORAGE, self._SPACE):
            return self.compose(right)
        wrong_type(f"what a {type(self).__name__} multiplies", f"another, or a V{self._SPACE}", right)

    def __repr__(self) -> str:
        return f"{type(self).__name__}.from_storage({self.to_storage()})"
