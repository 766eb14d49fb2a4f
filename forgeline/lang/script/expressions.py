"""Reading expressions. Whatever involves only constants, params and globals is worked out at once, by Python."""

from __future__ import annotations

import ast
import functools
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NoReturn

from forgeline.contract.errors import ForgelineError, blame
from forgeline.ir import expr as ir
from forgeline.ir.expr import FALSE, TRUE, Expr, Op, const, constant_of, select
from forgeline.ir.stmt import If, Stmt
from forgeline.lang.script import arrays, iteration, scalars, values
from forgeline.lang.script.annotations import leaves
from forgeline.lang.script.arrays import View
from forgeline.lang.script.code import Code, folded
from forgeline.lang.script.frame import Frame
from forgeline.lang.script.scalars import Value, compare, describe, equal, truth
from forgeline.lang.types import Type

_MOST_KNOWN_EXPONENT = 1024

_UNARY: dict[type[ast.unaryop], tuple[Callable[[Any], Any], Callable[[Value], Expr]]] = {
    ast.UAdd: (operator.pos, lambda value: scalars.operands(value)[0]),
    ast.USub: (operator.neg, lambda value: scalars.negated(*scalars.operands(value))),
    ast.Invert: (operator.invert, scalars.inverted),
}


def _contains(item: Value, members: Value) -> Expr:
    if not isinstance(members, tuple | list | set | frozenset):
        raise ForgelineError(f"`in` needs a tuple, not {describe(members)}")
    ordered = members if isinstance(members, tuple | list) else sorted(members)
    return ir.any_of(equal(item, member) for member in ordered)


def _is_same(a: Value, b: Value) -> Expr:
    if a is not None and b is not None:
        raise ForgelineError("`is` can only compare with None; use ==")
    return FALSE


_COMPARISONS: dict[type[ast.cmpop], tuple[Callable[[Any, Any], Any], Callable[[Value, Value], Expr]]] = {
    ast.Eq: (operator.eq, equal),
    ast.NotEq: (operator.ne, lambda a, b: ~equal(a, b)),
    ast.Lt: (operator.lt, functools.partial(compare, Op.LT)),
    ast.LtE: (operator.le, functools.partial(compare, Op.LE)),
    ast.Gt: (operator.gt, lambda a, b: compare(Op.LT, b, a)),
    ast.GtE: (operator.ge, lambda a, b: compare(Op.LE, b, a)),
    ast.In: (lambda a, b: a in b, _contains),
    ast.NotIn: (lambda a, b: a not in b, lambda a, b: ~_contains(a, b)),
    ast.Is: (operator.is_, _is_same),
    ast.IsNot: (operator.is_not, lambda a, b: ~_is_same(a, b)),
}

_ARRAY_ATTRIBUTES: dict[str, Callable[[View], Value]] = {
    "shape": lambda view: tuple(extent.data if extent.op is Op.CONST else extent for extent in view.shape),
    "ndim": lambda view: len(view.axes),
    "size": lambda view: folded(functools.reduce(operator.mul, view.shape, ir.ONE)),
    "dtype": lambda view: Type._of(view.type),
    "T": lambda view: replace(view, axes=view.axes[::-1]),
}


def unsupported(node: ast.AST) -> NoReturn:
    text = ast.unparse(node).splitlines()[0]
    raise ForgelineError(f"`{text}` is not supported in compiled Python ({type(node).__name__})")


def at_once(function: Callable[..., Any], *args: Value, **keywords: Value) -> Value:
    try:
        return function(*args, **keywords)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise ForgelineError(f"{type(error).__name__}: {error}") from None


