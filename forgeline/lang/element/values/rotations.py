"""Rotations: in the plane as a unit complex number (re, im), and in space as a unit quaternion (x, y, z, w)."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Self

from forgeline.lang.element.values import maths
from forgeline.lang.element.values.groups import LieGroup, counted
from forgeline.lang.element.values.hypercomplex import Complex, Quaternion
from forgeline.lang.element.values.matrices import V2, V3, V4, Matrix
from forgeline.lang.element.values.scalars import Real, Scalar
from forgeline.lang.element.values.scalars import epsilon as default_epsilon
from forgeline.lang.sites import wrong_type


class Rot2(LieGroup):
    _STORAGE, _TANGENT, _SPACE = 2, 1, 2

    def __init__(self, z: Complex | None = None) -> None:
        if not isinstance(z, Complex | None):
            wrong_type("the argument of Rot2", "a Complex (see from_angle and from_storage)", z)
        self.z = z or Complex(1, 0)

    @classmethod
    def from_storage(cls, vec: Sequence[Real]) -> Self:
        return cls(Complex(*counted(vec, 2, "Rot2.from_storage")))

    def to_storage(self) -> list[Scalar]:
        return self.z.to_storage()

    @classmethod
    def from_angle(cls, theta: Real) -> Self:
        return cls(Complex(maths.cos(theta), maths.sin(theta)))

    def to_angle(self, epsilon: Real = default_epsilon) -> Scalar:
        return maths.atan2(self.z.imag, self.z.real)  # A unit number is never near the origin: no epsilon is needed.

    @classmethod
    def from_tangent(cls, v: Iterable[Real], epsilon: Real = default_epsilon) -> Self:
        return cls.from_angle(*counted(v, 1, "Rot2.from_tangent"))

    def to_tangent(self, epsilon: Real = default_epsilon) -> list[Scalar]:
        return [self.to_angle()]

    @classmethod
    def hat(cls, vec: Iterable[Real]) -> Matrix:
        (angle,) = counted(vec, 1, "Rot2.hat")
        return Matrix([[0, -angle], [angle, 0]])

    def storage_D_tangent(self, epsilon: Real = default_epsilon) -> Matrix:
        return V2(-self.z.imag, self.z.real)

    def tangent_D_storage(self, epsilon: Real = default_epsilon) -> Matrix:
        return self.storage_D_tangent().transpose()

    def compose(self, other: Rot2) -> Self:
        return type(self)(self.z * other.z)

    def inverse(self) -> Self:
        return type(self)(self.z.conj())

    def to_rotation_matrix(self) -> Matrix:
        return Matrix.eye(2) * self.z.real + self.hat([self.z.imag])  # type: ignore[no-any-return]

    @classmethod
    def from_rotation_matrix(cls, r: Matrix) -> Self:
        return cls(Complex(*V2(r.trace(), r[1, 0] - r[0, 1]).normalized(0)))

    def _apply(self, vector: Matrix) -> Matrix:
        return self.to_rotation_matrix() @ vector


class Rot3(LieGroup):
    _STORAGE, _TANGENT, _SPACE = 4, 3, 3

    def __init__(self, q: Quaternion | None = None) -> None:
        if not isinstance(q, Quaternion | None):
            wrong_type("the argument of Rot3", "a Quaternion (see from_tangent and from_storage)", q)
        self.q = q or Quaternion(V3(), 1)

    @classmethod
    def from_storage(cls, vec: Sequence[Real]) -> Self:
        *xyz, w = counted(vec, 4, "Rot3.from_storage")
        return cls(Quaternion(xyz, w))

    def to_storage(self) -> list[Scalar]:
        return self.q.to_storage()

    @classmethod
    def from_angle_axis(cls, angle: Real, axis: Iterable[Real]) -> Self:
        return cls(Quaternion(V3(axis) * maths.sin(angle / 2), maths.cos(angle / 2)))

    @classmethod
    def from_tangent(cls, v: Iterable[Real], epsilon: Real = default_epsilon) -> Self:
        vector = V3(v)
        angle = vector.norm(epsilon * epsilon)
        return cls(Quaternion(vector * (maths.sin(angle / 2) / angle), maths.cos(angle / 2)))

    def to_tangent(self, epsilon: Real = default_epsilon) -> list[Scalar]:
        # The angle comes from its sine and cosine together: the cosine alone loses half the digits near zero.
        sine = self.q.xyz.norm(epsilon * epsilon)
        return list(self.q.xyz * (2 * maths.sign_no_zero(self.q.w) * maths.atan2(sine, abs(self.q.w)) / sine))

    def to_tangent_norm(self, epsilon: Real = default_epsilon) -> Scalar:
        return 2 * maths.atan2(self.q.xyz.norm(epsilon * epsilon), abs(self.q.w))

    def angle_between(self, other: Self, epsilon: Real = default_epsilon) -> Scalar:
        return self.between(other).to_tangent_norm(epsilon)

    @classmethod
    def hat(cls, vec: Iterable[Real]) -> Matrix:
        return Matrix.skew_symmetric(vec)

    def _times_axes(self) -> Matrix:
        return Matrix([(self.q * Quaternion(axis, 0)).to_storage() for axis in Matrix.eye(3).to_list()])

    def storage_D_tangent(self, epsilon: Real = default_epsilon) -> Matrix:
        return self._times_axes().transpose().applyfunc(lambda x: x / 2)

    def tangent_D_storage(self, epsilon: Real = default_epsilon) -> Matrix:
        return self._times_axes().applyfunc(lambda x: x * 2)

    def compose(self, other: Rot3) -> Self:
        return type(self)(self.q * other.q)

    def inverse(self) -> Self:
        return type(self)(self.q.conj())

    def to_rotation_matrix(self) -> Matrix:
        """I + 2w [v] + 2[v]², spelt so that the inverse's matrix is made of the very same nodes."""
        v, result = self.q.xyz, Matrix(3, 3)
        for i, j, k in ((0, 1, 2), (1, 2, 0), (2, 0, 1)):
            even, odd = 2 * v[i] * v[j], 2 * v[k] * self.q.w
            result[i, j], result[j, i] = even - odd, even + odd
            result[k, k] = 1 - (2 * v[i] * v[i] + 2 * v[j] * v[j])
        return result

    def _apply(self, vector: Matrix) -> Matrix:
        return self.to_rotation_matrix() @ vector

    @classmethod
    def from_rotation_matrix(cls, R: Matrix, epsilon: Real = default_epsilon) -> Self:
        """Each row of 4qqᵀ is a multiple of q; the one with the largest diagonal entry is the most accurate."""
        trace, twist = R.trace(), V3(R[2, 1] - R[1, 2], R[0, 2] - R[2, 0], R[1, 0] - R[0, 1])
        outer = Matrix.block_matrix([[R + R.T + Matrix.eye(3) * (1 - trace), twist], [twist.T, Matrix([1 + trace])]])
        best, largest = outer.col(3), outer[3, 3]
        for k in range(3):
            best, largest = maths.where(outer[k, k] > largest, outer.col(k), best), maths.maximum(outer[k, k], largest)
        return cls.from_storage(list(best / (2 * maths.sqrt(largest))))

    @classmethod
    def from_yaw_pitch_roll(cls, yaw: Real = 0, pitch: Real = 0, roll: Real = 0) -> Self:
        about_z, about_y = cls.from_angle_axis(yaw, V3.unit_z()), cls.from_angle_axis(pitch, V3.unit_y())
        return about_z.compose(about_y).compose(cls.from_angle_axis(roll, V3.unit_x()))

    def to_yaw_pitch_roll(self, epsilon: Real = default_epsilon) -> tuple[Scalar, Scalar, Scalar]:
        m = self.to_rotation_matrix()
        yaw, roll = maths.atan2(m[1, 0], m[0, 0], epsilon), maths.atan2(m[2, 1], m[2, 2], epsilon)
        return yaw, -maths.asin_safe(m[2, 0], epsilon), roll

    @classmethod
    def from_two_unit_vectors(cls, a: Matrix, b: Matrix, epsilon: Real = default_epsilon) -> Self:
        """The shortest rotation from a to b. Between opposites, it is half a turn about some perpendicular."""
        across = a.cross(maths.where(abs(a.x) < 0.5, V3.unit_x(), V3.unit_y()))
        scaled = maths.where(1 + a.dot(b) > epsilon, V4(*a.cross(b), 1 + a.dot(b)), V4(*across, 0))
        return cls.from_storage(list(scaled.normalized(0)))
