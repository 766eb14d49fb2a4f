"""The public `Callable`: compiled code that takes its inputs, then its outputs, by position or by name."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from forgeline.contract.errors import ForgelineError, suggestion
from forgeline.lang import hook
from forgeline.lang.definition import Definition
from forgeline.lang.sites import fail, user_site

_STREAM = "stream"


class Callable:
    """`bound` gives the values of the first arguments, which the caller neither sees nor passes."""

    def __init__(self, definition: Definition, name: str, bound: Sequence[object] = ()) -> None:
        self._function = hook.jit(definition, name)
        self._bound = tuple(bound)
        self._names = [argument.name for argument in definition.signature.arguments[len(bound) :]]

    def __call__(self, *args: object, **keywords: object) -> None:
        options = {}
        if keywords or len(args) != len(self._names):
            if _STREAM in keywords and _STREAM not in self._names:
                options[_STREAM] = keywords.pop(_STREAM)
            args = self._in_order(args, keywords)
        try:
            self._function(*self._bound, *args, **options)
        except ForgelineError as error:
            error.site = error.site or user_site()
            raise

    def _in_order(self, args: Sequence[object], keywords: Mapping[str, object]) -> tuple[Any, ...]:
        names = self._names
        if len(args) > len(names) or (len(args) < len(names) and not keywords):
            limit = "at most" if len(args) > len(names) else "exactly"
            fail(
                f"Expected {limit} {len(names)} positional arguments, but saw {len(args)}. "
                f"The arguments are: {', '.join(names)}."
            )
        for name in keywords:
            if name not in names:
                fail(f"Unknown argument '{name}' specified via keyword.{suggestion(name, names).replace('; d', ' D')}")
            if names.index(name) < len(args):
                fail(f"Argument {name} specified multiple times.")
        for name in names[len(args) :]:
            if name not in keywords:
                fail(f"Argument {name} was not specified by either positional or keyword argument.")
        return (*args, *(keywords[name] for name in names[len(args) :]))
