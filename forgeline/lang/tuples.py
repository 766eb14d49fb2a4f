"""Several values at once. A Python tuple serves wherever a `Tuple` does."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from forgeline.ir import expr as ir
from forgeline.lang.expr import Expr, ExprLike, as_number, to_ir, wrap
from forgeline.lang.sites import WrongIndexError, fail, user_site


class TupleLike:
    """Something that holds one value or several."""

    __slots__ = ()

    def _members(self) -> tuple[ir.Expr, ...]:
        raise NotImplementedError

    def size(self) -> int:
        return len(self._members())

    def __len__(self) -> int:
        return self.size()

    def __iter__(self) -> Iterator[Expr]:
        return map(wrap, self._members())

    def _member(self, index: int, owner: str) -> ir.Expr:
        values = self._members()
        if not -len(values) <= index < len(values):
            raise WrongIndexError(f"Tuple index out of range in {owner}, which has {len(values)} values.", user_site())
        return values[index]


class Tuple(TupleLike):
    __slots__ = ("_values",)

    def __init__(self, values: object) -> None:
        self._values = members(values)

    def _members(self) -> tuple[ir.Expr, ...]:
        return self._values

    def __getitem__(self, index: int) -> Expr:
        return wrap(self._member(index, "a Tuple"))

    def __repr__(self) -> str:
        return f"<halide.Tuple of size {len(self)}>"


def is_sequence(value: object) -> bool:
    """A tuple, a list, or an instance of any class of the user's that has a length and can be indexed."""
    if isinstance(value, ExprLike | str | bytes | Mapping):
        return False
    return hasattr(value, "__len__") and hasattr(value, "__getitem__") and as_number(value) is None


def is_tuple(value: object) -> bool:
    """A reference to a Func with a single value is not one."""
    return is_sequence(value) or (isinstance(value, TupleLike) and len(value) > 1)


def members(value: Any) -> tuple[ir.Expr, ...]:
    """The values of a tuple, or a single value as a tuple of one."""
    if isinstance(value, TupleLike):
        return value._members()
    if not is_sequence(value):
        return (to_ir(value),)
    if len(value) == 0:
        fail("A Tuple must have at least one element.")
    return tuple([to_ir(value[index], "a member of a tuple") for index in range(len(value))])
