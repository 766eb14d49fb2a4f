"""Reading a function's statements."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from forgeline.contract.errors import ForgelineError, Site, blame
from forgeline.ir.expr import FALSE, TRUE, Expr, const, constant_of
from forgeline.ir.stmt import Fault, If, Stmt
from forgeline.lang.script import arrays, iteration, values
from forgeline.lang.script.annotations import ValueType, required_type
from forgeline.lang.script.arrays import View
from forgeline.lang.script.expressions import Expressions, unsupported
from forgeline.lang.script.flow import Region
from forgeline.lang.script.frame import Frame
from forgeline.lang.script.iteration import Consumer
from forgeline.lang.script.scalars import Value, describe, scalar


class _Loop(NamedTuple):
    whole: str
    turn: str


class _Return(NamedTuple):
    value: Value
    place: list[Stmt]  # Where it is stored, once every return has been seen and the type is known.
    site: Site


def _conjuncts(test: ast.expr) -> list[ast.expr]:
    return test.values if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And) else [test]


class Statements:
    """`consume` reads what is done with each item, if the function is a stream."""

    def __init__(self, frame: Frame, expressions: Expressions, consume: Consumer | None) -> None:
        self._frame, self._code, self._source = frame, frame.code, frame.source
        self._expressions = expressions
        self._value = expressions.value
        self._consume = consume
        self._loops: list[_Loop] = []
        self._returns: list[_Return] = []
        self._end = ""
        self._readers: dict[type[ast.stmt], Callable[[Any], None]] = {
            ast.Pass: lambda _: None,
            ast.Expr: self._expression,
            ast.Assign: self._assign,
            ast.AnnAssign: self._annotated,
            ast.AugAssign: self._augmented,
            ast.If: self._if,
            ast.While: self._while,
            ast.For: self._for,
            ast.Break: lambda _: self._code.leave(self._loops[-1].whole),
            ast.Continue: lambda _: self._code.leave(self._loops[-1].turn),
            ast.Return: self._return,
            ast.Assert: self._assert,
        }

    def function(self, declared: ValueType | None) -> Value:
        """Read the whole body, and return its result."""
        code = self._code
        with code.region() as self._end:
            self._block(self._source.body)
            falls_off = code.assigned is not None
        given = [each for each in self._returns if each.value is not None]
        if not given and (declared is None or not falls_off):
            return None if declared is None else values.variables(code, "result", declared)
        if falls_off or len(given) < len(self._returns):
            last = next((each.site for each in self._returns if each.value is None), None)
            message = f"{self._source.name} may end without returning a value"
            raise ForgelineError(message, last or self._source.site_of(self._source.body[-1]))
        if len(given) == 1 and declared is None:
            return given[0].value
        with blame(given[-1].site):
            type_ = declared or values.common_type([each.value for each in given])
        result = values.variables(code, "result", type_)
        for value, place, site in given:
            with blame(site), code.into(place):
                values.store(code, result, values.coerced(value, type_, f"the result of {self._source.name}"))
        return result

    def _block(self, nodes: list[ast.stmt]) -> None:
        for node in nodes:
            if self._code.assigned is None:
                return
            with blame(self._source.site_of(node)):
                self._readers.get(type(node), unsupported)(node)

    def _expression(self, node: ast.Expr) -> None:
        if not isinstance(node.value, ast.Yield | ast.YieldFrom):
            self._value(node.value)
        elif self._consume is None or node.value.value is None:
            raise ForgelineError("`yield` needs a value")
        elif isinstance(node.value, ast.Yield):
            self._consume(self._value(node.value.value))
        else:
            iteration.iterate(self._code, self._expressions.literal(node.value.value), self._consume)

    def _assign(self, node: ast.Assign) -> None:
        value = self._value(node.value)
        if len(node.targets) > 1:
            value = values.held(self._code, value)
        for target in node.targets:
            self._bind(target, value)

    def _bind(self, target: ast.expr, value: Value) -> None:
        if isinstance(target, ast.Name):
            self._frame.assign(target.id, value)
        elif isinstance(target, ast.Subscript):
            arrays.write(self._code, self._place(target), value)
        elif isinstance(target, ast.Tuple | ast.List):
            for part, member in zip(target.elts, self._unpacked(value, len(target.elts)), strict=True):
                self._bind(part, member)
        else:
            unsupported(target)

    def _unpacked(self, value: Value, count: int) -> Value:
        if isinstance(value, View) and value.axes:
            arrays.check_size(self._code, value, 0, const(count))
            return [arrays.read(self._code, value.at(const(position))) for position in range(count)]
        if not isinstance(value, tuple | list) or len(value) != count:
            raise ForgelineError(f"cannot unpack {describe(value)} into {count} values")
        return values.held(self._code, value)

    def _place(self, target: ast.Subscript) -> View:
        owner, label = self._value(target.value), ast.unparse(target.value)
        if not isinstance(owner, View):
            raise ForgelineError(f"{label} cannot be changed: only arguments and local arrays can")
        return arrays.subscript(self._code, replace(owner, label=label), self._value(target.slice))

    def _annotated(self, node: ast.AnnAssign) -> None:
        value = node.value and self._value(node.value)
        if isinstance(node.target, ast.Name) and not isinstance(value, View):
            annotation = self._source.evaluate(ast.unparse(node.annotation), self._frame.known_values())
            self._frame.declare(node.target.id, required_type(annotation, f"'{node.target.id}'"))
        if node.value is not None:
            self._bind(node.target, value)

    def _augmented(self, node: ast.AugAssign) -> None:
        if isinstance(node.target, ast.Subscript):
            place = self._place(node.target)
            old = arrays.read(self._code, place)
            arrays.write(self._code, place, self._expressions.combine(node, old, self._value(node.value)))
        else:
            self._bind(node.target, self._expressions.combine(node, self._value(node.target), self._value(node.value)))

    def _if(self, node: ast.If) -> None:
        code, condition = self._code, self._expressions.condition(node.test)
        if constant_of(condition) is not None:
            self._block(node.body if condition is TRUE else node.orelse)
            return
        before = code.assigned
        with code.into([]) as then:
            self._block(node.body)
        after_then, code.assigned = code.assigned, before
        with code.into([]) as otherwise:
            self._block(node.orelse)
        code.join(after_then)
        code.emit(If(condition, tuple(then), tuple(otherwise), code.odds(condition, then, otherwise)))

    def _turn(self, whole: str, body: list[ast.stmt]) -> None:
        with self._code.region() as turn:
            self._loops.append(_Loop(whole, turn))
            self._block(body)
            self._loops.pop()

    def _while(self, node: ast.While) -> None:
        code = self._code
        with code.region() as whole:
            with code.region(repeats=True) as loop:
                for test in _conjuncts(node.test):  # Apart, each shows what it means for the indices after it.
                    if code.assigned is not None:
                        condition = self._expressions.condition(test)
                        code.leave(loop, {TRUE: FALSE, FALSE: TRUE}.get(condition, ~condition))
                self._turn(whole if node.orelse else loop, node.body)
            self._block(node.orelse)

    def _for(self, node: ast.For) -> None:
        code, items = self._code, self._expressions.literal(node.iter)
        own = self._source.usage.loop_names(node)

        def consume(item: Value) -> None:
            self._bind_item(node.target, item, own)
            self._turn(whole, node.body)

        with code.region() as whole:
            iteration.iterate(code, items, consume, node.target.id if isinstance(node.target, ast.Name) else "index")
            self._block(node.orelse)

    def _bind_item(self, target: ast.expr, item: Value, own: set[str]) -> None:
        if isinstance(target, ast.Name) and target.id in own:
            self._frame.assign(target.id, item, is_steady=True)
        elif isinstance(target, ast.Tuple | ast.List):
            for part, member in zip(target.elts, self._unpacked(item, len(target.elts)), strict=True):
                self._bind_item(part, member, own)
        else:
            self._bind(target, item)

    def _return(self, node: ast.Return) -> None:
        value = node.value and self._value(node.value)
        if value is not None and self._source.is_generator:
            raise ForgelineError("a stream cannot return a value")
        self._returns.append(_Return(value, [], self._source.site_of(node)))
        self._code.emit(Region(self._code.fresh_name("return"), self._returns[-1].place))
        self._code.leave(self._end)

    def _assert(self, node: ast.Assert) -> None:
        condition = self._expressions.condition(node.test)
        with self._code.into([]) as failing:
            message = self._message(node.msg) if node.msg else [ast.unparse(node.test)]
            self._code.check(FALSE if failing else condition, Fault.REQUIREMENT, "assertion failed: ", *message)
        if condition is not TRUE:
            self._code.emit(If(~condition, tuple(failing)) if len(failing) > 1 else failing[0])
        if condition is FALSE:
            self._code.assigned = None
            self._code.leave(self._end)

    def _message(self, node: ast.expr) -> list[str | Expr]:
        nodes = node.values if isinstance(node, ast.JoinedStr) else [node]
        parts = [self._value(part.value if isinstance(part, ast.FormattedValue) else part) for part in nodes]
        return [str(part) if values.is_known(part) else scalar(part) for part in parts]
