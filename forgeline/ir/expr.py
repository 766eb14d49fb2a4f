"""Expressions: one interned node class, so that equal trees are one object and `is` compares them.

An expression is a graph with shared parts, so every walk must visit a node once (see `visit`).
Evaluating one has no effect and never traps, except for a LOAD out of range and an impure CALL.
"""

from __future__ import annotations

import enum
import struct
import threading
import weakref
import zlib
from collections.abc import Iterable, Sequence
from typing import Any

from forgeline.ir.types import BOOL, HANDLE, INT32, Number, Type


class Op(enum.IntEnum):
    """What a node does with its `args` and `data`. Operands have the node's type unless a comment says otherwise."""

    CONST = 0  # data: an int (0 or 1 for bool) or a float. Always scalar.
    VAR = 1  # data: its name.
    STRING = 2  # data: the text. A handle to it, NUL-terminated.
    CAST = 3  # Integers wrap; floats round toward zero (any value if out of range); to bool is `!= 0`.
    BITCAST = 4
    ADD = 5  # On floats, ADD to MOD have data STRICT when they may be neither contracted nor reassociated.
    SUB = 6
    MUL = 7
    DIV = 8  # Integers: Euclidean (the remainder is never negative), 0 for a zero divisor, and wraps.
    MOD = 9  # Integers: Euclidean, 0 for a zero divisor. Floats: a - b * floor(a / b).
    MIN = 10  # a if a < b else b
    MAX = 11  # a if a > b else b
    EQ = 12  # Comparisons give bool.
    NE = 13
    LT = 14
    LE = 15
    AND = 16  # AND to NOT are bitwise, on bools and integers.
    OR = 17
    XOR = 18
    NOT = 19
    SHL = 20  # The count is taken modulo the width.
    SHR = 21  # Arithmetic for signed types.
    SELECT = 22  # (condition, if_true, if_false); evaluates both. The condition may be a scalar for vectors.
    INTRINSIC = 23  # data: a name in `intrinsics.INTRINSICS`. Lane by lane.
    LOAD = 24  # data: the buffer. args: int32 coordinates, or once flat one int32 offset in elements, per lane.
    LOAD_IF = 25  # (mask, *indices): touches only the lanes whose mask is set; the others are 0.
    RAMP = 26  # (base, stride), both scalar.
    BROADCAST = 27  # (scalar,)
    SHUFFLE = 28  # data: a tuple of lane numbers into all args joined; they may differ in lanes or be scalars.
    REDUCE = 29  # (vector,); data: int(Op) of ADD, MUL, MIN, MAX, AND, OR or XOR. Joins adjacent groups of lanes.
    CALL = 30  # data: (name, is_pure). A C function or one of the module's; scalars of any type.
    ADDRESS = 31  # data: the buffer; args as for LOAD. A handle to that element in host memory (or in a kernel's).
    DESCRIPTOR = 32  # (host, shape); data: (type name, rank). A handle to a fresh fl_buffer_t on the stack, where
    # `shape` points at int32 (min, extent, stride, 0) for each dimension.
    GPU_ID = 33  # data: ("thread" or "block", axis). int32, in kernels only.
    WARP_SHUFFLE = 34  # (value, lane): `value` as that lane of this warp has it. All 32 lanes must take part.
    WARP_REDUCE = 35  # (value,); data as for REDUCE. Every lane of the warp gets the result.
    # Hints, which equal their first operand. The passes remove them.
    LIKELY = 36  # data: 1 to partition any loop on it, 0 for the innermost only.
    PROMISE = 37  # (value, low, high): the value is within the bounds. data: 1 if it takes all of them as it varies.
    # Pipeline definitions only. Lowering turns them into statements.
    UNDEF = 38  # A store of a value that depends on it is skipped.
    REQUIRE = 39  # (value, condition, *message): fails the call unless the condition holds.
    PRINT = 40  # (value, condition, *message): prints the parts, with spaces between, if the condition holds.
    # On the host only. data: ("arch",), that of the code which the GPU loaded, and ("processors",), its number of
    # multiprocessors, both int32; ("address", buffer), a uint64 that is aligned as the buffer is on the device.
    GPU_QUERY = 41


