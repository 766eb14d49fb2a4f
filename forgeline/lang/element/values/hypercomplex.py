"""Complex numbers and quaternions, of any length. Those of unit length are what rotations hold."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Self

from forgeline.lang.element.values.groups import counted
from forgeline.lang.element.values.matrices import V3, Matrix
from forgeline.lang.element.values.scalars import Real, Scalar


class _Hypercomplex:
    __array_ufunc__ = None

    @classmethod
    def from_storage(cls, vec: Iterable[Real]) -> Self:
        raise NotImplementedError

    def to_storage(self) -> list[Scalar]:
        raise NotImplementedError

    def conj(self) -> Self:
        raise NotImplementedError

    def compose(self, other: Self) -> Self:
        raise NotImplementedError

    def squared_norm(self) -> Scalar:
        return Matrix(self.to_storage()).squared_norm()

    def inverse(self) -> Self:
        return self.conj() / self.squared_norm()

    def between(self, b: Self) -> Self:
        return self.inverse().compose(b)

    def __neg__(self) -> Self:
        return self * -1

    def __add__(self, right: Self) -> Self:
        return self.from_storage(Matrix(self.to_storage()) + Matrix(right.to_storage()))

    def __sub__(self, right: Self) -> Self:
        return self + -right

    def __mul__(self, right: Self | Real) -> Self:
        if isinstance(right, _Hypercomplex):
            return self.compose(right)
        return self.from_storage(x * right for x in self.to_storage())

    def __rmul__(self, left: Real) -> Self:
        return self * left

    def __truediv__(self, right: Real) -> Self:
        return self.from_storage(x / right for x in self.to_storage())


class Complex(_Hypercomplex):
    def __init__(self, real: Real, imag: Real) -> None:
        self.real, self.imag = Scalar(real), Scalar(imag)

    @classmethod
    def zero(cls) -> Self:
        return cls(0, 0)

    @classmethod
    def identity(cls) -> Self:
        return cls(1, 0)

    @classmethod
    def from_storage(cls, vec: Iterable[Real]) -> Self:
        return cls(*counted(vec, 2, "Complex.from_storage"))

    def to_storage(self) -> list[Scalar]:
        return [self.real, self.imag]

    def conj(self) -> Self:
        return type(self)(self.real, -self.imag)

    def compose(self, other: Complex) -> Self:
        real, imag = self.real * other.real - self.imag * other.imag, self.real * other.imag + self.imag * other.real
        return type(self)(real, imag)


class Quaternion(_Hypercomplex):
    def __init__(self, xyz: Iterable[Real], w: Real) -> None:
        self.xyz, self.w = V3(xyz), Scalar(w)

    x = property(lambda self: self.xyz[0])
    y = property(lambda self: self.xyz[1])
    z = property(lambda self: self.xyz[2])

    @classmethod
    def zero(cls) -> Self:
        return cls(V3(), 0)

    @classmethod
    def identity(cls) -> Self:
        return cls(V3(), 1)

    @classmethod
    def from_storage(cls, vec: Iterable[Real]) -> Self:
        *xyz, w = counted(vec, 4, "Quaternion.from_storage")
        return cls(xyz, w)

    def to_storage(self) -> list[Scalar]:
        return [*self.xyz, self.w]

    def conj(self) -> Self:
        return type(self)(-self.xyz, self.w)

    def compose(self, other: Quaternion) -> Self:
        xyz = self.xyz * other.w + other.xyz * self.w + self.xyz.cross(other.xyz)
        return type(self)(xyz, self.w * other.w - self.xyz.dot(other.xyz))
