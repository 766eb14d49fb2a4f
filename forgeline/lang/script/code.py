"""The code that has been read so far, with its variables, arrays and callees."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

from forgeline.arith.fold import fold
from forgeline.contract.errors import ForgelineError
from forgeline.contract.frozen import frozen
from forgeline.contract.target import Target
from forgeline.ir.expr import FALSE, ONE, TRUE, ZERO, Expr, Op, cast, const, constant_of, load, lt, minimum
from forgeline.ir.module import Constant
from forgeline.ir.stmt import Allocate, Assert, Dim, Fault, If, Memory, Odds, Stmt, Store
from forgeline.ir.types import INT64, Type
from forgeline.ir.visit import find, rewrite
from forgeline.lang.definition import Body
from forgeline.lang.script.flow import Counted, Leave, Region
from forgeline.lang.script.source import Source

MOST_STATEMENTS = 10_000
_TOO_MANY_ELEMENTS = 2**31  # A size stops here, so that it cannot wrap round to one that is allowed.

# The names that surely have a value, each with the frame that it is in. None stands for a place that is never reached.
Assigned = frozenset[tuple[int, str]] | None


def folded(expr: Expr) -> Expr:
    """With the operations on constants done."""
    return rewrite(expr, lambda part: fold(part) or part, lambda part: part.depth < 8)


@frozen
class Local:
    """A variable or an array. Its shape, in NumPy's order, depends on the function's arguments alone."""

    name: str
    type: Type
    shape: tuple[Expr, ...] = ()

    @property
    def dims(self) -> tuple[Dim, ...]:
        dims, stride = [], ONE
        for extent in reversed(self.shape):
            dims.append(Dim(ZERO, extent, stride))
            stride = folded(stride * extent)
        return tuple(dims)

    @property
    def size(self) -> Expr:
        size = const(1, INT64)
        for extent in self.shape:
            size = folded(minimum(size * cast(INT64, extent), _TOO_MANY_ELEMENTS))
        return size

    def fits_in(self, most_bytes: int) -> bool:
        size = constant_of(self.size)
        return size is not None and 0 < size * self.type.bytes <= most_bytes

    def allocation(self, memory: Memory = Memory.AUTO) -> Allocate:
        return Allocate(self.name, self.type, self.size, self.dims, memory)


@dataclass
class Callees:
    """What is compiled apart and then called."""

    target: Target
    bodies: dict[str, Body] = field(default_factory=dict)
    names: dict[str, str] = field(default_factory=dict)  # Both by symbol.
    _symbols: dict[object, str] = field(default_factory=dict)

    def symbol(self, name: str, key: object) -> tuple[str, bool]:
        """The symbol of what `key` stands for, and whether this is the first time that it is asked for."""
        is_new = key not in self._symbols
        symbol = self._symbols.setdefault(key, f"fl_callee_{len(self._symbols)}")
        self.names[symbol] = name
        return symbol, is_new


def _meet(a: Assigned, b: Assigned) -> Assigned:
    return b if a is None else a if b is None else a & b


class Code:
    """Without `callees`, the code is to be inlined in a pipeline or a kernel, where a failed check stops nothing."""

    def __init__(self, callees: Callees | None) -> None:
        self.callees = callees
        self.block: list[Stmt] = []
        self.locals: list[Local] = []
        self.constants: dict[str, Constant] = {}
        self.assigned: Assigned = frozenset()
        self.call_depth = ZERO
        self.counters: set[str] = set()  # The variables of counted loops, and those that hold functions of them.
        self.sources: dict[object, Source] = {}  # Of the plain functions that have been called.
        self._uses: dict[str, int] = {}
        self._exits: dict[str, Assigned] = {}
        self._statements = 0
        self._from_data: set[str] = set()  # The variables that an array's elements have flowed into so far.

    @property
    def is_embedded(self) -> bool:
        return self.callees is None

    def fresh_name(self, wanted: str) -> str:
        """The `$` keeps it apart from the arguments."""
        self._uses[wanted] = self._uses.get(wanted, 0) + 1
        return f"{wanted}${self._uses[wanted]}"

    def emit(self, stmt: Stmt) -> None:
        self._statements += 1
        if self._statements > MOST_STATEMENTS:
            raise ForgelineError(
                f"with its calls inlined, this makes over {MOST_STATEMENTS:,} statements. "
                "Mark a large function that is called often with @fl.function(inline=False)"
            )
        self.block.append(stmt)

    def local(self, name: str, type_: Type, shape: tuple[Expr, ...] = ()) -> Local:
        self.locals.append(Local(self.fresh_name(name), type_, shape))
        return self.locals[-1]

    def variable(self, name: str, type_: Type) -> Expr:
        """A new variable, as the expression that reads it."""
        return load(self.local(name, type_).name, type_)

    def store(self, variable: Expr, value: Expr) -> None:
        self.emit(Store(variable.data, variable.args, value))
        if self._depends_on_data(value):
            self._from_data.add(variable.data)

    def _depends_on_data(self, value: Expr) -> bool:
        return not self._from_data.isdisjoint(value.reads) or any(access.args for access in find(value, Op.LOAD))

    def odds(self, condition: Expr, then: Sequence[Stmt], otherwise: Sequence[Stmt]) -> Odds:
        """A carry, which updates several variables now and then by a rule that reads no array, falls into a pattern.

        As selects, each update would wait for the comparison before it.
        """
        updates = [stmt for stmt in then if isinstance(stmt, Store) and stmt.buffer in stmt.value.reads]
        is_carry = len(updates) > 1 and not otherwise and not self._depends_on_data(condition)
        return Odds.PATTERNED if is_carry and not self.is_embedded else Odds.UNKNOWN

    def hold(self, value: Expr, name: str = "value") -> Expr:
        """The value as it is now, whatever is stored later."""
        if not value.reads:
            return value
        variable = self.variable(name, value.type)
        self.store(variable, value)
        if value.reads <= self.counters:
            self.counters.add(variable.data)
        return variable

    def check(self, condition: Expr, fault: Fault, *message: str | Expr) -> None:
        if folded(condition) is not TRUE:
            # Vector lanes fail together, so their message can show no values.
            parts = ["?" if self.is_embedded and isinstance(part, Expr) else part for part in message]
            self.emit(Assert(condition, fault, tuple(parts)))

    @contextmanager
    def into(self, block: list[Stmt]) -> Iterator[list[Stmt]]:
        outer, self.block = self.block, block
        try:
            yield block
        finally:
            self.block = outer

    def join(self, other: Assigned) -> None:
        """This place is also reached from one where `other` holds."""
        self.assigned = _meet(self.assigned, other)

    @contextmanager
    def region(self, *, repeats: bool = False, kind: Callable[..., Region] = Region) -> Iterator[str]:
        label = self.fresh_name("left")
        self._exits[label] = None
        with self.into([]) as body:
            yield label
        self.emit(kind(label, body, repeats))
        self.assigned = _meet(None if repeats else self.assigned, self._exits.pop(label))

    def leave(self, label: str, condition: Expr = TRUE) -> None:
        if condition is FALSE:
            return
        self._exits[label] = _meet(self._exits[label], self.assigned)
        self.emit(Leave(label) if condition is TRUE else If(condition, (Leave(label),)))
        if condition is TRUE:
            self.assigned = None

    @contextmanager
    def counting(self, begin: Expr, end: Expr, name: str = "index") -> Iterator[Expr]:
        """A loop by steps of one. Nothing in it may change `end` or the counter."""
        counter = self.variable(name, begin.type)
        self.store(counter, begin)
        self.counters.add(counter.data)
        surely_runs = folded(lt(begin, end)) is TRUE  # Then what its body assigns is set after it.
        with self.region(repeats=True, kind=partial(Counted, counter=counter, begin=begin, end=end)) as loop:
            self.leave(loop, FALSE if surely_runs else ~lt(counter, end))
            yield counter
            self.store(counter, counter + 1)
            self.leave(loop, ~lt(counter, end) if surely_runs else FALSE)