STRICT = 1
COMPARISONS = frozenset({Op.EQ, Op.NE, Op.LT, Op.LE})
LOADS = frozenset({Op.LOAD, Op.LOAD_IF})
ACCESSES = LOADS | {Op.ADDRESS}
IMPURE = "<impure>"  # Stands in `reads` when evaluating an expression has an effect.

_NOTHING: frozenset[str] = frozenset()
_NAMING = ACCESSES | {Op.VAR, Op.CALL, Op.DESCRIPTOR, Op.PRINT, Op.REQUIRE}  # These add to `free` or `reads`.


class _Entry(weakref.ref["Expr"]):
    """With `_forget`, what a WeakValueDictionary does, in half the time."""

    __slots__ = ("identity",)
    identity: object


_interned: dict[object, _Entry] = {}
_interning = threading.RLock()


def _forget(entry: _Entry, table: dict[object, _Entry] = _interned, lock: threading.RLock = _interning) -> None:
    with lock:  # The defaults outlive the module's globals when the interpreter shuts down.
        if table.get(entry.identity) is entry:
            del table[entry.identity]


class Expr:
    """Make one with `node` or the constructors below. None of them simplifies or promotes."""

    __slots__ = ("__weakref__", "affine", "args", "data", "depth", "free", "key", "op", "ops", "reads", "type")

    op: Op
    type: Type
    args: tuple[Expr, ...]
    data: Any
    key: int  # A hash of the structure, the same in every process: the basis of every canonical order.
    depth: int
    free: frozenset[str]  # The variables in it.
    reads: frozenset[str]  # The buffers that it loads from or takes an address in.
    ops: int  # Bit `1 << op` is set for every operation in it.
    affine: Any  # Cached by `arith`.

    def __repr__(self) -> str:
        parts = [repr(self.data)] * (self.data is not None) + [repr(a) if self.depth < 9 else "…" for a in self.args]
        return str(self.data) if self.op <= Op.VAR else f"{self.op.name.lower()}({', '.join(parts)})"

    def __reduce__(self) -> tuple[Any, ...]:
        return node, (self.op, self.type, self.args, self.data)

    def has(self, op: Op) -> bool:
        return bool(self.ops >> op & 1)

    def with_args(self, args: Sequence[Expr]) -> Expr:
        args = tuple(args)
        return self if args == self.args else node(self.op, self.type, args, self.data)

    def __add__(self, other: Operand) -> Expr:
        return binary(Op.ADD, self, other)

    def __sub__(self, other: Operand) -> Expr:
        return binary(Op.SUB, self, other)

    def __mul__(self, other: Operand) -> Expr:
        return binary(Op.MUL, self, other)

    def __floordiv__(self, other: Operand) -> Expr:
        return binary(Op.DIV, self, other)

    def __mod__(self, other: Operand) -> Expr:
        return binary(Op.MOD, self, other)

    def __and__(self, other: Operand) -> Expr:
        return binary(Op.AND, self, other)

    def __or__(self, other: Operand) -> Expr:
        return binary(Op.OR, self, other)

    def __neg__(self) -> Expr:
        return const(-0.0 if self.type.is_float else 0, self.type) - self

    def __invert__(self) -> Expr:
        return node(Op.NOT, self.type, (self,))


Operand = Expr | Number


def _data_key(data: object) -> int:
    if isinstance(data, str):
        return zlib.crc32(data.encode(errors="surrogatepass"))
    if isinstance(data, tuple):
        return hash(tuple(map(_data_key, data)))
    if isinstance(data, float):
        return int.from_bytes(struct.pack("<d", data), "little")
    return 2 * abs(data) + (data < 0) if isinstance(data, int) else 0


