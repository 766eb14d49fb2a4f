"""`Param` and `ImageParam`: values that a pipeline is given when it runs, and the constraints on them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from forgeline.ir import expr as ir
from forgeline.ir.types import HANDLE
from forgeline.lang import promotion
from forgeline.lang.enums import MemoryType, checked
from forgeline.lang.expr import Expr, ExprLike, as_number, optional_ir, wrap
from forgeline.lang.names import automatic
from forgeline.lang.pipeline import wrappers
from forgeline.lang.pipeline.calls import load_buffer
from forgeline.lang.pipeline.defining import MAX_DIMENSIONS
from forgeline.lang.pipeline.embedding import as_buffer
from forgeline.lang.pipeline.state import ParameterState, ShapeField
from forgeline.lang.pipeline.variables import as_ranges, checked_label, invariant_index, require_invariant
from forgeline.lang.sites import fail, wrong_type
from forgeline.lang.types import Type, as_int, value_type

if TYPE_CHECKING:
    from forgeline.lang.pipeline.func import Func
    from forgeline.lang.pipeline.introspection import Parameter

USER_CONTEXT = ParameterState("__user_context", HANDLE)


def user_context_value() -> Expr:
    """The first argument of a function compiled with the `user_context` feature; otherwise null."""
    return wrap(ir.var(USER_CONTEXT.name, HANDLE))


def scalar_value(state: ParameterState, value: object) -> bool | int | float:
    """A number as the parameter's type. Only a float parameter rounds it."""
    number = as_number(value)
    if number is None:
        wrong_type(f"the value of Param {state.label}", "a number", value)
    if state.type.is_float:
        return state.type.wrap(number)
    if (isinstance(number, float) and not math.isfinite(number)) or state.type.wrap(number) != number:
        fail(f"The value {number} cannot be losslessly converted to type {state.type}, for Param {state.label}.")
    return bool(number) if state.type.is_bool else int(number)


def scalar_expr(state: ParameterState, value: object) -> ir.Expr | None:
    """A limit or an estimate, as the parameter's type."""
    if as_number(value) is not None:
        return ir.const(scalar_value(state, value), state.type)
    node = optional_ir(value)
    return node and require_invariant(promotion.cast(state.type, node), f"A limit of Param {state.label}")


def bind_buffer(state: ParameterState, value: object) -> None:
    buffer = as_buffer(value)
    if buffer.defined() and (buffer.type()._ir_type, buffer.dimensions()) != (state.type, state.dimensions):
        fail(
            f"Can't bind ImageParam {state.label} of type {state.type} and {state.dimensions} dimensions to a Buffer "
            f"of type {buffer.type()} and {buffer.dimensions()} dimensions."
        )
    state.slot.value = buffer if buffer.defined() else None


def buffer_state(name: str | None, type_: object, dimensions: object) -> ParameterState:
    rank = as_int(dimensions, "the number of dimensions")
    if not 0 <= rank <= MAX_DIMENSIONS:
        fail(f"A buffer must have from 0 to {MAX_DIMENSIONS} dimensions, not {rank}.")
    return ParameterState(automatic("p") if name is None else checked_label(name, "a buffer"), value_type(type_), rank)


class Handle:
    """What every face of a parameter has."""

    _state: ParameterState

    @classmethod
    def _of(cls, state: ParameterState) -> Self:
        self = cls.__new__(cls)
        self._state = state
        return self

    def __getattr__(self, name: str) -> Any:
        if name == "_state":
            fail(f"This {type(self).__name__} is undefined, or only declares what a generator will be given.")
        raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")

    def defined(self) -> bool:
        return "_state" in vars(self)

    def name(self) -> str:
        return self._state.label

    def type(self) -> Type:
        return Type._of(self._state.type)

    def parameter(self) -> Parameter:
        from forgeline.lang.pipeline.introspection import Parameter  # It imports this module.

        return Parameter._of(self._state)


class Param(Handle, ExprLike):
    """A scalar: `Param(type[, name][, value])`."""

    def __init__(self, type: Type, name: Any = None, value: object = None) -> None:
        if value is None and not isinstance(name, str):
            name, value = None, name
        self._state = ParameterState(
            automatic("p") if name is None else checked_label(name, "a Param"), value_type(type)
        )
        if value is not None:
            self.set(value)

    def _ir(self) -> ir.Expr:
        return ir.var(self._state.name, self._state.type)

    def set(self, value: object) -> None:
        self._state.slot.value = scalar_value(self._state, value)

    def get(self) -> bool | int | float:
        return scalar_value(self._state, 0 if self._state.slot.value is None else self._state.slot.value)

    def set_range(self, low: object, high: object) -> None:
        self.set_min_value(low)
        self.set_max_value(high)

    def set_min_value(self, value: object) -> None:
        self._state.minimum = scalar_expr(self._state, value)

    def set_max_value(self, value: object) -> None:
        self._state.maximum = scalar_expr(self._state, value)

    def min_value(self) -> Expr:
        return wrap(self._state.minimum)

    def max_value(self) -> Expr:
        return wrap(self._state.maximum)

    def set_estimate(self, value: object) -> None:
        self._state.estimate = scalar_expr(self._state, value)

    def __repr__(self) -> str:
        return f"<halide.Param '{self.name()}' type {self.type()}>" if self.defined() else "<undefined halide.Param>"


