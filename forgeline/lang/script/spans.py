"""The values that an integer takes inside a loop, as expressions that can be worked out before the loop starts.

Python's integers wrap here, so `arith` can say little about them. A span instead comes with the conditions under which
nothing wraps, for the caller to test at run time.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import NamedTuple

from forgeline.ir.expr import COMPARISONS, FALSE, TRUE, Expr, Op, binary, cast, const, constant_of, le, lt
from forgeline.ir.types import INT32, INT64
from forgeline.ir.visit import find
from forgeline.lang.script.code import folded
from forgeline.lang.script.scalars import arithmetic

Needs = frozenset[Hashable]  # Conditions, or whatever else the caller chooses to stand for some.

_DEEPEST = 40


class Span(NamedTuple):
    """With all its needs met, the value is within these int64 bounds, which are within int32's. None is no bound.

    An unsigned value may instead be what such a number wraps to.
    """

    low: Expr | None = None
    high: Expr | None = None
    needs: Needs = frozenset()

    @property
    def is_bounded(self) -> bool:
        return self.low is not None and self.high is not None


UNKNOWN = Span()


def needing(*conditions: Expr) -> Needs:
    return frozenset(map(folded, conditions)) - {TRUE}


def _wide(number: int) -> Expr:
    return const(number, INT64)


def _combined(op: Op, *bounds: Expr) -> Expr:
    """Sums and products wrap, since they are worked out whether or not their operands' needs are met."""
    apply = functools.partial(binary if op in (Op.MIN, Op.MAX, Op.DIV) else arithmetic, op)
    return functools.reduce(
        lambda a, b: folded(apply(a, b)), bounds if op not in (Op.MIN, Op.MAX) else dict.fromkeys(bounds)
    )


def _either(op: Op, a: Expr | None, b: Expr | None) -> Expr | None:
    return b if a is None else a if b is None else _combined(op, a, b)


def _both(op: Op, a: Expr | None, b: Expr | None) -> Expr | None:
    return None if a is None or b is None else _combined(op, a, b)


def union(a: Span, b: Span) -> Span:
    return a if a == b else Span(_both(Op.MIN, a.low, b.low), _both(Op.MAX, a.high, b.high), a.needs | b.needs)


def _fitting(low: Expr, high: Expr, needs: Needs = frozenset()) -> Span:
    return Span(low, high, needs | needing(le(INT32.minimum, low), le(high, INT32.maximum)))


def point(value: Expr) -> Span:
    """Of a value that can be read before the loop."""
    signed = value if value.type.bits < 32 else cast(value.type.with_kind("int"), value)
    wide = folded(cast(INT64, signed))
    return Span(wide, wide) if value.type.bits <= 32 else _fitting(wide, wide)


def _extreme(is_least: bool, a: Span, b: Span) -> Span:
    if is_least:
        return Span(_both(Op.MIN, a.low, b.low), _either(Op.MIN, a.high, b.high), a.needs | b.needs)
    return Span(_either(Op.MAX, a.low, b.low), _both(Op.MAX, a.high, b.high), a.needs | b.needs)


def _arithmetic(op: Op, a: Span, b: Span) -> Span:
    if a.low is None or a.high is None or b.low is None or b.high is None:
        return UNKNOWN
    if op is Op.MUL:
        corners = [_combined(op, x, y) for x in (a.low, a.high) for y in (b.low, b.high)]
        return _fitting(_combined(Op.MIN, *corners), _combined(Op.MAX, *corners), a.needs | b.needs)
    first, second = (b.low, b.high) if op is Op.ADD else (b.high, b.low)
    return _fitting(_combined(op, a.low, first), _combined(op, a.high, second), a.needs | b.needs)


def is_variable(value: Expr) -> bool:
    return value.op is Op.LOAD and not value.args


def _parts(condition: Expr, holds: bool) -> Iterable[tuple[Expr, bool]]:
    """Simpler conditions, and whether each holds, that all follow from this one."""
    if condition.op is Op.NOT:
        return _parts(condition.args[0], not holds)
    if condition.op is (Op.AND if holds else Op.OR):
        return [part for arg in condition.args for part in _parts(arg, holds)]
    if condition.op is Op.SELECT:  # As `and`, `or` and chained comparisons are read.
        first, *arms = condition.args
        taken, other = arms if holds else arms[::-1]
        if other in (first, FALSE if holds else TRUE):
            return [*_parts(first, holds), *_parts(taken, holds)]
    return [(condition, holds)]


