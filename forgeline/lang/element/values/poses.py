"""A rotation and a position. Storage and tangents hold the rotation first, and a step moves the two independently."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import ClassVar, Generic, Self, TypeVar

from forgeline.lang.element.values.groups import LieGroup, counted
from forgeline.lang.element.values.matrices import Matrix, matrix_type
from forgeline.lang.element.values.rotations import Rot2, Rot3
from forgeline.lang.element.values.scalars import Real, Scalar
from forgeline.lang.element.values.scalars import epsilon as default_epsilon
from forgeline.lang.sites import wrong_type

_R = TypeVar("_R", Rot2, Rot3)


class Pose(LieGroup, Generic[_R]):
    _ROTATION: ClassVar[type[LieGroup]]

    def __init__(self, R: _R | None = None, t: Iterable[Real] | None = None) -> None:
        if not (R is None or isinstance(R, self._ROTATION)):
            wrong_type(f"the rotation of a {type(self).__name__}", f"a {self._ROTATION.__name__}", R)
        self.R: _R = R or self._ROTATION()  # type: ignore[assignment]
        self.t = matrix_type(self._SPACE, 1)(*(() if t is None else (t,)))

    def rotation(self) -> _R:
        return self.R

    def position(self) -> Matrix:
        return self.t

    @classmethod
    def from_storage(cls, vec: Sequence[Real]) -> Self:
        scalars = counted(vec, cls._STORAGE, f"{cls.__name__}.from_storage")
        return cls(cls._ROTATION.from_storage(scalars[: -cls._SPACE]), scalars[-cls._SPACE :])  # type: ignore[arg-type]

    def to_storage(self) -> list[Scalar]:
        return [*self.R.to_storage(), *self.t]

    @classmethod
    def from_tangent(cls, v: Iterable[Real], epsilon: Real = default_epsilon) -> Self:
        step = counted(v, cls._TANGENT, f"{cls.__name__}.from_tangent")
        return cls(cls._ROTATION.from_tangent(step[: -cls._SPACE], epsilon), step[-cls._SPACE :])  # type: ignore[arg-type]

    def to_tangent(self, epsilon: Real = default_epsilon) -> list[Scalar]:
        return [*self.R.to_tangent(epsilon), *self.t]

    def retract(self, vec: Iterable[Real], epsilon: Real = default_epsilon) -> Self:
        step = self.from_tangent(vec, epsilon)
        return type(self)(self.R.compose(step.R), self.t + step.t)

    def local_coordinates(self, b: Self, epsilon: Real = default_epsilon) -> list[Scalar]:
        rotation: LieGroup = self.R
        return [*rotation.local_coordinates(b.R, epsilon), *(b.t - self.t)]

    def _beside_identity(self, block: Matrix) -> Matrix:
        result = Matrix(block.rows + self._SPACE, block.cols + self._SPACE)
        result[: block.rows, : block.cols], result[block.rows :, block.cols :] = block, Matrix.eye(self._SPACE)
        return result

    def storage_D_tangent(self, epsilon: Real = default_epsilon) -> Matrix:
        return self._beside_identity(self.R.storage_D_tangent())

    def tangent_D_storage(self, epsilon: Real = default_epsilon) -> Matrix:
        return self._beside_identity(self.R.tangent_D_storage())

    def compose(self, other: Self) -> Self:
        return type(self)(self.R.compose(other.R), self._apply(other.t))

    def inverse(self) -> Self:
        return type(self)(self.R.inverse(), -(self.R.inverse() * self.t))

    def between(self, b: Self) -> Self:
        return type(self)(self.R.between(b.R), self.R.inverse() * (b.t - self.t))

    def _apply(self, vector: Matrix) -> Matrix:
        return self.R.to_rotation_matrix() @ vector + self.t

    def to_homogenous_matrix(self) -> Matrix:
        result = Matrix.eye(self._SPACE + 1)
        result[: self._SPACE, :] = self.R.to_rotation_matrix().row_join(self.t)
        return result


class Pose2(Pose[Rot2]):
    _ROTATION, _STORAGE, _TANGENT, _SPACE = Rot2, 4, 3, 2


class Pose3(Pose[Rot3]):
    _ROTATION, _STORAGE, _TANGENT, _SPACE = Rot3, 7, 6, 3
