"""A value as something to optimise: a row of plain numbers and rotations, each of which takes small steps."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from forgeline.ir.expr import Expr, Op
from forgeline.lang.element.values import algebra
from forgeline.lang.element.values.calls import written_out
from forgeline.lang.element.values.derivatives import jacobian_rows
from forgeline.lang.element.values.kinds import ValueType, type_of_value
from forgeline.lang.element.values.matrices import Matrix, matrix_type
from forgeline.lang.element.values.poses import Pose
from forgeline.lang.element.values.rotations import Rot2, Rot3
from forgeline.lang.element.values.scalars import Scalar
from forgeline.lang.sites import fail

_ROTATIONS: dict[str, type[Rot2 | Rot3]] = {"Rot2": Rot2, "Rot3": Rot3}
_PLAIN = "real"


def _parts(kind: ValueType) -> list[str]:
    if kind.fields:
        return [part for _, field in kind.fields for part in _parts(field)]
    rotation = kind.cls._ROTATION if issubclass(kind.cls, Pose) else kind.cls
    for name, cls in _ROTATIONS.items():
        if issubclass(rotation, cls):
            return [name] + [_PLAIN] * (kind.size - cls._STORAGE)
    return [_PLAIN] * kind.size


@dataclass(frozen=True)
class Manifold:
    parts: tuple[str, ...]

    @staticmethod
    def of(kind: ValueType) -> Manifold:
        return Manifold(tuple(_parts(kind)))

    @property
    def size(self) -> int:
        return sum(1 if part == _PLAIN else _ROTATIONS[part]._STORAGE for part in self.parts)

    @property
    def tangent_size(self) -> int:
        return sum(1 if part == _PLAIN else _ROTATIONS[part]._TANGENT for part in self.parts)

    def _split(self, storage: Sequence[Expr], step: Sequence[Expr]) -> Iterator[tuple[Any, Matrix]]:
        scalars, steps = iter(map(Scalar, storage)), iter(map(Scalar, step))
        for part in self.parts:
            cls: Any = _ROTATIONS.get(part, Scalar)
            value = cls.from_storage([next(scalars) for _ in range(cls.storage_dim())])
            yield value, Matrix([next(steps) for _ in range(cls.tangent_dim())])

    def retract(self, storage: Sequence[Expr], step: Sequence[Expr]) -> list[Expr]:
        """Rotations are normalised afterwards, so that rounding does not build up."""
        moved: list[Scalar] = []
        for value, own in self._split(storage, step):
            moved.extend(
                own + value if isinstance(value, Scalar) else Matrix(value.retract(own).to_storage()).normalized(0)
            )
        return [scalar._expr for scalar in moved]

    def velocities(self, storage: Sequence[Expr], direction: Sequence[Expr]) -> dict[Expr, Expr]:
        """How the storage moves along a direction. So do the entries of each rotation's matrix, if they are used:
        R [v] takes far fewer operations than the way through the quaternion."""
        found: dict[Expr, Expr] = {}
        for value, own in self._split(storage, direction):
            pairs = [(value.to_storage(), own if isinstance(value, Scalar) else value.storage_D_tangent() @ own)]
            if isinstance(value, Rot3):
                pairs.append((value.to_rotation_matrix(), value.to_rotation_matrix() @ Rot3.hat(own)))
            for nodes, speeds in pairs:
                found |= {node._expr: speed._expr for node, speed in zip(nodes, speeds, strict=True)}
        return found

    def seeds(self, storage: Sequence[Expr]) -> dict[Expr, list[Expr]]:
        """The velocities along each axis of the tangent space."""
        axes = range(self.tangent_size)
        along = [self.velocities(storage, [algebra.number(k == axis) for k in axes]) for axis in axes]
        return {node: [each[node] for each in along] for node in along[0]}


def jacobian(value: object, argument: object) -> Matrix:
    """The derivative of a value by an input of the kernel, from tangent space to tangent space."""
    given, wanted = type_of_value(argument), type_of_value(value)
    storage = [scalar._expr for scalar in given.to_storage(argument)]
    if len({expr for expr in storage if expr.op is Op.VAR}) != len(storage):
        fail("a derivative must be by an input of the kernel, or by a part of one, not by something computed")
    outputs = written_out((each._expr for each in wanted.to_storage(value)), frozenset(each.data for each in storage))
    rows = iter(jacobian_rows(outputs, Manifold.of(given).seeds(storage), given.tangent_size))
    result: list[Scalar] = []
    for part, _ in Manifold.of(wanted)._split(outputs, [algebra.ZERO] * wanted.tangent_size):
        own = Matrix([[Scalar(entry) for entry in next(rows)] for _ in range(part.storage_dim())])
        result.extend(own if isinstance(part, Scalar) else part.tangent_D_storage() @ own)
    return matrix_type(wanted.tangent_size, given.tangent_size).from_flat_list(result)