def node(op: Op, type_: Type, args: tuple[Expr, ...] = (), data: object = None) -> Expr:
    """The compiler spends a quarter of its time here."""
    plain = data
    if data is not None:
        if isinstance(data, str):
            plain = str.__str__(data)  # The table must keep nothing alive, and a name may point at its owner.
        elif isinstance(data, float):
            plain = _data_key(data)  # By its bits, since 0.0 == -0.0 and nan != nan.
    identity = (op, type_, plain, id(args[0]), id(args[1])) if len(args) == 2 else (op, type_, plain, *map(id, args))
    entry = _interned.get(identity)
    if entry is not None and (found := entry()) is not None:
        return found
    self = _new_node(op, type_, args, data)
    entry = _Entry(self, _forget)
    entry.identity = identity
    with _interning:
        if (rival := _interned.setdefault(identity, entry)) is not entry:
            if (found := rival()) is not None:
                return found
            _interned[identity] = entry
    return self


def _new_node(op: Op, type_: Type, args: tuple[Expr, ...], data: Any) -> Expr:
    free = reads = _NOTHING
    ops, depth, key = 1 << op, 0, hash((op, type_.key, 0 if data is None else _data_key(data)))
    for arg in args:
        if arg.free and not arg.free <= free:
            free = arg.free if free <= arg.free else free | arg.free
        if arg.reads and not arg.reads <= reads:
            reads = arg.reads if reads <= arg.reads else reads | arg.reads
        ops |= arg.ops
        key = hash((key, arg.key))
        if arg.depth > depth:
            depth = arg.depth
    if op in _NAMING:
        if op in ACCESSES:
            reads = reads | {data}
        elif op is Op.VAR:
            free = frozenset((data,))
        elif op is not Op.CALL or not data[1]:
            reads = reads | {IMPURE}
    self = Expr()
    self.op, self.type, self.args, self.data, self.affine = op, type_, args, data, None
    self.free, self.reads, self.ops, self.depth, self.key = free, reads, ops, depth + 1, key
    return self


def const(value: Number, type_: Type = INT32) -> Expr:
    """`value` as cast to the type; broadcast, for a vector type."""
    if type_ is INT32 and (small := _SMALL_INDICES.get(value)) is not None:
        return small
    scalar = node(Op.CONST, type_.element, (), type_.wrap(value))
    return scalar if type_.lanes == 1 else broadcast(scalar, type_.lanes)


def as_index(value: Operand) -> Expr:
    return value if isinstance(value, Expr) else const(value)


def constant_of(expr: Expr) -> Any:
    """The value of a constant or of a broadcast of one; otherwise None."""
    if expr.op is Op.BROADCAST:
        expr = expr.args[0]
    return expr.data if expr.op is Op.CONST else None


def var(name: str, type_: Type = INT32) -> Expr:
    return node(Op.VAR, type_, (), name)


def string(text: str) -> Expr:
    return node(Op.STRING, HANDLE, (), text)


def cast(type_: Type, value: Expr) -> Expr:
    type_ = type_.with_lanes(value.type.lanes)
    return value if value.type is type_ else node(Op.CAST, type_, (value,))


def bitcast(type_: Type, value: Expr) -> Expr:
    return value if value.type is type_ else node(Op.BITCAST, type_, (value,))


def _matched(a: Operand, b: Operand) -> tuple[Expr, Expr]:
    """Give a Python number the type of the other operand, and a scalar its lanes."""
    if not isinstance(a, Expr):
        a = const(a, b.type if isinstance(b, Expr) else INT32)
    if not isinstance(b, Expr):
        return a, const(b, a.type)
    if a.type is b.type:
        return a, b
    lanes = max(a.type.lanes, b.type.lanes)
    return broadcast(a, lanes), broadcast(b, lanes)


