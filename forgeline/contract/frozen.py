"""Frozen dataclasses that cost next to nothing to define.

`dataclass(frozen=True)` compiles six methods for each class, and the compiler has a hundred such classes. Here only
`__init__` is compiled, when it is first needed. `fields`, `replace` and `match` work as usual.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import MISSING, Field, FrozenInstanceError, dataclass, field, fields
from operator import attrgetter
from typing import Any, NoReturn, TypeVar, dataclass_transform, overload

Class = TypeVar("Class", bound=type)


@overload
def frozen(cls: Class, /) -> Class: ...
@overload
def frozen(*, slots: bool = False, eq: bool = True, kw_only: bool = False) -> Callable[[Class], Class]: ...
@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(cls: Any = None, /, *, slots: bool = False, eq: bool = True, kw_only: bool = False) -> Any:
    """As `dataclass(frozen=True)`. Of the dataclasses in one family, either all are made by this or none."""

    def decorate(plain: Any) -> Any:
        plain.__doc__ = plain.__doc__ or plain.__name__  # Or else `dataclass` writes one, slowly.
        made = dataclass(plain, init=False, repr=False, eq=False, slots=slots, kw_only=kw_only)
        methods = {"__init__": _LazyInit(made), "__repr__": _repr, "__setattr__": _refuse, "__delattr__": _refuse}
        if eq:
            methods |= _comparisons([each.name for each in fields(made) if each.compare])
        if slots:
            methods |= {"__getstate__": _get_state, "__setstate__": _set_state}
        for name, method in methods.items():
            if vars(made).get(name) is None:
                setattr(made, name, method)
        return made

    return decorate if cls is None else decorate(cls)


class _LazyInit:
    def __init__(self, cls: Any) -> None:
        self._cls = cls

    def __get__(self, instance: object, owner: type) -> Any:
        self._cls.__init__ = init = _compile_init(self._cls)
        return init.__get__(instance, owner)


def _compile_init(cls: Any) -> Any:
    scope: dict[str, Any] = {"_set": object.__setattr__, "_UNSET": MISSING}
    positional, named, lines = ["self"], ["*"], []
    for each in fields(cls):
        parameter, value = _parameter(each, scope)
        (named if each.kw_only else positional).append(parameter)
        lines.append(f"_set(self, {each.name!r}, {value})")
    if hasattr(cls, "__post_init__"):
        lines.append("self.__post_init__()")
    parameters = ", ".join(positional + named * (len(named) > 1))
    exec(f"def __init__({parameters}): {'; '.join(lines) or 'pass'}", scope)
    init = scope["__init__"]
    init.__qualname__ = f"{cls.__qualname__}.__init__"
    return init


def _parameter(each: Field[Any], scope: dict[str, Any]) -> tuple[str, str]:
    """The source of a field's parameter and of its value. Its default is put in `scope`."""
    name, default = each.name, f"_default_{each.name}"
    if each.default_factory is not MISSING:
        scope[default] = each.default_factory
        return f"{name}=_UNSET", f"{default}() if {name} is _UNSET else {name}"
    scope[default] = each.default
    return name if each.default is MISSING else f"{name}={default}", name


def _comparisons(names: list[str]) -> dict[str, Any]:
    # For fewer than two names, `attrgetter` does not give a tuple.
    values: Callable[[object], object] = (
        attrgetter(*names) if len(names) > 1 else lambda self: tuple([getattr(self, name) for name in names])
    )

    def equals(self: object, other: object) -> Any:
        return values(self) == values(other) if other.__class__ is self.__class__ else NotImplemented

    return {"__eq__": equals, "__hash__": lambda self: hash(values(self))}


def _repr(self: Any) -> str:
    shown = ", ".join(f"{each.name}={getattr(self, each.name)!r}" for each in fields(self) if each.repr)
    return f"{type(self).__qualname__}({shown})"


def _refuse(self: object, name: str, *_: object) -> NoReturn:
    raise FrozenInstanceError(f"cannot change {name!r} of a {type(self).__name__}")


def _get_state(self: Any) -> list[object]:
    return [getattr(self, each.name) for each in fields(self)]


def _set_state(self: Any, state: list[object]) -> None:
    for each, value in zip(fields(self), state, strict=True):
        object.__setattr__(self, each.name, value)
