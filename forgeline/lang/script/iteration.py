"""What a `for` can run over. Each kind emits its own loop, and has the loop's body read wherever it has an item."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import ClassVar

from forgeline.contract.errors import ForgelineError
from forgeline.contract.frozen import frozen
from forgeline.ir.expr import ZERO, Expr, Op, cast, const, constant_of, lt, minimum, ne, select
from forgeline.ir.stmt import Fault
from forgeline.ir.types import INT32
from forgeline.lang.script import arrays, scalars, values
from forgeline.lang.script.arrays import View
from forgeline.lang.script.code import Code, folded
from forgeline.lang.script.scalars import Symbolic, Value, arithmetic, describe

Consumer = Callable[[Value], None]

_MOST_UNROLLED_ITEMS = 8


@frozen
class Items(Symbolic):
    """A stream that has been called, or the like. Running it emits its code."""

    run: Callable[[Consumer], None]
    kind: ClassVar[str] = "an iterator"


@frozen
class Indexed(Symbolic):
    """The items at the positions from `begin` up to `end`."""

    begin: Expr
    end: Expr
    item: Callable[[Expr], Value]
    kind: ClassVar[str] = "an iterator"

    @property
    def count(self) -> Expr:
        """Unsigned, since a range may have more items than its type has positive values."""
        unsigned = self.begin.type.with_kind("uint")
        return folded(select(lt(self.begin, self.end), cast(unsigned, self.end) - cast(unsigned, self.begin), 0))

    def nth(self, number: Expr) -> Value:
        return self.item(arithmetic(Op.ADD, self.begin, cast(self.begin.type, number)))


def make_range(code: Code, *given: Value) -> Indexed:
    if not 1 <= len(given) <= 3:
        raise ForgelineError("range takes one to three arguments")
    for value in given:
        arrays.integer(value, "an argument of range")
    ends = (0, *given) if len(given) == 1 else given
    start, stop, step = (code.hold(end, "limit") for end in scalars.operands(*(*ends, 1)[:3]))
    if constant_of(step) == 1:
        return Indexed(start, stop, lambda position: position)
    code.check(ne(step, 0), Fault.REQUIREMENT, "the step of a range must not be zero")
    goes_down = folded(lt(step, 0))
    span = Indexed(folded(select(goes_down, stop, start)), folded(select(goes_down, start, stop)), lambda _: None).count
    count = select(ne(span, 0), (span - 1) // folded(cast(span.type, scalars.absolute(step))) + 1, 0)
    return Indexed(
        const(0, count.type),
        code.hold(count, "limit"),
        lambda turn: arithmetic(Op.ADD, start, arithmetic(Op.MUL, cast(step.type, turn), step)),
    )


def indexed(code: Code, value: Value) -> Indexed:
    if isinstance(value, Indexed):
        return value
    if isinstance(value, range):
        return make_range(code, value.start, value.stop, value.step)
    if isinstance(value, tuple) and not values.is_known(value):
        members = values.held(code, value)
        return Indexed(ZERO, const(len(value)), lambda position: pick(members, position))
    is_table = values.is_known(value) and (isinstance(value, tuple | list) or hasattr(value, "__array__"))
    view = arrays.table(code, "a table", value) if is_table else value
    if not isinstance(view, View) or not view.axes:
        raise ForgelineError(f"a range, an array or a tuple is needed here, not {describe(value)}")
    return Indexed(ZERO, view.shape[0], lambda position: arrays.read(code, view.at(code.hold(position, "index"))))


def pick(members: Sequence[Value], position: Expr) -> Value:
    """One of a tuple's members, by a position that is in range."""
    if all(isinstance(member, tuple) and len(member) == len(members[0]) for member in members):
        return tuple(pick(column, position) for column in zip(*members, strict=True))
    type_ = values.common_type(members)
    result, *others = (values.coerced(member, type_, "a member") for member in members)
    for number, other in enumerate(others, 1):
        result = select(ne(position, number), result, other)
    return result


def iterate(code: Code, value: Value, consume: Consumer, name: str = "index") -> None:
    if isinstance(value, Items):
        value.run(consume)
    elif isinstance(value, tuple) and len(value) <= _MOST_UNROLLED_ITEMS:
        for member in values.held(code, value):
            if code.assigned is not None:
                consume(member)
    else:
        items = indexed(code, value)
        with code.counting(items.begin, items.end, name) as position:
            consume(items.item(position))


def make_enumerate(code: Code, iterable: Value, start: Value = 0) -> Items:
    first = code.hold(arrays.integer(start, "the start of enumerate"))

    def run(consume: Consumer) -> None:
        number = code.variable("number", first.type)
        code.store(number, first)

        def numbered(item: Value) -> None:
            consume((number, item))
            code.store(number, arithmetic(Op.ADD, number, const(1, number.type)))

        iterate(code, iterable, numbered)

    return Items(run)


def make_zip(code: Code, first: Value, *others: Value, strict: bool = False) -> Indexed:
    parts = [indexed(code, part) for part in (first, *others)]
    counts = scalars.operands(*(part.count for part in parts))
    for count in counts[1:] if strict else ():
        code.check(scalars.equal(count, counts[0]), Fault.REQUIREMENT, "the arguments of zip differ in length")
    shortest = functools.reduce(minimum, counts)
    return Indexed(const(0, shortest.type), shortest, lambda turn: tuple(part.nth(turn) for part in parts))


def make_reversed(code: Code, sequence: Value) -> Indexed:
    items = indexed(code, sequence)
    return Indexed(const(0, items.count.type), items.count, lambda turn: items.nth(items.count - 1 - turn))


def length(code: Code, sized: Value) -> Value:
    if isinstance(sized, tuple):
        return len(sized)
    return sized.shape[0] if isinstance(sized, View) and sized.axes else cast(INT32, indexed(code, sized).count)
