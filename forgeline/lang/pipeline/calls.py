"""References to the values of Funcs and buffers: what `f[x, y]` is."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from forgeline.contract.frozen import frozen
from forgeline.ir import expr as ir
from forgeline.ir.expr import Op
from forgeline.ir.types import INT32
from forgeline.lang import promotion
from forgeline.lang.expr import Expr, ExprLike, to_ir, wrap
from forgeline.lang.pipeline.state import FuncState, Source
from forgeline.lang.pipeline.variables import PLACEHOLDER, implicit_vars
from forgeline.lang.sites import fail
from forgeline.lang.tuples import TupleLike, is_sequence


def coordinates(source: Source, key: Any) -> tuple[ir.Expr, ...]:
    """An index as int32 expressions, with any `_` still in it."""
    args = []
    for position, item in enumerate(key if key.__class__ is tuple or is_sequence(key) else (key,), 1):
        arg = to_ir(item, f'argument {position} in the call to "{source.label}"')
        if not INT32.holds(arg.type):
            fail(
                f'Implicit cast from {arg.type} to int in argument {position} in call to "{source.label}" is not '
                "allowed. Use an explicit cast."
            )
        args.append(promotion.cast(INT32, arg))
    if args.count(PLACEHOLDER) > 1:
        fail(f'The call to "{source.label}" has more than one placeholder `_`.')
    return tuple(args)


def fill_placeholder(args: Sequence[ir.Expr], dimensions: int) -> tuple[ir.Expr, ...]:
    """Replace `_` by as many implicit variables as it takes to reach this many dimensions."""
    if PLACEHOLDER not in args:
        return tuple(args)
    position = args.index(PLACEHOLDER)
    return (*args[:position], *implicit_vars(dimensions - len(args) + 1), *args[position + 1 :])


def own_point(source: Source) -> list[ir.Expr]:
    """A Func's variables, or the implicit ones for a buffer."""
    return list(map(ir.var, source.vars)) if isinstance(source, FuncState) else implicit_vars(source.dimensions or 0)


def loads(source: Source, args: Sequence[ir.Expr]) -> tuple[ir.Expr, ...]:
    """The source's values at a point."""
    if not source.buffers or source.dimensions is None:
        fail(f'Can\'t call Func "{source.label}" because it has not yet been defined.')
    point = fill_placeholder(args, source.dimensions)
    if len(point) != source.dimensions:
        kind = "Func" if isinstance(source, FuncState) else "Buffer"
        fail(
            f'{kind} "{source.label}" was called with {len(point)} arguments, but was defined with {source.dimensions}.'
        )
    return tuple([ir.load(name, type_, *point) for name, type_ in zip(source.buffers, source.types, strict=True)])


def load_buffer(source: Source, key: object) -> Expr:
    return wrap(loads(source, coordinates(source, key))[0])


@frozen(eq=False)
class FirstUpdate(ExprLike):
    """`f[x] + e` before `f` is defined. Assigned to `f[x]`, it also defines `f` as the operator's identity."""

    ref: FuncRef
    op: Op
    operand: ir.Expr

    def _ir(self) -> ir.Expr:
        return promotion.arithmetic(self.op, self.ref._ir(), self.operand)


def _or_first_update(op: Op, method: Any) -> Any:
    def apply(self: FuncRef, other: object) -> Any:
        return method(self, other) if self.func.is_defined else FirstUpdate(self, op, to_ir(other))

    return apply


class FuncRef(TupleLike, ExprLike):
    __slots__ = ("args", "func")

    def __init__(self, func: FuncState, key: object) -> None:
        self.func, self.args = func, coordinates(func, key)
        if func.is_defined:
            self._members()  # A wrong number of arguments is reported on the line that has it.

    def _members(self) -> tuple[ir.Expr, ...]:
        return loads(self.func, self.args)

    def _ir(self) -> ir.Expr:
        values = self._members()
        if len(values) > 1:
            fail(
                f'Can\'t convert a reference Func "{self.func.label}" to an Expr, because {self.func.label} returns '
                "a Tuple. Pick a member, as in `f[x][0]`."
            )
        return values[0]

    __add__ = _or_first_update(Op.ADD, ExprLike.__add__)
    __sub__ = _or_first_update(Op.SUB, ExprLike.__sub__)
    __mul__ = _or_first_update(Op.MUL, ExprLike.__mul__)
    __truediv__ = _or_first_update(Op.DIV, ExprLike.__truediv__)

    def __getitem__(self, index: int) -> FuncTupleElementRef:
        if len(self) == 1:
            fail(f'Can\'t index into a reference to Func "{self.func.label}", because it does not return a Tuple.')
        return FuncTupleElementRef(self._member(index, f'reference to Func "{self.func.label}"'))


class FuncTupleElementRef(ExprLike):
    __slots__ = ("_load",)

    def __init__(self, load: ir.Expr) -> None:
        self._load = load

    def _ir(self) -> ir.Expr:
        return self._load

    def index(self) -> int:
        return int(self._load.data.part)
