"""Expressions as Python-like text. A part used twice, or nested deeply, is named and written once."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from forgeline.ir.expr import STRICT, Expr, Op, constant_of
from forgeline.ir.types import FLOAT32, FLOAT64, INT32
from forgeline.ir.visit import postorder

_LONGEST_INLINE = 160
_SHORTEST_SHARED = 20
_ATOM = 9
_PREFIX = 8

_INFIX: dict[Op, tuple[str, int]] = {
    Op.EQ: ("==", 1),
    Op.NE: ("!=", 1),
    Op.LT: ("<", 1),
    Op.LE: ("<=", 1),
    Op.OR: ("|", 2),
    Op.XOR: ("^", 3),
    Op.AND: ("&", 4),
    Op.SHL: ("<<", 5),
    Op.SHR: (">>", 5),
    Op.ADD: ("+", 6),
    Op.SUB: ("-", 6),
    Op.MUL: ("*", 7),
    Op.DIV: ("//", 7),
    Op.MOD: ("%", 7),
}


class _Text(NamedTuple):
    text: str
    binding: int = _ATOM  # Parentheses are needed where the context binds tighter.

    def within(self, binding: int) -> str:
        return f"({self.text})" if self.binding < binding else self.text


def _constant(expr: Expr, _: Sequence[str]) -> str:
    if expr.type.is_bool:
        return str(bool(expr.data))
    if expr.type is FLOAT32:
        for digits in range(1, 10):
            short = float(f"{expr.data:.{digits}g}")
            if FLOAT32.wrap(short) == expr.data:
                return f"{short!r}f"
    return repr(expr.data) if expr.type in (INT32, FLOAT64) else f"{expr.type}({expr.data!r})"


def _call(name: str, args: Sequence[str]) -> str:
    return f"{name}({', '.join(args)})"


def _intrinsic(expr: Expr, args: Sequence[str]) -> str:
    return _call(expr.data, [expr.type.name, *args] if expr.data == "saturating_cast" else args)


def _shuffle(expr: Expr, args: Sequence[str]) -> str:
    lanes: tuple[int, ...] = expr.data
    sizes = [arg.type.lanes for arg in expr.args]
    if lanes == tuple(range(sum(sizes))):
        return _call("concat", args)
    if lanes == tuple(part * sizes[0] + lane for lane in range(sizes[0]) for part in range(len(args))):
        return _call("interleave", args)
    source = f"({args[0]})" if len(args) == 1 else _call("concat", args)
    if len(lanes) == 1:
        return f"{source}[{lanes[0]}]"
    step = lanes[1] - lanes[0]
    if step > 0 and lanes == tuple(range(lanes[0], lanes[-1] + 1, step)):
        return f"{source}[{lanes[0]}:{lanes[-1] + 1}" + (f":{step}]" if step > 1 else "]")
    return _call("shuffle", [*args, str(list(lanes))])


_FORMS: dict[Op, Callable[[Expr, Sequence[str]], str]] = {
    Op.CONST: _constant,
    Op.VAR: lambda e, _: str(e.data),
    Op.STRING: lambda e, _: repr(e.data),
    Op.CAST: lambda e, args: _call(e.type.name, args),
    Op.BITCAST: lambda e, args: _call("bitcast", [e.type.name, *args]),
    Op.INTRINSIC: _intrinsic,
    Op.LOAD: lambda e, args: f"{e.data}[{', '.join(args) or '()'}]",
    Op.LOAD_IF: lambda e, args: _call("load_if", [args[0], f"{e.data}[{', '.join(args[1:]) or '()'}]"]),
    Op.ADDRESS: lambda e, args: f"address({e.data}[{', '.join(args) or '()'}])",
    Op.RAMP: lambda e, args: _call("ramp", [*args, str(e.type.lanes)]),
    Op.BROADCAST: lambda e, args: _call(f"x{e.type.lanes}", args),
    Op.SHUFFLE: _shuffle,
    Op.REDUCE: lambda e, args: _call(f"reduce_{Op(e.data).name.lower()}", [*args, f"lanes={e.type.lanes}"]),
    Op.CALL: lambda e, args: _call(e.data[0], args),
    Op.DESCRIPTOR: lambda e, args: _call("descriptor", [*map(str, e.data), *args]),
    Op.GPU_ID: lambda e, _: f"{e.data[0]}_id({e.data[1]})",
    Op.GPU_QUERY: lambda e, _: _call(f"gpu_{e.data[0]}", e.data[1:]),
    Op.WARP_REDUCE: lambda e, args: _call(f"warp_{Op(e.data).name.lower()}", args),
    Op.LIKELY: lambda e, args: _call("likely" if e.data else "likely_if_innermost", args),
}


def _render(expr: Expr, args: Sequence[_Text]) -> _Text:
    if expr.op is Op.NOT:
        return _Text("~" + args[0].within(_PREFIX), _PREFIX)
    if expr.op is Op.MUL and expr.type.is_index and constant_of(expr.args[1]) == -1:
        return _Text("-" + args[0].within(_ATOM), _PREFIX)
    if expr.op in _INFIX:
        symbol, binding = _INFIX[expr.op]
        if expr.op is Op.DIV and expr.type.is_float:
            symbol = "/"
        # Comparisons would read as a chain in Python, so neither side may be one.
        left = args[0].within(binding + (binding == 1))
        text = f"{left} {symbol} {args[1].within(binding + 1)}"
        return _Text(f"strict({text})") if expr.data == STRICT else _Text(text, binding)
    plain = [arg.text for arg in args]
    form = _FORMS.get(expr.op)
    return _Text(form(expr, plain) if form else _call(expr.op.name.lower(), plain))


class ExprWriter:
    """Writes groups of expressions, numbering temporaries across all of them."""

    def __init__(self) -> None:
        self._numbers = itertools.count()

    def write(self, roots: Sequence[Expr]) -> tuple[list[str], dict[Expr, str]]:
        """The assignments that must come first, and the text of each root."""
        order = postorder(roots)
        uses = Counter(arg for expr in order for arg in expr.args)
        uses.update(roots)
        assignments: list[str] = []
        texts: dict[Expr, _Text] = {}
        for expr in order:
            text = _render(expr, [texts[arg] for arg in expr.args])
            is_shared = uses[expr] > 1 and len(text.text) > _SHORTEST_SHARED
            is_long = len(text.text) > _LONGEST_INLINE and expr not in roots
            if expr.args and (is_shared or is_long):
                name = f"_t{next(self._numbers)}"
                assignments.append(f"{name} = {text.text}")
                text = _Text(name)
            texts[expr] = text
        return assignments, {root: texts[root].text for root in roots}
