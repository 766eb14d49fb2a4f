"""Fetch neighbouring elements together, when several gathers differ only by a small offset. Interpolation makes these.

f[i] * a + f[i + 1] * b      ->      t[0::2] * a + t[1::2] * b, where t = f[runs of 2 from each lane of i]
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from forgeline.arith.affine import affine_of
from forgeline.ir.expr import ZERO, Expr, Op, constant_of, intrinsic, load, shuffle
from forgeline.ir.types import INT32
from forgeline.ir.visit import find

RUNS = ".runs"  # An intrinsic that stands only as an index: each lane of its operand, and the numbers that follow it.
_WIDEST_RUN_BITS = 64


def peel(index: Expr) -> tuple[list[tuple[Expr, int]], Expr]:
    """A vector index as scalar terms, each with its sign, and the vector that they are added to."""
    terms = []
    while index.op in (Op.ADD, Op.SUB):
        left, right = index.args
        if right.op is Op.BROADCAST:
            terms.append((right.args[0], 1 if index.op is Op.ADD else -1))
            index = left
        elif left.op is Op.BROADCAST and index.op is Op.ADD:
            terms.append((left.args[0], 1))
            index = right
        else:
            break
    return terms, index


def _place(gather: Expr) -> tuple[object, int] | None:
    """What its neighbours have in common with it, and its constant offset."""
    terms, vector = peel(gather.args[0])
    if vector.op is Op.BROADCAST or (vector.op is Op.RAMP and constant_of(vector.args[1]) in (-1, 0, 1)):
        return None
    scalar, pattern = vector.args if vector.op is Op.RAMP else (ZERO, vector)
    for term, sign in terms:
        scalar = scalar + term if sign > 0 else scalar - term
    form = affine_of(scalar)
    return (gather.data, gather.type, pattern, form.shape), form.constant


def _runs(by_offset: dict[int, Expr]) -> Iterator[list[Expr]]:
    offsets = sorted(by_offset)
    while offsets:
        start = offsets[0]
        sizes = [size for size in (8, 4, 2) if size * by_offset[start].type.bits <= _WIDEST_RUN_BITS]
        size = next((size for size in sizes if offsets[:size] == list(range(start, start + size))), 1)
        if size > 1:
            yield [by_offset[offset] for offset in offsets[:size]]
        del offsets[:size]


def merged_gathers(roots: Sequence[Expr]) -> dict[Expr, Expr]:
    groups: dict[object, dict[int, Expr]] = {}
    for gather in find(roots, Op.LOAD):
        if gather.type.lanes >= 4 and not gather.type.is_bool and (place := _place(gather)):
            groups.setdefault(place[0], {})[place[1]] = gather
    replacements: dict[Expr, Expr] = {}
    for run in (run for group in groups.values() for run in _runs(group)):
        first, lanes = run[0], run[0].type.lanes * len(run)
        index = intrinsic(RUNS, INT32.with_lanes(lanes), first.args[0])
        whole = load(first.data, first.type.with_lanes(lanes), index)
        replacements |= {each: shuffle((whole,), range(start, lanes, len(run))) for start, each in enumerate(run)}
    return replacements
