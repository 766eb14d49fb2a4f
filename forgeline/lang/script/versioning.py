"""Check an inner loop's indices once, before it starts, and run a copy without the checks if they all pass.

    for i in range(n):                  if 0 <= k and n - 1 + k < len(x):
        check 0 <= i + k < len(x)           for i in range(n): total += x[i + k]
        total += x[i + k]               else:
                                            the loop as it was

The copy can be vectorised. A negative index, or one that is out of range, takes the loop as it was, so every store
before a failed check still happens.

Where the same indices can all be checked before an outer loop, they are checked there first, since that is costly
beside a short row. Such a test is coarser, so the nest that it refuses still checks before each inner loop.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from forgeline.ir.expr import FALSE, Expr, Op, all_of, cast, constant_of, le, load, lt
from forgeline.ir.stmt import Block, If, Stmt, Store
from forgeline.ir.visit import all_exprs, find, map_stmt, walk
from forgeline.lang.script import spans as spanning
from forgeline.lang.script.flow import Counted, Indexing, Leave, Region, Yield
from forgeline.lang.script.spans import UNKNOWN, Needs, Span, Spans

_MOST_UNROLLED_TURNS = 16
_MOST_STATEMENTS = 600  # Beyond this, the checks are a small part of a turn, and a copy is slow to compile.


def version_loops(block: Sequence[Stmt], *, hoists: bool = True) -> Block:
    return tuple(_versioned(stmt, hoists=hoists) for stmt in block)


def _versioned(stmt: Stmt, *, hoists: bool) -> Stmt:
    if _is_long_loop(stmt):
        assert isinstance(stmt, Region)
        inside = list(walk(tuple(stmt.body)))
        if len(inside) <= _MOST_STATEMENTS and not any(isinstance(each, Yield) for each in inside):
            if _is_innermost(stmt):
                return _Loop(stmt).versioned(stmt)
            if hoists and (nest := _hoisted(stmt, inside)):
                return nest.versioned(_versioned(stmt, hoists=False))
    return map_stmt(stmt, None, lambda block: version_loops(block, hoists=hoists))


def _hoisted(outer: Region, inside: Sequence[Stmt]) -> _Loop | None:
    """If it leaves its inner loops nothing that they could check beforehand."""
    loops = [_Loop(each) for each in inside if isinstance(each, Region) and _is_innermost(each)]
    wanted = set[int]().union(*(each.proved for each in loops))
    return nest if wanted and wanted <= (nest := _Loop(outer)).proved else None


def _is_innermost(loop: Region) -> bool:
    return _is_long_loop(loop) and not any(map(_is_long_loop, walk(tuple(loop.body))))


def _is_long_loop(stmt: Stmt) -> bool:
    if isinstance(stmt, Counted):
        begin, end = constant_of(stmt.begin), constant_of(stmt.end)
        return begin is None or end is None or end - begin > _MOST_UNROLLED_TURNS
    return isinstance(stmt, Region) and stmt.repeats


class _Steady(NamedTuple):
    """A need: that the variable moves one way only in the loop, and never wraps round."""

    label: str
    name: str


def _without_casts(value: Expr) -> Expr:
    while value.op is Op.CAST and value.args[0].type.is_integer and value.args[0].type.bits == value.type.bits:
        value = value.args[0]
    return value


def _step(store: Store) -> tuple[Op, Expr] | None:
    """The operator and the amount, if it is `v += amount` or `v -= amount`."""
    value = _without_casts(store.value)
    if store.value.type.kind != "int" or value.op not in (Op.ADD, Op.SUB):
        return None
    is_update = _without_casts(value.args[0]) is load(store.buffer, store.value.type)
    return (value.op, cast(store.value.type, value.args[1])) if is_update else None


def _writes(body: Sequence[Stmt]) -> dict[str, list[Store | None]]:
    """Each variable's stores. None stands for a call that is given its address."""
    found: dict[str, list[Store | None]] = {}
    for stmt in walk(tuple(body)):
        if isinstance(stmt, Store) and not stmt.indices:
            found.setdefault(stmt.buffer, []).append(stmt)
    for address in find(all_exprs(tuple(body)), Op.ADDRESS):
        if not address.args:
            found.setdefault(address.data, []).append(None)
    return found


