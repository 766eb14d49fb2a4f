"""From an index to pointers.

Index arithmetic does not overflow, so a sum can be added to a pointer term by term. What an inner loop does not change
goes first, as one term, and leaves the loop. A constant comes last, where it joins the addressing mode.
"""

from __future__ import annotations

from typing import NamedTuple

from forgeline.codegen.emit.function import Function
from forgeline.codegen.emit.gather import scalar_offsets
from forgeline.codegen.emit.program import host_address
from forgeline.codegen.expand.terms import narrowest
from forgeline.codegen.llvm.syntax import Value, stored_type_name
from forgeline.codegen.regroup.gathers import peel
from forgeline.ir.expr import ZERO, Expr, Op, constant_of
from forgeline.ir.types import Type

_MOST_TERMS = 12


class Index(NamedTuple):
    """`sum(added) - sum(subtracted) + offset`, and then in a vector `lane * stride` or `spread[lane]`."""

    added: tuple[Expr, ...]
    subtracted: tuple[Expr, ...]
    offset: int
    stride: Expr | None = None
    spread: Expr | None = None

    @property
    def operands(self) -> list[Expr]:
        return [*self.added, *self.subtracted, *(part for part in (self.stride, self.spread) if part is not None)]

    @property
    def step(self) -> int | None:
        """The stride, if it is a constant."""
        return None if self.stride is None else constant_of(self.stride)


def split_index(fn: Function, index: Expr) -> Index:
    if index.type.lanes == 1:
        return _split_sum(fn, [(index, 1)])
    terms, index = peel(index)
    if index.op not in (Op.RAMP, Op.BROADCAST):
        return _split_sum(fn, terms)._replace(spread=index)
    stride = index.args[1] if index.op is Op.RAMP else ZERO
    return _split_sum(fn, [*terms, (index.args[0], 1)])._replace(stride=stride)


def _split_sum(fn: Function, pending: list[tuple[Expr, int]]) -> Index:
    if len(pending) == 1 and pending[0][0].op is Op.CONST:
        return Index((), (), pending[0][0].data * pending[0][1])
    terms: dict[int, list[Expr]] = {1: [], -1: []}
    offset = 0
    while pending:
        term, sign = pending.pop()
        if term.op is Op.CONST:
            offset += sign * term.data
        elif term.op in (Op.ADD, Op.SUB) and _is_worth_splitting(
            fn, term, len(pending) + sum(map(len, terms.values()))
        ):
            pending += [(term.args[1], sign if term.op is Op.ADD else -sign), (term.args[0], sign)]
        else:
            terms[sign].append(term)
    return Index(tuple(terms[1]), tuple(terms[-1]), offset)


def _is_worth_splitting(fn: Function, term: Expr, count: int) -> bool:
    # On a GPU a 64-bit addition is two instructions, so only constants are split off.
    return any(arg.op is Op.CONST for arg in term.args) or (
        fn.machine.family != "gpu" and count < _MOST_TERMS and fn.changes_fastest(term)
    )


def first_address(fn: Function, buffer: str, type_: Type, index: Index) -> Value:
    """The address of lane 0, or of the element from which the spread counts."""
    element = stored_type_name(type_.element)
    pointer = fn.lookup(host_address(buffer))
    if not index.added and not index.subtracted:
        return fn.offset(pointer, element, index.offset)
    terms = [(term, False) for term in index.added] + [(term, True) for term in index.subtracted]
    for term, is_subtracted in sorted(terms, key=lambda pair: fn.level(fn.value(pair[0]))):
        count = fn.value(term)
        if fn.is_invariant(count) or index.spread is not None:
            # Strength reduction would take it apart, slowly, and add the pieces in each turn or for each lane.
            count = fn.opaque(count)
        if is_subtracted:
            count = fn.pure("i64", f"sub nsw i64 0, {fn.convert('sext', count, 'i64').text}")
        pointer = fn.offset(pointer, element, count)
    return fn.offset(pointer, element, index.offset)


def scalar_address(fn: Function, buffer: str, type_: Type, index: Expr) -> Value:
    return first_address(fn, buffer, type_, split_index(fn, index))


def lane_addresses(fn: Function, first: Value, type_: Type, index: Index) -> list[Value]:
    element = stored_type_name(type_.element)
    if index.spread is not None:
        spread = narrowest(index.spread)
        return [fn.offset(first, element, at) for at in scalar_offsets(fn, fn.value(spread), spread.type)]
    if index.step is not None:
        return [fn.offset(first, element, lane * index.step) for lane in range(type_.lanes)]
    addresses = [first]
    while index.stride is not None and len(addresses) < type_.lanes:
        addresses.append(fn.offset(addresses[-1], element, fn.value(index.stride)))
    return addresses
