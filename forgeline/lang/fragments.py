"""Fragments: the values that one tunable may take, and which of them it has by default."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

from forgeline.contract.errors import ForgelineError
from forgeline.contract.frozen import frozen
from forgeline.lang.expr import as_number
from forgeline.lang.param_values import checked_value
from forgeline.lang.sites import user_site


class RegisterTunableArgTypes(ForgelineError, TypeError):
    """`register_tunable` or a fragment was given arguments of the wrong kind."""


class Fragment(ABC):
    default: Any

    @abstractmethod
    def _checked(self, name: str, value: object) -> Any:
        """The value of a param, read strictly. One that is out of range is an error."""

    def _clamped(self, name: str, value: object) -> Any:
        """The nearest value that is allowed."""
        try:
            return self._checked(name, value)
        except ForgelineError:
            return self.default


def _refuse(name: str, value: object, allowed: str) -> ForgelineError:
    return ForgelineError(f"param '{name}' must be {allowed}, but was given {value!r}")


@frozen
class IntegerFragment(Fragment):
    """Any int from `low` to `high`, both included."""

    low: int
    high: int
    default: int

    def __init__(self, low: int, high: int, default: int | None = None) -> None:
        kind, given = type(self).__name__, {"low": low, "high": high, "default": low if default is None else default}
        for field, value in given.items():
            if type(number := as_number(value)) is not int:
                raise RegisterTunableArgTypes(f"the {field} of {kind} must be a constant int: {value!r}", user_site())
            object.__setattr__(self, field, number)
        if not all(map(self._allows, (self.low, self.high, self.default))):
            values = ", ".join(f"{field}={value}" for field, value in given.items())
            raise RegisterTunableArgTypes(f"each of {kind}({values}) must be {self._allowed}", user_site())

    @property
    def _allowed(self) -> str:
        return f"an int from {self.low} to {self.high}"

    def _allows(self, value: int) -> bool:
        return self.low <= value <= self.high

    def _values(self) -> Sequence[int]:
        return range(self.low, self.high + 1)

    def _checked(self, name: str, value: object) -> int:
        number: int = checked_value(name, int, value)
        if not self._allows(number):
            raise _refuse(name, number, self._allowed)
        return number

    def _clamped(self, name: str, value: object) -> int:
        return min(max(int(checked_value(name, int, value)), self.low), self.high)


class PowerOfTwoFragment(IntegerFragment):
    """A power of two from `low` to `high`, both included."""

    @property
    def _allowed(self) -> str:
        return f"a power of two from {self.low} to {self.high}"

    def _allows(self, value: int) -> bool:
        return super()._allows(value) and value > 0 and value.bit_count() == 1

    def _values(self) -> Sequence[int]:
        return [1 << shift for shift in range(self.low.bit_length() - 1, self.high.bit_length())]

    def _clamped(self, name: str, value: object) -> int:
        return 1 << (super()._clamped(name, value) - 1).bit_length()


@frozen
class EnumFragment(Fragment):
    """One of `choices`. The first is the default, unless another is named."""

    choices: tuple[Any, ...]
    default: Any

    def __init__(self, choices: Iterable[object], default: object = None) -> None:
        is_ordered = isinstance(choices, Iterable) and not isinstance(choices, str | set | frozenset)
        listed = [each if as_number(each) is None else as_number(each) for each in choices] if is_ordered else []
        if not listed:
            raise RegisterTunableArgTypes(f"EnumFragment takes a list of choices, not {choices!r}", user_site())
        if default is not None and default not in listed:
            raise RegisterTunableArgTypes(f"the default {default!r} is not among the choices {listed}", user_site())
        object.__setattr__(self, "choices", tuple(listed))
        object.__setattr__(self, "default", listed[0 if default is None else listed.index(default)])

    def _values(self) -> Sequence[Any]:
        return self.choices

    def _checked(self, name: str, value: object) -> Any:
        for choice in sorted(self.choices, key=lambda choice: type(choice) is not type(value)):
            try:
                if checked_value(name, type(choice), value) == choice:
                    return choice
            except ForgelineError:
                continue
        raise _refuse(name, value, f"one of {', '.join(map(repr, self.choices))}")


class BooleanFragment(EnumFragment):
    """False or true."""

    def __init__(self, default: bool = False) -> None:
        super().__init__((False, True), default)

    def _checked(self, name: str, value: object) -> Any:
        return checked_value(name, bool, value)


@frozen
class PermutationFragment(Fragment):
    """The numbers from 0 up, as a list in any order."""

    order: tuple[int, ...]

    @property
    def default(self) -> list[int]:
        return list(self.order)

    def _checked(self, name: str, value: object) -> list[int]:
        numbers = [checked_value(name, int, item) for item in value] if isinstance(value, list | tuple) else None
        if numbers is None or sorted(numbers) != sorted(self.order):
            raise _refuse(name, value, f"a list of {', '.join(map(str, sorted(self.order)))} in some order")
        return numbers
