"""`select()`: an attribute's value that depends on the platform."""

from __future__ import annotations

import functools
from collections import UserList
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from forgeline.contract.errors import ForgelineError

_SEQUENCES = (list, tuple, UserList)  # SCons returns its nodes in a UserList


class Configurable:
    """A value that is not known until the platform is. It can be added to lists, strings and dicts."""

    def __add__(self, other: object) -> Sum:
        return Sum(self, snapshot(other))

    def __radd__(self, other: object) -> Sum:
        return Sum(snapshot(other), self)

    __or__ = __add__
    __ror__ = __radd__


class Select(Configurable):
    def __init__(self, options: Mapping[str, object]) -> None:
        self.options = options


class Sum(Configurable):
    def __init__(self, *parts: object) -> None:
        self.parts = parts


def snapshot(value: object) -> object:
    """Copy containers, since rules are analysed after the build file, which may go on to change them, has been read."""
    if isinstance(value, Mapping):
        return {key: snapshot(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    return [snapshot(item) for item in value] if isinstance(value, (*_SEQUENCES, Iterator)) else value


def resolve(value: object, choose: Callable[[Select], object]) -> object:
    """Replace each `select()`, at any depth, by the value that `choose` picks from it."""
    match value:
        case Select():
            return resolve(choose(value), choose)
        case Sum():
            parts = [part for part in (resolve(part, choose) for part in value.parts) if part is not None]
            return functools.reduce(_add, parts) if parts else None
        case list():
            return [resolve(item, choose) for item in value]
        case dict():
            return {key: resolve(item, choose) for key, item in value.items()}
    return value


def _add(left: Any, right: Any) -> object:
    if type(left) is not type(right) or not isinstance(left, list | str | dict):
        raise ForgelineError(
            f"cannot add {left!r} and {right!r}; a select() adds to a list, string or dict like its own"
        )
    return left | right if isinstance(left, dict) else left + right


def leaves(value: object) -> Iterator[object]:
    """The items of nested lists, on every platform."""
    match value:
        case Select():
            yield from leaves(list(value.options.values()))
        case Sum():
            yield from leaves(list(value.parts))
        case list():
            for item in value:
                yield from leaves(item)
        case None:
            pass
        case _:
            yield value


def always_holds(value: object, test: Callable[[object], bool]) -> bool:
    """Whether, whatever each `select()` picks, some item passes the test."""
    match value:
        case Select():
            return all(always_holds(option, test) for option in value.options.values())
        case Sum():
            return always_holds(list(value.parts), test)
        case list():
            return any(always_holds(item, test) for item in value)
    return value is not None and test(value)


def has_select(value: object) -> bool:
    return isinstance(value, Configurable) or (isinstance(value, list) and any(map(has_select, value)))
