"""One LLVM function in the making."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from forgeline.codegen.llvm.syntax import NULL, Value, global_name
from forgeline.codegen.llvm.unit import Unit


class Builder:
    """Instructions go at the end, or in the prologue, which comes first unless `place_prologue` is called."""

    def __init__(self, unit: Unit) -> None:
        self.unit = unit
        self.machine = unit.machine
        self.current = "entry"
        self._numbers = itertools.count()
        self._slots: dict[str, str] = {}
        self._scratch: dict[str, Value] = {}
        self._prologue: list[str] = []
        self._prologue_at = 0
        self._lines: list[str] = []

    def number(self) -> int:
        """One that this function has not used."""
        return next(self._numbers)

    def name(self) -> str:
        return f"%v{next(self._numbers)}"

    def emit(self, instruction: str) -> None:
        self._lines.append(instruction)

    def assign(self, type_: str, instruction: str) -> Value:
        name = f"%v{next(self._numbers)}"
        self._lines.append(f"{name} = {instruction}")
        return Value(type_, name)

    def convert(self, operation: str, value: Value, type_: str) -> Value:
        return value if value.type == type_ else self.assign(type_, f"{operation} {value} to {type_}")

    def load(self, type_: str, pointer: Value) -> Value:
        return self.assign(type_, f"load {type_}, {pointer}")

    def store(self, value: Value, pointer: Value) -> None:
        self.emit(f"store {value}, {pointer}")

    def offset(self, pointer: Value, element: str, index: Value | int) -> Value:
        if index == 0:
            return pointer
        operand = f"i32 {index}" if isinstance(index, int) else index
        return self.assign(pointer.type, f"getelementptr {element}, {pointer}, {operand}")

    def slot(self, type_: str, align: int = 8) -> Value:
        """Stack memory that lasts as long as the function."""
        name = self.name()
        self._slots[name] = f"{name} = alloca {type_}, align {align}"
        return Value("ptr", name)

    def zeroed_array(self, array: Value, element: str, count: int) -> None:
        """Make `array` a slot that starts as zeros. A later call may change its size."""
        type_ = f"[{count} x {element}]"
        self._slots[array.text] = f"{array.text} = alloca {type_}\nstore {type_} zeroinitializer, {array}"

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

    def call(self, result: str, name: str, *args: Value, attributes: str = "") -> Value:
        """Call a function, declaring it as it is first called. `result` may start with attributes of its own."""
        callee = global_name(name)
        self.unit.declare(name, f"declare {result} {callee}({', '.join(arg.type for arg in args)}) {attributes}")
        instruction = f"call {result} {callee}({', '.join(map(str, args))})"
        if result == "void":
            self.emit(instruction)
            return Value("void", "")
        return self.assign(result if result.endswith(">") else result.split()[-1], instruction)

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

    @contextmanager
    def counted_loop(self, begin: Value, end: Value) -> Iterator[tuple[Value, str, str]]:
        """Gives the counter, and the labels that go on to the next turn and leave the loop."""
        head, latch, done = self.label("loop"), self.label("next"), self.label("done")
        following, before = Value("i32", self.name()), self.current
        self.branch(self.assign("i1", f"icmp slt {begin}, {end.text}"), head, done)
        self.start(head)
        counter = self.phi((begin, before), (following, latch))
        yield counter, latch, done
        self.fall_into(latch)
        self.emit(f"{following.text} = add nsw {counter}, 1")
        self.branch(self.assign("i1", f"icmp slt {following}, {end.text}"), head, done)
        self.start(done)

    def place_prologue(self) -> None:
        """Put the prologue here, after what has been emitted so far."""
        self._prologue_at = len(self._lines)

    @contextmanager
    def prologue(self) -> Iterator[None]:
        """Emit straight-line code whose results every later instruction may use."""
        lines, self._lines = self._lines, self._prologue
        yield
        self._lines = lines

    def finish(self, prefix: str, name: str, parameters: Sequence[Value], attributes: str = "") -> None:
        """Add the function to the unit. `prefix` is its linkage, calling convention and result."""
        heading = f"define {prefix} {global_name(name)}({', '.join(map(str, parameters))}) #0 {attributes} {{"
        at = self._prologue_at
        lines = [heading, "entry:", *self._slots.values(), *self._lines[:at], *self._prologue, *self._lines[at:], "}"]
        self.unit.define(name, "\n".join(lines))
