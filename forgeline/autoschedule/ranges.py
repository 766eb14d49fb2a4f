"""The numbers that coordinates take, once every parameter has a value and every loop variable a span."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Mapping

from forgeline.arith.affine import affine_of
from forgeline.arith.ranges import EVERYTHING, Range, operation_range, type_range
from forgeline.ir.expr import Expr, Op
from forgeline.ir.visit import postorder
from forgeline.lang.pipeline.model import FuncDef

Span = Range  # The least and the greatest value.
Box = Mapping[str, Span]

_FAR = 1 << 30
_RISING: dict[str, Callable[[float], float]] = {
    "floor": math.floor,
    "ceil": math.ceil,
    "round": round,
    "trunc": math.trunc,
    "sqrt": lambda value: math.sqrt(max(value, 0)),
    "log": lambda value: math.log(max(value, 1e-38)),
    "exp": lambda value: math.exp(min(value, 88)),
}


def extent(span: Span) -> int:
    return int(span[1] - span[0] + 1)


def hull(a: Span, b: Span) -> Span:
    return min(a[0], b[0]), max(a[1], b[1])


def within(span: Span, limits: Span) -> Span:
    low, high = limits
    return min(max(span[0], low), high), max(min(span[1], high), low)


def is_bounded(span: Span) -> bool:
    return bool(span[0] > -_FAR and span[1] < _FAR)


def outside_loads(root: Expr) -> list[Expr]:
    """The nodes that decide an expression's range: loads, but not their coordinates."""
    order: dict[Expr, None] = {}
    stack = [root]
    while stack:
        expr = stack[-1]
        operands = () if expr.op is Op.LOAD else expr.args[expr.op is Op.SELECT :]
        if pending := [arg for arg in operands if arg not in order]:
            stack += pending
        else:
            order[stack.pop()] = None
    return list(order)


class Ranges:
    """Like bounds inference, it sees through the Funcs that are `inlined`, and knows only the range of the rest."""

    def __init__(
        self, values: Mapping[str, float | Span], funcs: Mapping[str, FuncDef], inlined: Container[str]
    ) -> None:
        """`funcs` are by buffer."""
        self._values = {name: value if isinstance(value, tuple) else (value, value) for name, value in values.items()}
        self._funcs = funcs
        self._inlined = inlined
        self._plans: dict[Expr, tuple[list[Expr], list[str]]] = {}
        self._found: dict[tuple[object, ...], Span] = {}

    def of(self, index: Expr, box: Box) -> Span:
        form = affine_of(index)
        low = high = form.constant
        for atom, factor in form.terms.items():
            least, most = self.atom(atom, box)
            low += factor * (least if factor > 0 else most)
            high += factor * (most if factor > 0 else least)
        return (low, high) if low <= high else EVERYTHING

    def atom(self, root: Expr, box: Box) -> Span:
        if root.op is Op.VAR:
            return box.get(root.data) or self._values.get(root.data) or type_range(root.type)
        if root not in self._plans:
            nodes = outside_loads(root)
            named = [node for node in nodes if node.op is Op.VAR or (node.op is Op.LOAD and self._is_seen(node))]
            self._plans[root] = nodes, sorted(frozenset().union(*(node.free for node in named)))
        nodes, names = self._plans[root]
        key = (root, *map(box.get, names))
        if key not in self._found:
            spans: dict[Expr, Span] = {}
            for node in nodes:
                span = self._operation(node, lambda arg: spans.get(arg, EVERYTHING), box)
                spans[node] = span if span[0] <= span[1] else EVERYTHING
            self._found[key] = spans[root]
        return self._found[key]

    def _is_seen(self, load: Expr) -> bool:
        return load.data in self._funcs and self._funcs[load.data].name in self._inlined

    def _loaded(self, load: Expr, box: Box) -> Span:
        func = self._funcs.get(load.data)
        if func is None or len(func.stages) != 1:
            return type_range(load.type)
        point = [self.of(arg, box) if self._is_seen(load) else EVERYTHING for arg in load.args]
        return self.atom(func.stages[0].values[func.buffers.index(load.data)], dict(zip(func.vars, point, strict=True)))

    def _operation(self, node: Expr, of: Callable[[Expr], Span], box: Box) -> Span:
        op = node.op
        if op is Op.VAR:
            return self.atom(node, box)
        if op is Op.LOAD:
            return self._loaded(node, box)
        if op is Op.PROMISE:
            return within(of(node.args[0]), (of(node.args[1])[0], of(node.args[2])[1]))
        if op in (Op.LIKELY, Op.PRINT, Op.REQUIRE):
            return of(node.args[0])
        if node.type.is_float:
            return _of_float(node, [of(arg) for arg in node.args])
        if node.args and node.args[0].type.is_float and (op is Op.CAST or node.data == "saturating_cast"):
            low, high = (end if math.isinf(end) else int(end) for end in of(node.args[0]))
            limits = type_range(node.type)
            fits = op is not Op.CAST or (limits[0] <= low and high <= limits[1])
            return within((low, high), limits) if fits else limits
        return operation_range(node, of)


def _of_float(node: Expr, spans: list[Span]) -> Span:
    op = node.op
    if op is Op.CONST:
        return node.data, node.data
    if op is Op.CAST:
        return spans[0]
    if op is Op.SELECT:
        return hull(spans[1], spans[2])
    if op is Op.INTRINSIC and node.data in _RISING:
        low, high = (end if math.isinf(end) else _RISING[node.data](end) for end in spans[0])
        return low, high
    if op is Op.INTRINSIC and node.data in ("sin", "cos", "fast_sin", "fast_cos", "tanh", "erf"):
        return -1, 1
    if op is Op.INTRINSIC and node.data == "abs":
        return max(spans[0][0], -spans[0][1], 0), max(map(abs, spans[0]))
    if op not in (Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.MIN, Op.MAX):
        return EVERYTHING
    a, b = spans
    if op is Op.MIN or op is Op.MAX:
        pick = min if op is Op.MIN else max
        return pick(a[0], b[0]), pick(a[1], b[1])
    if op is Op.ADD or op is Op.SUB:
        return (a[0] + b[0], a[1] + b[1]) if op is Op.ADD else (a[0] - b[1], a[1] - b[0])
    if op is Op.DIV:
        if b[0] <= 0 <= b[1]:
            return EVERYTHING
        b = (1 / b[1], 1 / b[0])
    corners = [x * y if x and y else 0 for x in a for y in b]
    return min(corners), max(corners)


def loads_in(roots: list[Expr]) -> list[Expr]:
    return [expr for expr in postorder(roots, lambda e: e.reads) if expr.op is Op.LOAD]
