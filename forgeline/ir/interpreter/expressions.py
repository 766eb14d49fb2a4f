"""Evaluating expressions. A scalar is a Python number, a vector is a tuple of them, and None is an undefined lane."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from forgeline.ir.expr import Expr, Op
from forgeline.ir.interpreter.memory import Buffer, Descriptor, Pointer
from forgeline.ir.interpreter.outcome import CallFailed, InterpreterError, Outcome, UndefinedValueError
from forgeline.ir.interpreter.scalars import cast_function, from_bits, lane_function, to_bits
from forgeline.ir.stmt import Fault
from forgeline.ir.types import FLOAT64, Type
from forgeline.ir.visit import postorder

WARP_OPERATIONS = (Op.WARP_SHUFFLE, Op.WARP_REDUCE)

_Step = Callable[..., Any]  # Takes the frame and the values of a node's operands.


@dataclass
class Frame:
    """What one thread of execution sees."""

    variables: dict[str, Any]
    buffers: dict[str, Buffer] = field(default_factory=dict)
    is_flat: bool = False
    functions: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    outcome: Outcome = field(default_factory=Outcome)
    ids: Mapping[tuple[str, int], int] | None = None  # Set in a kernel.
    hardware: Any = None  # In a kernel, its block's `instructions.Hardware`.
    gpu: Mapping[str, int] = field(default_factory=dict)  # The answers to GPU_QUERY.
    from_warp: dict[Expr, Any] = field(default_factory=dict)
    tapes: dict[tuple[Expr, ...], _Tape] = field(default_factory=dict)

    def buffer(self, name: str) -> Buffer:
        if name not in self.buffers:
            raise InterpreterError(f"the buffer {name} is not in scope")
        return self.buffers[name]

    def values(self, exprs: tuple[Expr, ...]) -> list[Any]:
        """Evaluate together, so that a shared part is evaluated once."""
        if exprs not in self.tapes:
            self.tapes[exprs] = _Tape(exprs)
        return self.tapes[exprs].play(self)

    def defined(self, *exprs: Expr) -> list[Any]:
        values = self.values(exprs)
        if None in values:
            raise UndefinedValueError(f"{exprs[values.index(None)]!r} is undefined")
        return values


def evaluate(expr: Expr, variables: Mapping[str, Any] | None = None) -> Any:
    """The value of an expression that loads nothing. A bool is 0 or 1."""
    return Frame(dict(variables or {})).values((expr,))[0]


class _Tape:
    """Expressions as a list of steps, each after those that it takes values from."""

    def __init__(self, roots: Sequence[Expr]) -> None:
        order = postorder(roots)
        places = {expr: place for place, expr in enumerate(order)}
        self._steps = [(_STEPS.get(e.op, _lane_by_lane)(e), [places[arg] for arg in e.args]) for e in order]
        self._results = [places[root] for root in roots]

    def play(self, frame: Frame) -> list[Any]:
        values: list[Any] = []
        for step, operands in self._steps:
            values.append(step(frame, *[values[place] for place in operands]))
        return [values[place] for place in self._results]


def lanes_of(value: Any, type_: Type, count: int = 1) -> tuple[Any, ...]:
    """A vector's lanes, or a scalar `count` times."""
    return tuple(value) if type_.lanes > 1 else (value,) * count


def _from_lanes(lanes: Sequence[Any]) -> Any:
    return lanes[0] if len(lanes) == 1 else tuple(lanes)


def describe(value: Any, type_: Type) -> str:
    """A scalar as a message shows it."""
    if isinstance(value, float):
        return f"{value:e}" if type_ is FLOAT64 else f"{value:f}"
    return str(bool(value)).lower() if type_.is_bool else str(value)


def _propagating(key: Op | str, function: Callable[..., Any], type_: Type) -> Callable[..., Any]:
    deciding = {Op.AND: 0, Op.OR: 1}.get(key) if type_.is_bool and isinstance(key, Op) else None

    def lane(*args: Any) -> Any:
        if None not in args:
            return function(*args)
        return deciding if deciding in args else None

    return lane


def combiner(expr: Expr) -> Callable[[Sequence[Any]], Any]:
    """Joins scalars as a REDUCE or WARP_REDUCE does."""
    op = Op(expr.data)
    join = _propagating(op, lane_function(op, expr.type), expr.type)
    return lambda values: functools.reduce(join, values)


def _lane_by_lane(expr: Expr) -> _Step:
    key = expr.data if expr.op is Op.INTRINSIC else expr.op
    lane = _propagating(key, cast_function(expr) if key is Op.CAST else lane_function(key, expr.type), expr.type)
    if expr.type.lanes == 1:
        return lambda _, *args: lane(*args)
    return lambda _, *args: tuple(map(lane, *args))


def _variable(expr: Expr) -> _Step:
    def step(frame: Frame) -> Any:
        if expr.data not in frame.variables:
            raise InterpreterError(f"the variable {expr.data} is not in scope")
        return frame.variables[expr.data]

    return step


def _bitcast(expr: Expr) -> _Step:
    source, to = expr.args[0].type, expr.type

    def step(_: Frame, value: Any) -> Any:
        lanes = lanes_of(value, source)
        if source.lanes == to.lanes:
            return _from_lanes([None if lane is None else from_bits(to_bits(lane, source), to) for lane in lanes])
        if None in lanes:
            return _from_lanes([None] * to.lanes)
        bits = sum(to_bits(lane, source) << position * source.bits for position, lane in enumerate(lanes))
        return _from_lanes([from_bits(bits >> position * to.bits, to) for position in range(to.lanes)])

    return step


