"""A function's local variables, seen as the leaves of their lists, tuples, dicts and objects.

Comparing the leaves before and after a loop's body or a branch shows what it changes.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from dataclasses import is_dataclass
from types import SimpleNamespace
from typing import Any

from forgeline.contract.errors import ForgelineError
from forgeline.contract.frozen import frozen

Path = tuple[Any, ...]  # A name, then keys.
_DEEPEST = 6
_LONGEST = 1024


@frozen
class Unusable:
    """Stands in a variable that has no one value here. It is an error only if it is read."""

    reason: str


def usable(value: Any) -> Any:
    if type(value) is Unusable:
        raise ForgelineError(value.reason)
    return value


@frozen
class _Outline:
    """The leaf that stands for a container itself."""

    kind: type
    keys: tuple[Any, ...]


def is_users(module: object) -> bool:
    return str(module).partition(".")[0] not in ("forgeline", "numpy", "torch", *sys.stdlib_module_names)


def _members(value: Any) -> Any:
    """What holds its members, or None."""
    if isinstance(value, list | tuple | dict):
        return value if len(value) <= _LONGEST else None
    is_record = isinstance(value, SimpleNamespace) or is_users(type(value).__module__)
    is_plain = hasattr(value, "__dict__") if is_record and not isinstance(value, type) else False
    return vars(value) if is_plain and (is_dataclass(value) or not callable(value)) else None


def _keys(members: Any) -> tuple[Any, ...]:
    return tuple(members if isinstance(members, dict) else range(len(members)))


def _replaced(whole: Any, keys: Path, leaf: Any) -> Any:
    if not keys:
        return leaf
    members = _members(whole)
    member = _replaced(members[keys[0]], keys[1:], leaf)
    if not isinstance(whole, tuple):
        members[keys[0]] = member
        return whole
    items = [member if place == keys[0] else each for place, each in enumerate(whole)]
    return getattr(type(whole), "_make", type(whole))(items)


class Snapshot:
    def __init__(self, namespace: dict[str, Any], names: Sequence[str]) -> None:
        self._namespace = namespace
        self._bound = {name: namespace[name] for name in names}
        self._contents: list[tuple[Any, Any]] = []
        self.leaves = {path: leaf for name in names for path, leaf in self._walk((name,), namespace[name])}

    def _walk(self, path: Path, value: Any) -> Iterator[tuple[Path, Any]]:
        members = _members(value) if len(path) < _DEEPEST else None
        if members is None:
            yield path, value
            return
        if not isinstance(members, tuple):
            self._contents.append((members, members.copy()))
        yield path, _Outline(type(value), _keys(members))
        for key in _keys(members):
            yield from self._walk((*path, key), members[key])

    def restore(self) -> None:
        self._namespace.update(self._bound)
        for members, saved in self._contents:
            members.clear()
            members.update(saved) if isinstance(members, dict) else members.extend(saved)

    def assign(self, path: Path, leaf: Any) -> None:
        """Change the variables as they are now. What is `Unusable` makes its whole variable so."""
        name = path[0]
        if type(leaf) is Unusable or len(path) == 1:
            self._namespace[name] = leaf
        elif type(self._namespace[name]) is not Unusable:
            self._namespace[name] = _replaced(self._namespace[name], path[1:], leaf)


def is_same(a: Any, b: Any) -> bool:
    if a is b:
        return True
    is_plain = type(a) is type(b) and (isinstance(a, int | float | str | _Outline) or type(a).__name__ == "Type")
    return is_plain and bool(a == b)
