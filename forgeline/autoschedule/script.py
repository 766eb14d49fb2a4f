"""Directives that are applied to a pipeline and written down as Python at once, so that the two cannot differ."""

from __future__ import annotations

import enum
import keyword
from collections.abc import Hashable
from typing import Any, NamedTuple

from forgeline.lang.names import identifier, label_of
from forgeline.lang.pipeline.func import Func
from forgeline.lang.pipeline.graph import Graph, PipelineState
from forgeline.lang.pipeline.naming import Namespace
from forgeline.lang.pipeline.parameters import ImageParam
from forgeline.lang.pipeline.stage import LoopLevel
from forgeline.lang.pipeline.state import FuncState, ParameterState, Source
from forgeline.lang.pipeline.variables import RVar, Var, var_key

_WIDTH = 100


class Term(NamedTuple):
    """An object of the language, and Python that gives it."""

    value: Any
    text: str

    def call(self, method: str, *args: object) -> Term:
        terms = list(map(_term, args))
        value = getattr(self.value, method)(*(term.value for term in terms))
        return Term(value, f"{self.text}.{method}({', '.join(term.text for term in terms)})")

    def item(self, index: int) -> Term:
        return Term(self.value[index], f"{self.text}[{index}]")

    def equals(self, number: int) -> Term:
        return Term(self.value == number, f"({self.text} == {number})")

    def both(self, other: Term) -> Term:
        return Term(self.value & other.value, f"{self.text} & {other.text}")


def _term(value: object) -> Term:
    if isinstance(value, Term):
        return value
    if isinstance(value, enum.Enum):
        return Term(value, f"fl.{type(value).__name__}.{value.name}")
    if isinstance(value, list | tuple):
        items = list(map(_term, value))
        text = ", ".join(item.text for item in items)
        return Term(type(value)(item.value for item in items), f"[{text}]" if isinstance(value, list) else f"({text})")
    return Term(value, repr(value))


class Script:
    """The body of `apply_schedule(pipeline)`. Handles come first, since directives renumber a pipeline's Funcs."""

    def __init__(self, pipeline: PipelineState) -> None:
        self._graph = graph = Graph(pipeline)
        self._places = {func: f"pipeline.get_func({index})" for index, func in enumerate(graph.funcs)}
        self._names = Namespace([*keyword.kwlist, "fl", "pipeline"])
        self._terms: dict[Hashable, Term] = {}
        self._handles: list[str] = []
        self._lines: list[str] = []
        self._open: str | None = None  # What the last line's directives are applied to.

    def _declared(self, key: Hashable, label: str, term: Term, lines: list[str]) -> Term:
        if key not in self._terms:
            name = self._names.claim(identifier(label).rstrip("_") or "v", "_")
            lines.append(f"{name} = {term.text}")
            self._terms[key] = Term(term.value, name)
            self._open = self._open if lines is self._handles else None
        return self._terms[key]

    def constant(self, label: str, value: object) -> Term:
        return self._declared(label, label, _term(value), self._handles)

    def named(self, label: str, term: Term) -> Term:
        """A variable for a result. A Func can then be found again by `source`."""
        key = term.value._state if isinstance(term.value, Func) else object()
        return self._declared(key, label, term, self._lines)

    def source(self, state: Source) -> Term:
        if state in self._terms:
            return self._terms[state]
        if isinstance(state, FuncState):
            return self._declared(state, state.label, Term(Func._of(state), self._places[state]), self._handles)
        assert isinstance(state, ParameterState)
        if state.output_of is not None:
            return self.source(state.output_of).call("output_buffers").item(state.output_of.output_buffers.index(state))
        place = f"pipeline.get_input({self._graph.buffers.index(state)})"
        return self._declared(state, state.label, Term(ImageParam._of(state), place), self._handles)

    def variable(self, func: FuncState, stage: int, name: str) -> Term:
        """One of a stage's own Vars or RVars, by its live name."""
        if (key := (name in func.vars, var_key(name))) in self._terms:
            return self._terms[key]
        if name not in func.vars:
            names = [reduction.var for reduction in func.stages[stage].reductions]
            term = self.source(func).call("rvars", stage - 1).item(names.index(name))
        elif var_key(name) == label_of(name):
            return self.new_variable(label_of(name), is_reduction=False)
        else:
            term = self.source(func).call("args").item(func.vars.index(name))
        return self._declared(key, label_of(name), term, self._lines)

    def new_variable(self, label: str, *, is_reduction: bool) -> Term:
        kind = RVar if is_reduction else Var
        term = Term(kind(label), f"fl.{kind.__name__}({str(label)!r})")
        return self._declared((not is_reduction, label), label, term, self._handles)

    @staticmethod
    def level(func: Term, loop: Term, stage: int) -> Term:
        return Term(LoopLevel(func.value, loop.value, stage), f"fl.LoopLevel({func.text}, {loop.text}, {stage})")

    def do(self, subject: Term, directive: str, *args: object) -> None:
        """Directives return their subject, so those of one subject share a line."""
        text = subject.call(directive, *args).text
        chained = text.removeprefix(subject.text)
        if self._open == subject.text and len(self._lines[-1] + chained) <= _WIDTH:
            self._lines[-1] += chained
        else:
            self._lines.append(text)
        self._open = subject.text

    def paragraph(self) -> None:
        if self._lines and self._lines[-1]:
            self._lines.append("")
        self._open = None

    def text(self, summary: str) -> str:
        body = "\n".join(f"    {line}".rstrip() for line in (f'"""{summary}"""', *self._handles, "", *self._lines))
        return f"import forgeline as fl\n\n\ndef apply_schedule(pipeline):\n{body.rstrip()}\n"
