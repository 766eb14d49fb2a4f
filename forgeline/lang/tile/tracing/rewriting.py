"""Expressions that Python would decide at once, as calls that can leave the decision to run time.

a if c else b        choose(c, lambda _: a, lambda _: b)
a and b              choose(a, lambda _: b, lambda first: first)
f(x)                 callee(f)(name(x))
"""

from __future__ import annotations

import ast
import functools

_FIRST = "first$"


def _call(function: str, *args: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(function, ast.Load()), list(args), [])


def _deferred(body: ast.expr) -> ast.Lambda:
    return ast.Lambda(ast.arguments([], [ast.arg(_FIRST)], None, [], [], None, []), body)


class Rewriter(ast.NodeTransformer):
    """The `$` keeps these names apart from the user's."""

    CALLEE, NAME, CHOOSE, NOT, TEXT, ITEM = "callee$", "name$", "choose$", "not$", "text$", "item$"

    def visit(self, node: ast.AST) -> ast.AST:
        changed: ast.AST = super().visit(node)
        return ast.copy_location(changed, node)

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return _call(self.NAME, node) if isinstance(node.ctx, ast.Load) else node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        node.func = _call(self.CALLEE, node.func)
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.stmt:
        self.generic_visit(node)
        if not isinstance(node.target, ast.Name):
            return node
        return ast.If(ast.Tuple([_call(self.NAME, ast.Name(node.target.id, ast.Load()))], ast.Load()), [node], [])

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        return ast.Pass() if node.value is None else self.generic_visit(ast.Assign([node.target], node.value))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        self.generic_visit(node)
        return _call(self.NOT, node.operand) if isinstance(node.op, ast.Not) else node

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        self.generic_visit(node)
        return _call(self.CHOOSE, node.test, _deferred(node.body), _deferred(node.orelse))

    def _chained(self, op: ast.boolop, first: ast.expr, second: ast.expr) -> ast.expr:
        sides = [_deferred(second), _deferred(ast.Name(_FIRST, ast.Load()))]
        return _call(self.CHOOSE, first, *(sides if isinstance(op, ast.And) else sides[::-1]))

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        self.generic_visit(node)
        return functools.reduce(functools.partial(self._chained, node.op), node.values)

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        pairs = zip([node.left, *node.comparators], node.ops, node.comparators, strict=False)
        tests: list[ast.expr] = [ast.Compare(left, [op], [right]) for left, op, right in pairs]
        return functools.reduce(functools.partial(self._chained, ast.And()), tests)

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        parts: list[ast.expr] = []
        for part in node.values:
            value = self.visit(part.value) if isinstance(part, ast.FormattedValue) else part
            assert isinstance(value, ast.expr)
            shown = ast.Name(_FIRST, ast.Load())
            if isinstance(part, ast.FormattedValue):
                part = ast.FormattedValue(shown, part.conversion, part.format_spec)
            parts.append(ast.Tuple([value, _deferred(ast.JoinedStr([part]))], ast.Load()))
        return _call(self.TEXT, *parts)
