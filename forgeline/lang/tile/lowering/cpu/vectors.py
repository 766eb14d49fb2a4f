"""Scalar operations applied to vectors. Integers that rise by a fixed step stay ramps, which make dense accesses."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from forgeline.ir.expr import (
    ONE,
    ZERO,
    Expr,
    Op,
    binary,
    broadcast,
    cast,
    const,
    constant_of,
    node,
    ramp,
    reduce_lanes,
    shuffle,
)
from forgeline.ir.visit import postorder


def evaluated(expr: Expr, variable: Callable[[Expr], Expr]) -> Expr:
    """With a scalar or a vector for each variable. What depends on no vector stays a scalar."""
    done: dict[Expr, Expr] = {}
    for part in postorder(expr):
        done[part] = variable(part) if part.op is Op.VAR else applied(part, [done[arg] for arg in part.args])
    return done[expr]


def applied(operation: Expr, args: Sequence[Expr]) -> Expr:
    lanes = max((arg.type.lanes for arg in args), default=1)
    if lanes == 1:
        return operation.with_args(args)
    are_lines = all(arg.type.is_index and (arg.op is Op.RAMP or arg.type.lanes == 1) for arg in args)
    if operation.type.is_index and are_lines and (line := _as_ramp(operation, args, lanes)) is not None:
        return line
    vectors = [broadcast(arg, lanes) for arg in args]
    if operation.op is Op.SELECT:
        vectors[0] = args[0]
    return node(operation.op, operation.type.with_lanes(lanes), tuple(vectors), operation.data)


def _as_ramp(operation: Expr, args: Sequence[Expr], lanes: int) -> Expr | None:
    type_, op = operation.type, operation.op
    bases = [arg.args[0] if arg.op is Op.RAMP else arg for arg in args]
    steps = [arg.args[1] if arg.op is Op.RAMP else const(0, arg.type) for arg in args]
    if op is Op.CAST:
        known = constant_of(steps[0])
        return ramp(cast(type_, bases[0]), cast(type_, steps[0]) if known is None else const(known, type_), lanes)
    if op in (Op.ADD, Op.SUB):
        return ramp(binary(op, *bases), _folded(op, *steps), lanes)
    if op is Op.MUL and min(arg.type.lanes for arg in args) == 1:
        line, factor = args if args[0].op is Op.RAMP else args[::-1]
        return ramp(binary(op, *bases), _folded(op, line.args[1], factor), lanes)
    return None


def _folded(op: Op, a: Expr, b: Expr) -> Expr:
    neutral = int(op is Op.MUL)
    if constant_of(b) == neutral:
        return a
    return b if op is not Op.SUB and constant_of(a) == neutral else binary(op, a, b)


def offset_of(indices: Sequence[Expr], strides: Sequence[Expr]) -> Expr:
    """The sum of their products. What is the same in all lanes is added last, as one term."""
    terms = [each if by is ONE else applied(ONE * ONE, (each, by)) for each, by in zip(indices, strides, strict=True)]
    total = ZERO
    for term in sorted(terms, key=lambda term: term.type.lanes):
        total = term if total is ZERO else applied(ONE + ONE, (term, total))
    return total


def joined_lanes(op: Op, vector: Expr, lanes: int = 1) -> Expr:
    """Fold a vector onto a narrower one."""
    if lanes == 1:
        return reduce_lanes(op, vector)
    while (count := vector.type.lanes) > lanes:
        vector = binary(op, shuffle([vector], range(count // 2)), shuffle([vector], range(count // 2, count)))
    return vector


def transposed(rows: Sequence[Expr]) -> list[Expr]:
    """The columns of a square of vectors. Each step stays within groups of four lanes, or moves whole groups."""
    lanes = len(rows)
    result = list(rows)

    def exchange(distance: int, source: Callable[[int, int], int]) -> None:
        for at in (at for at in range(lanes) if not at & distance):
            pair = result[at], result[at + distance]
            for side in (0, 1):
                result[at + side * distance] = shuffle(pair, [source(lane, side) for lane in range(lanes)])

    if lanes == 2:
        exchange(1, lambda lane, side: lane * lanes + side)
    elif lanes > 2:
        for distance in (2, 1):
            exchange(distance, lambda lane, side: (lane & 1) * lanes + (lane & ~3) + 2 * side + (lane >> 1 & 1))
    for bit in range(2, lanes.bit_length() - 1):
        exchange(1 << bit, lambda lane, side, bit=bit: (lane >> bit & 1) * lanes + (lane & ~(1 << bit) | side << bit))  # type: ignore[misc]
    return result