class Expressions:
    """`call` reads a call, given what is called and its arguments."""

    def __init__(self, frame: Frame, call: Callable[[Frame, Value, list[Value], dict[str, Value]], Value]) -> None:
        self._frame = frame
        self._code: Code = frame.code
        self._call_value = call
        self._readers: dict[type[ast.expr], Callable[[Any], Value]] = {
            ast.Constant: lambda node: node.value,
            ast.Name: lambda node: frame.lookup(node.id),
            ast.Tuple: lambda node: tuple(self._members(node.elts)),
            ast.List: lambda node: self._list(self._members(node.elts), 1),
            ast.Slice: self._slice,
            ast.Attribute: self._attribute,
            ast.Subscript: self._subscript,
            ast.UnaryOp: self._unary,
            ast.BinOp: self._binary,
            ast.BoolOp: lambda node: self._short_circuit(node.op, node.values, self.value),
            ast.Compare: lambda node: self._compare(self.value(node.left), node.ops, node.comparators),
            ast.IfExp: self._conditional,
            ast.Call: self._call,
        }

    def value(self, node: ast.expr) -> Value:
        with blame(self._frame.source.site_of(node)):
            return self._readers.get(type(node), unsupported)(node)

    def condition(self, node: ast.expr) -> Expr:
        if isinstance(node, ast.BoolOp):
            return truth(self._short_circuit(node.op, node.values, self.condition))
        return folded(truth(self.value(node)))

    def literal(self, node: ast.expr) -> Value:
        """A list that is written where nothing can change it is as good as a tuple."""
        return tuple(self._members(node.elts)) if isinstance(node, ast.List | ast.Set) else self.value(node)

    def _members(self, nodes: list[ast.expr]) -> list[Value]:
        members: list[Value] = []
        for node in nodes:
            if not isinstance(node, ast.Starred):
                members.append(self.value(node))
            elif isinstance(spread := self.value(node.value), tuple):
                members += spread
            else:
                raise ForgelineError(f"`*` needs a tuple, not {describe(spread)}")
        return members

    def _list(self, members: list[Value], repeats: Value) -> View:
        if not members or not all(map(scalars.is_scalar, members)):
            raise ForgelineError("a list is an array of numbers that cannot grow, so it needs some; or use np.zeros")
        count = arrays.integer(repeats, "a list's repeat count")
        size = folded(ir.maximum(scalars.converted(count, ir.ONE.type), 0) * len(members))
        view = arrays.allocate(self._code, leaves(values.common_type(members))[0], [size])
        with self._code.counting(ir.ZERO, folded(size // len(members))) as turn:
            for position, member in enumerate(members):
                arrays.write(self._code, view.at(turn * len(members) + position), member)
        return view

    def _slice(self, node: ast.Slice) -> slice:
        return slice(*(part and self.value(part) for part in (node.lower, node.upper, node.step)))

    def _attribute(self, node: ast.Attribute) -> Value:
        owner = self.value(node.value)
        if values.is_known(owner):
            return at_once(getattr, owner, node.attr)
        if not isinstance(owner, View) or node.attr not in _ARRAY_ATTRIBUTES:
            raise ForgelineError(f"{describe(owner)} has no attribute '{node.attr}' in compiled Python")
        return _ARRAY_ATTRIBUTES[node.attr](owner)

    def _subscript(self, node: ast.Subscript) -> Value:
        owner, key, label = self.literal(node.value), self.value(node.slice), ast.unparse(node.value)
        if isinstance(key, Expr) and key.op is Op.CONST:
            key = key.data
        is_fixed = all(values.is_known((k.start, k.stop, k.step) if isinstance(k, slice) else k) for k in leaves(key))
        if is_fixed and (isinstance(owner, tuple) or values.is_known(owner)):
            return at_once(operator.getitem, owner, key)
        if isinstance(owner, tuple) and not values.is_known(owner):
            return iteration.pick(owner, arrays.checked_index(self._code, label, key, const(len(owner))))
        view = arrays.table(self._code, label, owner) if values.is_known(owner) else owner
        if not isinstance(view, View):
            raise ForgelineError(f"{describe(owner)} cannot be indexed")
        return arrays.read(self._code, arrays.subscript(self._code, replace(view, label=label), key))

    def _unary(self, node: ast.UnaryOp) -> Value:
        if isinstance(node.op, ast.Not):
            return folded(~self.condition(node.operand))
        known, emitted = _UNARY[type(node.op)]
        operand = self.value(node.operand)
        return at_once(known, operand) if values.is_known(operand) else folded(emitted(operand))

    def _binary(self, node: ast.BinOp) -> Value:
        for listed, count in ((node.left, node.right), (node.right, node.left)):
            if isinstance(node.op, ast.Mult) and isinstance(listed, ast.List):
                return self._list(self._members(listed.elts), self.value(count))
        return self.combine(node, self.value(node.left), self.value(node.right))

    def combine(self, node: ast.BinOp | ast.AugAssign, a: Value, b: Value) -> Value:
        if type(node.op) not in scalars.BINARY:
            unsupported(node)
        known, emitted = scalars.BINARY[type(node.op)]
        if (isinstance(a, tuple) and values.is_known(b)) or (isinstance(a, tuple) and isinstance(b, tuple)):
            return at_once(known, a, b)
        if values.is_known((a, b)):
            is_huge = isinstance(node.op, ast.Pow | ast.LShift) and isinstance(b, int) and b > _MOST_KNOWN_EXPONENT
            try:
                return at_once(known, a, b) if not is_huge else emitted(self._code, a, b)
            except ForgelineError:  # A division by zero is an error only if it is reached.
                if not scalars.is_scalar(a) or not scalars.is_scalar(b):
                    raise
        return folded(emitted(self._code, a, b))

    def _compare(self, left: Value, ops: list[ast.cmpop], nodes: list[ast.expr]) -> Value:
        right = self.literal(nodes[0])
        known, emitted = _COMPARISONS[type(ops[0])]
        holds = at_once(known, left, right) if values.is_known((left, right)) else emitted(left, right)
        if len(ops) == 1:
            return holds
        return self._choose(truth(holds), lambda: self._compare(right, ops[1:], nodes[1:]), lambda: False)

    def _short_circuit(self, op: ast.boolop, nodes: list[ast.expr], read: Callable[[ast.expr], Value]) -> Value:
        first = read(nodes[0])
        if len(nodes) == 1:
            return first
        arms = [lambda: self._short_circuit(op, nodes[1:], read), lambda: first]
        return self._choose(truth(first), *(arms if isinstance(op, ast.And) else arms[::-1]))

    def _conditional(self, node: ast.IfExp) -> Value:
        return self._choose(self.condition(node.test), lambda: self.value(node.body), lambda: self.value(node.orelse))

    def _choose(self, condition: Expr, if_true: Callable[[], Value], if_false: Callable[[], Value]) -> Value:
        """Only the arm that is chosen has its effects and its checks."""
        if constant_of(condition) is not None:
            return if_true() if condition is TRUE else if_false()
        code, before = self._code, self._code.assigned
        blocks: list[list[Stmt]] = [[], []]
        arms = []
        for block, read in zip(blocks, (if_true, if_false), strict=True):
            with code.into(block):
                arms.append(read())
            code.assigned = before
        type_ = values.common_type(arms)
        arms = [values.coerced(arm, type_, "this choice") for arm in arms]
        if not any(blocks) and not isinstance(type_, tuple):
            return select(condition, *arms)
        result = values.variables(code, "choice", type_)
        for block, arm in zip(blocks, arms, strict=True):
            with code.into(block):
                values.store(code, result, arm)
        code.emit(If(condition, tuple(blocks[0]), tuple(blocks[1])))
        return result

    def _call(self, node: ast.Call) -> Value:
        callee, args = self.value(node.func), self._members(node.args)
        keywords = {keyword.arg or unsupported(node): self.value(keyword.value) for keyword in node.keywords}
        return self._call_value(self._frame, callee, args, keywords)
