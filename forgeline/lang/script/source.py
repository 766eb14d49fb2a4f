"""A Python function's syntax tree, and the names that it can see."""

from __future__ import annotations

import ast
import builtins
import contextlib
import inspect
import linecache
import sys
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache
from types import FunctionType
from typing import Any

from forgeline.contract.errors import ForgelineError, Site
from forgeline.lang.script.usage import Usage
from forgeline.lang.sites import fail

MOST_NESTED_STATEMENTS = 300

_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


@lru_cache(maxsize=16)
def _functions_in(text: str) -> list[_Function]:
    try:
        return [node for node in ast.walk(ast.parse(text)) if isinstance(node, _Function)]
    except SyntaxError:
        return []


def _heading(node: _Function) -> tuple[str, int]:
    """The name and first line that its code object has."""
    if isinstance(node, ast.Lambda):
        return "<lambda>", node.lineno
    return node.name, min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])


class Source:
    """`surroundings` has the locals where it was defined, which its annotations may name without capturing them.

    Its `params` are the keyword-only parameters that have defaults.
    """

    def __init__(self, function: FunctionType, surroundings: Mapping[str, object] | None = None) -> None:
        self.function = function
        self.name = function.__name__
        self.is_generator = inspect.isgeneratorfunction(function)
        self.signature = inspect.signature(function, follow_wrapped=False)
        self.params = {
            name: parameter.default
            for name, parameter in self.signature.parameters.items()
            if parameter.kind is parameter.KEYWORD_ONLY and parameter.default is not parameter.empty
        }
        self._surroundings = dict(surroundings or {})
        self._file = function.__code__.co_filename
        self.site = Site(self._file, function.__code__.co_firstlineno)
        linecache.checkcache(self._file)
        self._lines = linecache.getlines(self._file, function.__globals__)

    @cached_property
    def _tree(self) -> ast.FunctionDef | ast.Lambda:
        wanted = self.function.__code__.co_name, self.site.line
        found = [node for node in _functions_in("".join(self._lines)) if _heading(node) == wanted]
        if len(found) != 1:
            raise ForgelineError(
                f"cannot find the source of {self.name}. Define it with `def` in a file or a notebook; "
                "for exec, compile the text under the name of a file that holds it, or enter it in linecache",
                self.site,
            )
        if isinstance(found[0], ast.AsyncFunctionDef):
            raise ForgelineError("`async def` is not supported in compiled Python", self.site)
        return found[0]

    @cached_property
    def body(self) -> list[ast.stmt]:
        if isinstance(self._tree, ast.Lambda):
            return [ast.copy_location(ast.Return(self._tree.body), self._tree.body)]
        self._check_nesting(self._tree.body)
        return self._tree.body

    def _check_nesting(self, body: Sequence[ast.AST]) -> None:
        for _ in range(MOST_NESTED_STATEMENTS):
            body = [inner for node in body for inner in ast.iter_child_nodes(node) if isinstance(inner, ast.stmt)]
        if body:
            raise ForgelineError(
                f"statements nest more than {MOST_NESTED_STATEMENTS} deep here, counting each `elif` as a level. "
                "Look the value up in a table, or write separate `if`s that return",
                Site(self._file, getattr(body[0], "lineno", 0)),
            )

    @cached_property
    def usage(self) -> Usage:
        return Usage(self.body, self.signature.parameters)

    def site_of(self, node: ast.stmt | ast.expr | ast.arg) -> Site:
        return Site(self._file, node.lineno)

    def parameter_site(self, name: str) -> Site:
        declared = (node for node in ast.walk(self._tree.args) if isinstance(node, ast.arg) and node.arg == name)
        return self.site_of(next(declared, self._tree))

    def annotation_sites(self, name: str, count: int = 1) -> list[Site]:
        """Where a parameter is, or each of the `count` members of "return". For front ends that need no source."""
        try:
            if name != "return":
                return [self.parameter_site(name)]
            whole = getattr(self._tree, "returns", None) or self._tree
        except ForgelineError:
            return [self.site] * count
        members = getattr(getattr(whole, "slice", whole), "elts", [])
        return [self.site_of(node) for node in (members if len(members) == count > 1 else [whole] * count)]

    def outer_names(self) -> ChainMap[str, Any]:
        captured = {}
        for name, cell in zip(self.function.__code__.co_freevars, self.function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # The enclosing function has not assigned it yet.
                captured[name] = cell.cell_contents
        return ChainMap(captured, self.function.__globals__, vars(builtins))

    def annotation(self, name: str) -> object:
        """That of a parameter or of "return"; None if there is none."""
        written = self.function.__annotations__.get(name)
        return self.evaluate(written, {}) if isinstance(written, str) else written

    def evaluate(self, annotation: str, known: Mapping[str, object]) -> object:
        try:
            return eval(annotation, {}, self.outer_names().new_child({**self._surroundings, **known}))
        except ForgelineError as error:
            raise ForgelineError(error.message) from None
        except Exception as error:
            raise ForgelineError(f"cannot evaluate the annotation {annotation}: {error}") from None


def decorator(
    word: str, python: object, make: Callable[[Source], Any], otherwise: Callable[[Any], Any] = lambda _: None
) -> Any:
    """What the decorator `word` returns, with options or without. `otherwise` may take what is no function."""
    caller = sys._getframe(2)
    surroundings = {} if caller.f_locals is caller.f_globals else caller.f_locals

    def decorate(python: object) -> Any:
        if isinstance(python, FunctionType):
            return make(Source(python, surroundings))
        return otherwise(python) or fail(f'@{word} goes on a function; to name it, write @{word}(name="…")')

    return decorate if python is None else decorate(python)