def _choose(condition: Any, if_true: Any, if_false: Any) -> Any:
    return None if condition is None else if_true if condition else if_false


def _select(expr: Expr) -> _Step:
    if expr.type.lanes == 1:
        return lambda _, *args: _choose(*args)
    return lambda _, mask, a, b: tuple(map(_choose, lanes_of(mask, expr.args[0].type, expr.type.lanes), a, b))


def coordinates_by_lane(values: Sequence[Any], indices: Sequence[Expr], count: int) -> list[tuple[Any, ...]]:
    if count == 1 or not indices:
        return [tuple(values)] * count
    columns = (lanes_of(value, index.type, count) for value, index in zip(values, indices, strict=True))
    return list(zip(*columns, strict=True))


def _load(expr: Expr) -> _Step:
    is_masked, count = expr.op is Op.LOAD_IF, expr.type.lanes

    def step(frame: Frame, *args: Any) -> Any:
        buffer = frame.buffer(expr.data)
        if frame.ids is None and buffer.current_on == "device":
            raise InterpreterError(f"the host reads {buffer.name}, which is current only on the device")
        if buffer.type is not expr.type.element:
            raise InterpreterError(f"{buffer.name} holds {buffer.type}, and is loaded as {expr.type}")
        masks = lanes_of(args[0], expr.args[0].type, count) if is_masked else (1,) * count
        rows = coordinates_by_lane(args[is_masked:], expr.args[is_masked:], count)
        zero = expr.type.wrap(0)
        loaded = [
            buffer.read(buffer.offset(row, frame.is_flat)) if mask else _choose(mask, None, zero)
            for mask, row in zip(masks, rows, strict=True)
        ]
        return _from_lanes(loaded)

    return step


def _address(expr: Expr) -> _Step:
    def step(frame: Frame, *coordinates: Any) -> Pointer:
        buffer = frame.buffer(expr.data)
        return Pointer(buffer, buffer.offset(coordinates, frame.is_flat, is_checked=False))

    return step


def _ramp(expr: Expr) -> _Step:
    wrap = expr.type.wrap
    return lambda _, base, stride: tuple(
        None if base is None or stride is None else wrap(base + wrap(lane * stride)) for lane in range(expr.type.lanes)
    )


def _shuffle(expr: Expr) -> _Step:
    def step(_: Frame, *args: Any) -> Any:
        joined = [lane for value, arg in zip(args, expr.args, strict=True) for lane in lanes_of(value, arg.type)]
        return _from_lanes([joined[lane] for lane in expr.data])

    return step


def _reduce(expr: Expr) -> _Step:
    source, combine = expr.args[0].type, combiner(expr)
    group = source.lanes // expr.type.lanes
    starts = range(0, source.lanes, group)
    return lambda _, value: _from_lanes([combine(lanes_of(value, source)[at : at + group]) for at in starts])


def _call(expr: Expr) -> _Step:
    def step(frame: Frame, *args: Any) -> Any:
        if expr.data[0] not in frame.functions:
            raise InterpreterError(f"no function {expr.data[0]} was supplied")
        result = frame.functions[expr.data[0]](*args)
        return expr.type.wrap(result) if isinstance(result, int | float) else result

    return step


def _gpu_id(expr: Expr) -> _Step:
    def step(frame: Frame) -> int:
        if frame.ids is None:
            raise InterpreterError("a thread's id is asked for outside a kernel")
        return frame.ids[expr.data]

    return step


def _gpu_query(expr: Expr) -> _Step:
    if expr.data[0] == "address":
        return lambda frame: frame.buffer(expr.data[1]).address
    return lambda frame: frame.gpu[expr.data[0]]


def _with_message(expr: Expr) -> _Step:
    def step(frame: Frame, value: Any, condition: Any, *parts: Any) -> Any:
        message = " ".join(describe(part, arg.type) for part, arg in zip(parts, expr.args[2:], strict=True))
        if expr.op is Op.REQUIRE and not condition:
            raise CallFailed(Fault.REQUIREMENT, message)
        if expr.op is Op.PRINT and condition:
            frame.outcome.printed += message + "\n"
        return value

    return step


_STEPS: dict[Op, Callable[[Expr], _Step]] = {
    **dict.fromkeys((Op.CONST, Op.STRING), lambda expr: lambda _: expr.data),
    Op.VAR: _variable,
    Op.BITCAST: _bitcast,
    Op.SELECT: _select,
    Op.LOAD: _load,
    Op.LOAD_IF: _load,
    Op.RAMP: _ramp,
    Op.BROADCAST: lambda expr: lambda _, value: (value,) * expr.type.lanes,
    Op.SHUFFLE: _shuffle,
    Op.REDUCE: _reduce,
    Op.CALL: _call,
    Op.ADDRESS: _address,
    Op.DESCRIPTOR: lambda expr: lambda _, host, shape: Descriptor(host, shape, *expr.data),
    Op.GPU_ID: _gpu_id,
    Op.GPU_QUERY: _gpu_query,
    **dict.fromkeys(WARP_OPERATIONS, lambda expr: lambda frame, *_: frame.from_warp[expr]),
    **dict.fromkeys((Op.LIKELY, Op.PROMISE), lambda _: lambda _, value, *bounds: value),
    Op.UNDEF: lambda expr: lambda _: _from_lanes([None] * expr.type.lanes),
    Op.REQUIRE: _with_message,
    Op.PRINT: _with_message,
}