def binary(op: Op, a: Operand, b: Operand) -> Expr:
    pair = (a, b) if isinstance(a, Expr) and isinstance(b, Expr) and a.type is b.type else _matched(a, b)
    type_ = pair[0].type
    return node(op, BOOL.with_lanes(type_.lanes) if op in COMPARISONS else type_, pair)


def minimum(a: Operand, b: Operand) -> Expr:
    return binary(Op.MIN, a, b)


def maximum(a: Operand, b: Operand) -> Expr:
    return binary(Op.MAX, a, b)


def clamp(value: Expr, low: Operand, high: Operand) -> Expr:
    return maximum(minimum(value, high), low)


def eq(a: Operand, b: Operand) -> Expr:
    return binary(Op.EQ, a, b)


def ne(a: Operand, b: Operand) -> Expr:
    return binary(Op.NE, a, b)


def lt(a: Operand, b: Operand) -> Expr:
    return binary(Op.LT, a, b)


def le(a: Operand, b: Operand) -> Expr:
    return binary(Op.LE, a, b)


def all_of(conditions: Iterable[Expr]) -> Expr:
    result = TRUE
    for condition in conditions:
        result = condition if result is TRUE else result & condition
    return result


def any_of(conditions: Iterable[Expr]) -> Expr:
    result = FALSE
    for condition in conditions:
        result = condition if result is FALSE else result | condition
    return result


def select(condition: Expr, if_true: Operand, if_false: Operand) -> Expr:
    a, b = _matched(if_true, if_false)
    lanes = max(a.type.lanes, condition.type.lanes)
    return node(Op.SELECT, a.type.with_lanes(lanes), (condition, broadcast(a, lanes), broadcast(b, lanes)))


def intrinsic(name: str, type_: Type, *args: Expr) -> Expr:
    return node(Op.INTRINSIC, type_, args, name)


def load(buffer: str, type_: Type, *indices: Expr) -> Expr:
    return node(Op.LOAD, type_, indices, buffer)


def load_if(buffer: str, type_: Type, mask: Expr, *indices: Expr) -> Expr:
    return node(Op.LOAD_IF, type_, (mask, *indices), buffer)


def address_of(buffer: str, *indices: Expr) -> Expr:
    return node(Op.ADDRESS, HANDLE, indices, buffer)


def ramp(base: Expr, stride: Operand, lanes: int) -> Expr:
    return base if lanes == 1 else node(Op.RAMP, base.type.with_lanes(lanes), _matched(base, stride))


def broadcast(value: Expr, lanes: int) -> Expr:
    return value if value.type.lanes == lanes else node(Op.BROADCAST, value.type.with_lanes(lanes), (value,))


def shuffle(vectors: Sequence[Expr], lanes: Iterable[int]) -> Expr:
    picked = tuple(lanes)
    return node(Op.SHUFFLE, vectors[0].type.with_lanes(len(picked)), tuple(vectors), picked)


def concat(parts: Sequence[Expr]) -> Expr:
    return parts[0] if len(parts) == 1 else shuffle(parts, range(sum(part.type.lanes for part in parts)))


def reduce_lanes(op: Op, vector: Expr) -> Expr:
    return vector if vector.type.lanes == 1 else node(Op.REDUCE, vector.type.element, (vector,), int(op))


def call(name: str, type_: Type, *args: Expr, pure: bool = False) -> Expr:
    return node(Op.CALL, type_, args, (name, int(pure)))


def likely(value: Expr, *, innermost_only: bool = False) -> Expr:
    return node(Op.LIKELY, value.type, (value,), int(not innermost_only))


def promise(value: Expr, low: Expr, high: Expr, *, is_tight: bool = False) -> Expr:
    return node(Op.PROMISE, value.type, (value, low, high), 1 if is_tight else None)


_SMALL_INDICES: dict[Number, Expr] = {value: node(Op.CONST, INT32, (), value) for value in range(-8, 65)}
TRUE, FALSE = const(1, BOOL), const(0, BOOL)
ZERO, ONE = const(0), const(1)
