"""`Parameter` and `Argument`: the untyped views of a Param or an ImageParam that Halide's lower-level API takes."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from forgeline.lang.enums import ArgumentKind, MemoryType
from forgeline.lang.expr import Expr, wrap
from forgeline.lang.names import automatic
from forgeline.lang.pipeline.embedding import embedded, is_buffer
from forgeline.lang.pipeline.parameters import (
    Dimension,
    Handle,
    OutputImageParam,
    Param,
    bind_buffer,
    buffer_state,
    scalar_expr,
)
from forgeline.lang.pipeline.stage import state_of
from forgeline.lang.pipeline.state import SHAPE_FIELDS, ParameterState
from forgeline.lang.pipeline.variables import Range
from forgeline.lang.sites import fail
from forgeline.lang.types import Type, value_type


@dataclass(eq=False)
class ArgumentEstimates:
    scalar_def: Expr = field(default_factory=Expr)
    scalar_min: Expr = field(default_factory=Expr)
    scalar_max: Expr = field(default_factory=Expr)
    scalar_estimate: Expr = field(default_factory=Expr)
    buffer_estimates: list[Range] = field(default_factory=list)


class BufferConstraint(NamedTuple):
    min: Expr
    extent: Expr
    stride: Expr
    min_estimate: Expr
    extent_estimate: Expr


def parameter_state(value: object) -> ParameterState:
    """The parameter behind an item of an argument list."""
    if is_buffer(value):
        return embedded(value)
    state: ParameterState = state_of(value, ParameterState, "an argument", "a Param, an ImageParam or a Buffer")
    return state


class Argument:
    def __init__(self, parameter: object = None) -> None:
        self.name, self.kind, self.dimensions, self.type = "", ArgumentKind.InputScalar, 0, Type()
        self.argument_estimates = ArgumentEstimates()
        if parameter is not None:
            self._state = state = parameter_state(parameter)
            self.name, self.dimensions, self.type = state.label, state.dimensions or 0, Type._of(state.type)
            if state.is_buffer:
                self.kind = ArgumentKind.OutputBuffer if state.output_of else ArgumentKind.InputBuffer
            self.argument_estimates = Parameter._of(state).get_argument_estimates()


class Parameter(Handle):
    """`Parameter(type, is_buffer, dimensions[, name])`, or another handle on an existing one."""

    def __init__(self, p: Any = None, is_buffer: bool = False, dimensions: int = 0, name: str | None = None) -> None:
        if isinstance(p, Handle):
            vars(self).update(vars(p))
        elif is_buffer:
            self._state = buffer_state(name, p, dimensions)
        elif p is not None:
            self._state = ParameterState(name or automatic("p"), value_type(p))

    def __repr__(self) -> str:
        return f"<halide.Parameter '{self.name()}' type {self.type()}>" if self.defined() else "<halide.Parameter>"

    def _scalar(self) -> Param:
        if self._state.is_buffer:
            fail(f"Parameter {self.name()} is a Buffer, not a scalar.")
        return Param._of(self._state)

    def _image(self) -> OutputImageParam:
        if not self._state.is_buffer:
            fail(f"Parameter {self.name()} is not a Buffer.")
        return OutputImageParam._of(self._state)

    def _dim(self, dim: int) -> Dimension:
        return self._image().dim(dim)

    def _constraint(self, dim: int) -> BufferConstraint:
        self._dim(dim)
        required = (self._state.constraints.get((name, dim)) for name in SHAPE_FIELDS)
        estimated = (self._state.shape_estimates.get((name, dim)) for name in SHAPE_FIELDS[:2])
        return BufferConstraint(*map(wrap, (*required, *estimated)))

    def _to_argument(self) -> Argument:
        return Argument(self)

    def same_as(self, other: Parameter) -> bool:
        return vars(self) == vars(other)

    def is_buffer(self) -> bool:
        return self._state.is_buffer

    def dimensions(self) -> int:
        return self._state.dimensions or 0

    def scalar(self) -> bool | int | float:
        return self._scalar().get()

    def scalar_expr(self) -> Expr:
        return wrap(scalar_expr(self._state, self.scalar()))

    def set_scalar(self, value: object) -> None:
        self._scalar().set(value)

    def buffer(self) -> Any:
        from forgeline.lang.buffer import Buffer

        bound = self._image()._state.slot.value
        return Buffer() if bound is None else bound

    def set_buffer(self, buffer: object) -> None:
        bind_buffer(self._image()._state, buffer)

    def set_min_constraint(self, dim: int, expr: object) -> None:
        self._dim(dim).set_min(expr)

    def set_extent_constraint(self, dim: int, expr: object) -> None:
        self._dim(dim).set_extent(expr)

    def set_stride_constraint(self, dim: int, expr: object) -> None:
        self._dim(dim).set_stride(expr)

    def set_min_constraint_estimate(self, dim: int, expr: object) -> None:
        self._dim(dim).set_estimate(expr, self.extent_constraint_estimate(dim))

    def set_extent_constraint_estimate(self, dim: int, expr: object) -> None:
        self._dim(dim).set_estimate(self.min_constraint_estimate(dim), expr)

    def min_constraint(self, dim: int) -> Expr:
        return self._constraint(dim).min

    def extent_constraint(self, dim: int) -> Expr:
        return self._constraint(dim).extent

    def stride_constraint(self, dim: int) -> Expr:
        return self._constraint(dim).stride

    def min_constraint_estimate(self, dim: int) -> Expr:
        return self._constraint(dim).min_estimate

    def extent_constraint_estimate(self, dim: int) -> Expr:
        return self._constraint(dim).extent_estimate

    def buffer_constraints(self) -> list[BufferConstraint]:
        return [self._constraint(dim) for dim in range(self.dimensions())]

    def host_alignment(self) -> int:
        return self._image().host_alignment()

    def set_host_alignment(self, bytes: int) -> None:
        self._image().set_host_alignment(bytes)

    def memory_type(self) -> MemoryType:
        return self._state.memory

    def store_in(self, memory_type: MemoryType) -> None:
        self._image().store_in(memory_type)

    def min_value(self) -> Expr:
        return self._scalar().min_value()

    def set_min_value(self, expr: object) -> None:
        self._scalar().set_min_value(expr)

    def max_value(self) -> Expr:
        return self._scalar().max_value()

    def set_max_value(self, expr: object) -> None:
        self._scalar().set_max_value(expr)

    def estimate(self) -> Expr:
        return wrap(self._scalar()._state.estimate)

    def set_estimate(self, expr: object) -> None:
        self._scalar().set_estimate(expr)

    def default_value(self) -> Expr:
        return wrap(self._scalar()._state.default)

    def set_default_value(self, expr: object) -> None:
        self._scalar()._state.default = scalar_expr(self._state, expr)

    def get_argument_estimates(self) -> ArgumentEstimates:
        if self.is_buffer():
            ranges = [Range(limits.min_estimate, limits.extent_estimate) for limits in self.buffer_constraints()]
            return ArgumentEstimates(buffer_estimates=ranges)
        return ArgumentEstimates(self.default_value(), self.min_value(), self.max_value(), self.estimate())