class _Loop:
    """Goes through the loop once, with spans that hold on every turn."""

    def __init__(self, loop: Region) -> None:
        self._loop = loop
        self._writes = _writes(loop.body)
        self._at_exits: dict[str, list[Spans]] = {}
        self._steady: dict[_Steady, Needs] = {}
        self._steps: dict[int, list[_Steady]] = {}  # By the identity of a store, as are the next.
        self._faster: dict[int, tuple[Stmt, Needs]] = {}
        self._indexings: dict[int, Needs] = {}
        before = {
            name: spanning.point(load(name, stores[0].value.type))
            if stores[0] is not None and stores[0].value.type.is_integer
            else UNKNOWN
            for name, stores in self._writes.items()
        }
        self._through_loop(self._loop, Spans(frozenset(before), before))
        conditions = {identity: self._conditions(needs) for identity, needs in self._indexings.items()}
        self._met = {identity: each for identity, each in conditions.items() if FALSE not in each}

    @property
    def proved(self) -> set[int]:
        """The identities of the indexings that the guard stands for."""
        return set(self._met)

    def versioned(self, otherwise: Stmt) -> Stmt:
        if not self._met:
            return otherwise
        guard = frozenset[Expr]().union(*self._met.values())
        fast = self._rewritten(self._loop, guard)
        return If(all_of(sorted(guard, key=lambda each: each.key)), (fast,), (otherwise,)) if guard else fast

    def _rewritten(self, stmt: Stmt, guard: frozenset[Expr]) -> Stmt:
        faster, needs = self._faster.get(id(stmt), (None, frozenset()))
        if faster and self._conditions(needs) <= guard:
            return faster
        return map_stmt(stmt, None, lambda block: tuple(self._rewritten(each, guard) for each in block))

    def _conditions(self, needs: Needs) -> frozenset[Expr]:
        """Steadiness is proved by induction, so it may rest on itself."""
        seen, pending = set(needs), list(needs)
        while pending:
            if isinstance(need := pending.pop(), _Steady):
                pending += self._steady[need] - seen
                seen |= self._steady[need]
        return frozenset(need for need in seen if isinstance(need, Expr))

    def _through(self, block: Sequence[Stmt], spans: Spans | None) -> Spans | None:
        """What is known after the block; None if nothing comes out of its end."""
        for stmt in block:
            if spans is None:
                break
            spans = self._through_one(stmt, spans)
        return spans

    def _through_one(self, stmt: Stmt, spans: Spans) -> Spans | None:
        match stmt:
            case Indexing(written=written, extent=extent, index=index):
                span, size = spans.of(written), spans.of(extent)
                if span.is_bounded and size.low is not None:
                    needs = self._indexings[id(stmt)] = spanning.within(span, size.low) | size.needs
                    self._faster[id(stmt)] = Store(index.data, (), spans.unwrapped(written)), needs
                return spans.with_spans({index.data: UNKNOWN})
            case Store(name, (), value):
                self._note_store(stmt, spans)
                return spans.with_spans({name: spans.of(value) if None not in self._writes[name] else UNKNOWN})
            case Leave(label):
                self._at_exits.setdefault(label, []).append(spans)
                return None
            case If(condition, then, otherwise):
                ends = [self._through(then, spans.given(condition, True))]
                ends.append(self._through(otherwise, spans.given(condition, False)))
                return self._after(stmt, spans, ends) if all(ends) else ends[0] or ends[1]
            case Region(label, body, repeats):
                if repeats:
                    self._through_loop(stmt, spans)
                end = None if repeats else self._through(body, spans)
                return self._after(stmt, spans, [end, *self._at_exits.pop(label, [])])
        return spans

    def _after(self, stmt: Stmt, before: Spans, ends: Sequence[Spans | None]) -> Spans | None:
        """What the statement does not write is as it was, whatever its conditions said on the way."""
        joined = None
        for end in filter(None, ends):
            joined = joined.joined(end) if joined else end
        return joined and before.with_spans({name: joined.known[name] for name in _writes([stmt])})

    def _through_loop(self, loop: Region, before: Spans) -> None:
        """A loop has no end to come out of; its exits are noted on the way."""
        spans = before.with_spans(dict(self._at_head(loop, before)))
        if isinstance(loop, Counted):  # Its counter's span says what its test would.
            self._at_exits[loop.label] = [spans]
            test = If(~lt(loop.counter, loop.end), (Leave(loop.label),))
            self._through([stmt for stmt in loop.body if stmt != test], spans)
        else:
            self._through(loop.body, spans)

    def _at_head(self, loop: Region, before: Spans) -> Iterator[tuple[str, Span]]:
        for name, stores in _writes(loop.body).items():
            steps = [store and _step(store) for store in stores]
            directions = {step and step[0] for step in steps}
            if isinstance(loop, Counted) and name == loop.counter.data:
                begin = loop.begin if constant_of(loop.begin) is not None else loop.counter
                yield name, spanning.counted(before.of_true_value(begin), before.of_true_value(loop.end))
            elif directions in ({Op.ADD}, {Op.SUB}):
                steady, (low, high, needs) = _Steady(loop.label, name), before.known[name]
                self._steady.setdefault(steady, frozenset())
                for store in stores:
                    self._steps.setdefault(id(store), []).append(steady)
                goes_up = Op.ADD in directions
                yield name, Span(low if goes_up else None, None if goes_up else high, needs | {steady})
            else:
                yield name, UNKNOWN

    def _note_store(self, store: Store, spans: Spans) -> None:
        span = spans.of(store.value)
        if span.is_bounded and store.value.type.bits >= 32:
            value = cast(store.value.type, spans.unwrapped(store.value))
            self._faster[id(store)] = replace(store, value=value), span.needs
        for steady in self._steps.get(id(store), ()):
            step = _step(store)
            amount = spans.of(step[1]).low if step else None
            is_safe = span.is_bounded and amount is not None
            self._steady[steady] |= span.needs | spanning.needing(le(0, amount) if is_safe and amount else FALSE)
