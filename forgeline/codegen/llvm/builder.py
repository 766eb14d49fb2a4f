"""One LLVM function in the making.

An instruction without effects is emitted only if an equal one does not dominate it, and goes before the outermost
loop in which its operands do not change. That is cheap here, and spares most functions LLVM's costliest passes.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from forgeline.codegen.llvm.syntax import NULL, Value, global_name
from forgeline.codegen.llvm.unit import Unit

_OPERAND = re.compile(r"%v\d+")


class _Preheader(NamedTuple):
    lines: list[str]
    scope: list[str]


class Builder:
    """Instructions go at the end, or in the prologue, which comes first unless `place_prologue` is called."""

    def __init__(self, unit: Unit) -> None:
        self.unit = unit
        self.machine = unit.machine
        self.current = "entry"
        self.needs_all_passes = False  # Whether its loops hold work that only LLVM's analyses can save.
        self._numbers = itertools.count()
        self._slots: dict[str, str] = {}
        self._scratch: dict[str, Value] = {}
        self._prologue: list[str] = []
        self._lines: list[str] = []
        self._chunks = [self._prologue, self._lines]
        self._preheaders: list[_Preheader] = []
        self._levels: dict[str, int] = {}
        self._available: dict[str, Value] = {}
        self._scope: list[str] = []

    @property
    def depth(self) -> int:
        """How many loops are open."""
        return len(self._preheaders)

    def level(self, value: Value) -> int:
        """The depth at which a value is computed."""
        return self._levels.get(value.text, 0)

    def number(self) -> int:
        """One that this function has not used."""
        return next(self._numbers)

    def name(self) -> str:
        name = f"%v{next(self._numbers)}"
        self._levels[name] = len(self._preheaders)
        return name

    def emit(self, instruction: str) -> None:
        self._lines.append(instruction)

    def assign(self, type_: str, instruction: str) -> Value:
        name = self.name()
        self._lines.append(f"{name} = {instruction}")
        return Value(type_, name)

    def pure(self, type_: str, instruction: str) -> Value:
        """An instruction that has no effect, cannot trap and reads no memory."""
        if instruction in self._available:
            return self._available[instruction]
        level, levels = 0, self._levels
        for operand in _OPERAND.findall(instruction):
            if levels[operand] > level:
                level = levels[operand]
        lines, scope = self._preheaders[level] if level < len(self._preheaders) else (self._lines, self._scope)
        name = f"%v{next(self._numbers)}"
        value = self._available[instruction] = Value(type_, name)
        levels[name] = level
        lines.append(f"{name} = {instruction}")
        scope.append(instruction)
        return value

    @contextmanager
    def conditional(self) -> Iterator[None]:
        """Wrap code that does not dominate what follows it."""
        outer, self._scope = self._scope, []
        yield
        for instruction in self._scope:
            del self._available[instruction]
        self._scope = outer

    @contextmanager
    def apart(self) -> Iterator[None]:
        """Wrap code that is in no loop, and that nothing else is known to dominate."""
        saved = self._preheaders, self._available, self._scope
        self._preheaders, self._available, self._scope = [], {}, []
        yield
        self._preheaders, self._available, self._scope = saved

    def convert(self, operation: str, value: Value, type_: str) -> Value:
        return value if value.type == type_ else self.pure(type_, f"{operation} {value} to {type_}")

    def opaque(self, value: Value) -> Value:
        """The same integer, through a call that costs nothing and that LLVM's analyses do not look into."""
        if value.is_constant or self.machine.family == "gpu":
            return value
        return self.call(value.type, f"llvm.expect.{value.type}", value, Value(value.type, "0"), is_pure=True)

    def load(self, type_: str, pointer: Value) -> Value:
        return self.assign(type_, f"load {type_}, {pointer}")

    def store(self, value: Value, pointer: Value) -> None:
        self.emit(f"store {value}, {pointer}")

    def offset(self, pointer: Value, element: str, index: Value | int) -> Value:
        if index == 0:
            return pointer
        operand = f"i64 {index}" if isinstance(index, int) else index
        return self.pure(pointer.type, f"getelementptr {element}, {pointer}, {operand}")

    def slot(self, type_: str, align: int = 8) -> Value:
        """Stack memory that lasts as long as the function."""
        with self.apart():
            name = self.name()
        self._slots[name] = f"{name} = alloca {type_}, align {align}"
        return Value("ptr", name)

    def resize_zeroed(self, slot: Value, element: str, count: int) -> None:
        """Make a slot an array that starts as zeros."""
        type_ = f"[{count} x {element}]"
        self._slots[slot.text] = f"{slot.text} = alloca {type_}\nstore {type_} zeroinitializer, {slot}"

    def fill(self, array: Value, values: Sequence[Value]) -> Value:
        for position, value in enumerate(values):
            self.store(value, self.offset(array, value.type, position))
        return array

    def scratch(self, values: Sequence[Value]) -> Value:
        """The address of a copy of values of one type, which lasts until the next copy of the same shape."""
        if not values:
            return NULL
        type_ = f"[{len(values)} x {values[0].type}]"
        if type_ not in self._scratch:
            self._scratch[type_] = self.slot(type_)
        return self.fill(self._scratch[type_], values)

    def call(self, result: str, name: str, *args: Value, attributes: str = "", is_pure: bool = False) -> Value:
        """Call a function, declaring it as it is first called. `result` may start with attributes of its own."""
        callee = global_name(name)
        self.unit.declare(name, f"declare {result} {callee}({', '.join(arg.type for arg in args)}) {attributes}")
        instruction = f"call {result} {callee}({', '.join(map(str, args))})"
        if result == "void":
            self.emit(instruction)
            return Value("void", "")
        type_ = result if result.endswith(">") else result.split()[-1]
        return self.pure(type_, instruction) if is_pure else self.assign(type_, instruction)

    def label(self, hint: str) -> str:
        return f"{hint}{next(self._numbers)}"

    def start(self, label: str) -> None:
        self.current = label
        self._lines.append(f"{label}:")

    def jump(self, label: str) -> None:
        self.emit(f"br label %{label}")

    def fall_into(self, label: str) -> None:
        self.jump(label)
        self.start(label)

    def branch(self, condition: Value, if_true: str, if_false: str, *, is_rare: bool = False) -> None:
        weights = ", !prof " + self.unit.metadata('!"branch_weights", i32 1, i32 2000') if is_rare else ""
        self.emit(f"br {condition}, label %{if_true}, label %{if_false}{weights}")

    def phi(self, *incoming: tuple[Value, str]) -> Value:
        type_ = incoming[0][0].type
        return self.assign(type_, f"phi {type_} " + ", ".join(f"[{value.text}, %{at}]" for value, at in incoming))

    def _leave_gap(self) -> list[str]:
        """The lines so far, to which more can be added later."""
        lines, self._lines = self._lines, []
        self._chunks.append(self._lines)
        return lines

    @contextmanager
    def loop(self) -> Iterator[None]:
        """Wrap a loop, from the jump into it to the end of its last block."""
        self._preheaders.append(_Preheader(self._leave_gap(), self._scope))
        with self.conditional():
            yield
        self._preheaders.pop()

    @contextmanager
    def counted_loop(self, begin: Value, end: Value) -> Iterator[tuple[Value, str, str]]:
        """Gives the counter, and the labels that go on to the next turn and leave the loop."""
        begin, end = self.opaque(begin), self.opaque(end)
        before, head, latch, done = (self.label(hint) for hint in ("before", "loop", "next", "done"))
        self.branch(self.pure("i1", f"icmp slt {begin}, {end.text}"), before, done)
        self.start(before)
        with self.conditional(), self.loop():
            following = Value("i32", self.name())
            self.fall_into(head)
            counter = self.phi((begin, before), (following, latch))
            yield counter, latch, done
            self.fall_into(latch)
            self.emit(f"{following.text} = add nsw {counter}, 1")
            self.branch(self.assign("i1", f"icmp ne {following}, {end.text}"), head, done)
        self.start(done)

    def place_prologue(self) -> None:
        """Put the prologue here, after what has been emitted so far."""
        self._chunks = [*self._chunks[1:], self._prologue]
        self._leave_gap()

    @contextmanager
    def prologue(self) -> Iterator[None]:
        """Emit straight-line code whose results every later instruction may use."""
        lines, self._lines = self._lines, self._prologue
        with self.apart():
            yield
        self._lines = lines

    def finish(self, prefix: str, name: str, parameters: Sequence[Value], attributes: str = "") -> None:
        """Add the function to the unit. `prefix` is its linkage, calling convention and result."""
        heading = f"define {prefix} {global_name(name)}({', '.join(map(str, parameters))}) #0 {attributes} {{"
        lines = [heading, "entry:", *self._slots.values(), *itertools.chain.from_iterable(self._chunks), "}"]
        self.unit.define(name, "\n".join(lines), self.needs_all_passes)