class Dimension:
    """One dimension of a buffer parameter. Giving `Expr()` or None lifts a constraint."""

    def __init__(self, state: ParameterState, axis: int) -> None:
        if not 0 <= as_int(axis, "a dimension") < (state.dimensions or 0):
            fail(f"Can't access dimension {axis} of a {state.dimensions or 0}-dimensional Parameter, {state.label}.")
        self._buffer, self._axis = state, axis

    def dim(self, dimension: int) -> Dimension:
        return Dimension(self._buffer, dimension)

    def min(self) -> Expr:
        return wrap(self._buffer.shape["min", self._axis])

    def extent(self) -> Expr:
        return wrap(self._buffer.shape["extent", self._axis])

    def stride(self) -> Expr:
        return wrap(self._buffer.shape["stride", self._axis])

    def max(self) -> Expr:
        return self.min() + self.extent() - 1

    def _set(self, table: str, field: ShapeField, value: object) -> Self:
        what = f"The {field} of dimension {self._axis} of {self._buffer.label}"
        node = None if optional_ir(value) is None else invariant_index(value, what)
        setattr(self._buffer, table, getattr(self._buffer, table) | {(field, self._axis): node})
        return self

    def set_min(self, min: object) -> Self:
        return self._set("constraints", "min", min)

    def set_extent(self, extent: object) -> Self:
        return self._set("constraints", "extent", extent)

    def set_stride(self, stride: object) -> Self:
        return self._set("constraints", "stride", stride)

    def set_bounds(self, min: object, extent: object) -> Self:
        return self.set_min(min).set_extent(extent)

    def set_estimate(self, min: object, extent: object) -> Self:
        return self._set("shape_estimates", "min", min)._set("shape_estimates", "extent", extent)


class OutputImageParam(Handle):
    """The shape of a buffer that is not known until the pipeline runs."""

    def dimensions(self) -> int:
        return self._state.dimensions or 0

    def dim(self, dimension: int) -> Dimension:
        return Dimension(self._state, dimension)

    def left(self) -> Expr:
        return self.dim(0).min()

    def right(self) -> Expr:
        return self.dim(0).max()

    def top(self) -> Expr:
        return self.dim(1).min()

    def bottom(self) -> Expr:
        return self.dim(1).max()

    def width(self) -> Expr:
        return self.dim(0).extent()

    def height(self) -> Expr:
        return self.dim(1).extent()

    def channels(self) -> Expr:
        return self.dim(2).extent()

    def host_alignment(self) -> int:
        return self._state.host_alignment or self._state.type.bytes

    def set_host_alignment(self, bytes: int) -> Self:
        if as_int(bytes, "an alignment") < 1 or bytes & (bytes - 1):
            fail(f"The alignment of {self.name()} must be a power of two, not {bytes}.")
        self._state.host_alignment = int(bytes)
        return self

    def set_estimates(self, estimates: Sequence[object]) -> Self:
        ranges = as_ranges(estimates, "the estimates")
        if len(ranges) != self.dimensions():
            fail(f"{self.name()} has {self.dimensions()} dimensions, but {len(ranges)} estimates were given.")
        for axis, (low, extent) in enumerate(ranges):
            self.dim(axis).set_estimate(wrap(low), wrap(extent))
        return self

    def store_in(self, memory_type: MemoryType) -> Self:
        """Only a hint: the caller owns the memory."""
        self._state.memory = checked(memory_type, MemoryType, "a memory type")
        return self

    def __repr__(self) -> str:
        if not self.defined():
            return f"<halide.{type(self).__name__} {type(self).__name__}()>"
        return f"<halide.{type(self).__name__} '{self.name()}', dims: {self.dimensions()}, type: {self.type()}>"


class ImageParam(OutputImageParam):
    """An input buffer."""

    __iter__ = None  # Without this, `__getitem__` would make it an endless sequence.

    def __init__(self, type: Type | None = None, dimensions: int = 0, name: str | None = None) -> None:
        if type is not None:
            self._state = buffer_state(name, type, dimensions)

    def __getitem__(self, key: object) -> Expr:
        return load_buffer(self._state, key)

    def set(self, buffer: object) -> None:
        bind_buffer(self._state, buffer)

    def get(self) -> Any:
        return self.parameter().buffer()

    def reset(self) -> None:
        self._state.slot.value = None

    def in_(self, consumers: object = None) -> Func:
        """A Func that these consumers, or all, will call in place of the buffer."""
        from forgeline.lang.pipeline.func import Func, func_states  # It imports this module.

        if consumers is None:
            return Func._of(wrappers.global_wrapper(self._state))
        return Func._of(wrappers.wrapper_in(self._state, func_states(consumers)))

    def trace_loads(self) -> Self:
        self._state.traced |= {"loads"}
        return self