class Spans:
    """What is known at one place in a loop. `changing` has the variables that the loop writes."""

    def __init__(self, changing: frozenset[str], known: Mapping[str, Span]) -> None:
        self._changing = changing
        self.known = known
        self._found: dict[Expr, Span] = {}

    def with_spans(self, spans: Mapping[str, Span]) -> Spans:
        return Spans(self._changing, {**self.known, **spans})

    def joined(self, other: Spans) -> Spans:
        return self.with_spans({name: union(self.known[name], other.known[name]) for name in self.known})

    def of(self, value: Expr) -> Span:
        if value not in self._found:
            self._found[value] = self._of(value) if value.type.is_integer and value.depth < _DEEPEST else UNKNOWN
        return self._found[value]

    def of_true_value(self, value: Expr) -> Span:
        """Not of a negative number that an unsigned one may stand for."""
        span = self.of(value)
        if value.type.kind == "int":
            return span
        if span.low is None or span.high is None:
            return UNKNOWN
        return span._replace(needs=span.needs | needing(le(0, span.low)))

    def unwrapped(self, value: Expr) -> Expr:
        """A bounded value as an int32, by arithmetic that LLVM may assume does not overflow."""
        if value.type.bits >= 32 and not self._is_invariant(value):
            if value.op in (Op.ADD, Op.SUB, Op.MUL):
                return binary(value.op, *map(self.unwrapped, value.args))
            if value.op is Op.CAST and self.of(value.args[0]).is_bounded:
                return self.unwrapped(value.args[0])
        return folded(cast(INT32, value))

    def given(self, condition: Expr, holds: bool) -> Spans:
        spans = self
        for part, is_true in _parts(condition, holds):
            spans = (
                spans._compared(part, is_true) if part.op in COMPARISONS else spans._steered(find(part, *COMPARISONS))
            )
        return spans

    def _is_invariant(self, value: Expr) -> bool:
        others = find(value, Op.LOAD, Op.CALL, Op.ADDRESS)
        return self._changing.isdisjoint(value.reads) and all(map(is_variable, others))

    def _of(self, value: Expr) -> Span:
        if self._is_invariant(value):
            return point(value)
        if value.type.bits < 32:
            return Span(_wide(int(value.type.minimum)), _wide(int(value.type.maximum)))
        if is_variable(value):
            return self.known[value.data]
        rule = _RULES.get(value.op)
        return rule(self, value) if rule else UNKNOWN

    def _compared(self, comparison: Expr, holds: bool) -> Spans:
        a, b = comparison.args
        movers = [side for side in (a, b) if not self._is_invariant(side)]
        if a.type.kind != "int" or comparison.op in (Op.EQ, Op.NE) or not all(map(is_variable, movers)):
            return self._steered([comparison])
        small, large = (a, b) if holds else (b, a)
        gap = _wide(int((comparison.op is Op.LT) == holds))
        below, above = self.of(small), self.of(large)
        needs, narrowed = below.needs | above.needs, {}
        if small in movers and above.high is not None:
            narrowed[small.data] = Span(
                below.low, _either(Op.MIN, below.high, _combined(Op.SUB, above.high, gap)), needs
            )
        if large in movers and below.low is not None:
            narrowed[large.data] = Span(
                _either(Op.MAX, above.low, _combined(Op.ADD, below.low, gap)), above.high, needs
            )
        return self.with_spans(narrowed)

    def _steered(self, comparisons: Iterable[Expr]) -> Spans:
        """A test such as `x + dx < width` may be all that keeps an index in range, so the spans here are too wide."""
        sides = [each.args for each in comparisons if all(self._is_linear(side) for side in each.args)]
        names = {name for pair in sides for side in pair for name in side.reads & self._changing}
        return self.with_spans(dict.fromkeys(names, UNKNOWN))

    def _is_linear(self, value: Expr) -> bool:
        moving = (each for each in find(value, Op.MOD, Op.AND, Op.LOAD) if not self._is_invariant(each))
        return self.of(value).is_bounded and all(map(is_variable, moving))


def _cast(spans: Spans, value: Expr) -> Span:
    (source,) = value.args
    span = spans.of_true_value(source) if value.type.bits > source.type.bits else spans.of(source)
    return span if span.is_bounded else UNKNOWN


def _select(spans: Spans, value: Expr) -> Span:
    condition, a, b = value.args
    if value.type.kind == "int" and condition.op in (Op.LT, Op.LE) and set(condition.args) == {a, b}:
        return _extreme(condition.args[0] is a, spans.of(a), spans.of(b))
    return union(spans.of(a), spans.of(b))


def _by_constant(spans: Spans, value: Expr) -> Span:
    source, operand = value.args
    number = constant_of(operand)
    if number is None or not 0 < number <= INT32.maximum:
        return UNKNOWN
    if value.op in (Op.MOD, Op.AND):
        return Span(_wide(0), _wide(number - (value.op is Op.MOD)))
    low, high, needs = spans.of_true_value(source)
    if low is None or high is None or (value.op is Op.SHR and number >= 32):
        return UNKNOWN
    divisor = _wide(1 << number if value.op is Op.SHR else number)
    return Span(_combined(Op.DIV, low, divisor), _combined(Op.DIV, high, divisor), needs)


def within(span: Span, extent: Expr) -> Needs:
    """What it takes for a bounded value to be an index from 0."""
    assert span.low is not None and span.high is not None
    return span.needs | needing(le(0, span.low), lt(span.high, cast(INT64, extent)))


def counted(begin: Span, end: Span) -> Span:
    if begin.low is None or end.high is None:
        return UNKNOWN
    return Span(begin.low, _combined(Op.SUB, end.high, _wide(1)), begin.needs | end.needs)


_RULES: dict[Op, Callable[[Spans, Expr], Span]] = {
    **dict.fromkeys((Op.ADD, Op.SUB, Op.MUL), lambda spans, value: _arithmetic(value.op, *map(spans.of, value.args))),
    **dict.fromkeys((Op.DIV, Op.MOD, Op.AND, Op.SHR), _by_constant),
    Op.CAST: _cast,
    Op.SELECT: _select,
}
