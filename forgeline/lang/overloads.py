"""Binding the arguments of functions that Halide overloads by their number."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from forgeline.lang.sites import WrongTypeError, user_site


def bind(function: str, args: Sequence[Any], keywords: Mapping[str, Any], *forms: str) -> list[Any]:
    """The arguments in order, for the first form that they fit. A form lists its parameters' names."""
    for form in forms:
        names = form.split()
        named = names[len(args) :]
        if len(args) <= len(names) and keywords.keys() == set(named):
            return [*args, *(keywords[name] for name in named)]
    choices = " or ".join(f"({', '.join(form.split())})" for form in forms)
    given = ", ".join([*(type(arg).__name__ for arg in args), *(f"{name}=…" for name in keywords)])
    raise WrongTypeError(f"{function}() takes {choices}, but was given ({given})", user_site())


def take_last(args: list[Any], kind: type, otherwise: Any) -> Any:
    """Remove and return the last argument if it is of this class."""
    return args.pop() if args and isinstance(args[-1], kind) else otherwise


def flattened(args: Sequence[Any]) -> list[Any]:
    """For `f(a, b)` and `f([a, b])` alike."""
    return list(args[0] if len(args) == 1 and isinstance(args[0], list | tuple) else args)
