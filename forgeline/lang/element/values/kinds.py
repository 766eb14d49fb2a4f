"""What an annotation says about a value: how many scalars hold it, and how it is made from them."""

from __future__ import annotations

import dataclasses
import itertools
import typing
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from forgeline.lang.element.values.groups import LieGroup
from forgeline.lang.element.values.matrices import Matrix
from forgeline.lang.element.values.scalars import Scalar, is_array, is_scalar
from forgeline.lang.sites import fail

_T = TypeVar("_T")


class Pair(Generic[_T]):
    """Two neighbouring elements. Unpack it, index it, or use `first` and `second`."""

    def __init__(self, first: _T, second: _T) -> None:
        self.first, self.second = first, second

    def __iter__(self) -> Iterator[_T]:
        return iter((self.first, self.second))

    def __getitem__(self, index: int) -> _T:
        return (self.first, self.second)[index]

    def __len__(self) -> int:
        return 2

    def __repr__(self) -> str:
        return f"Pair({self.first!r}, {self.second!r})"


class ValueType(NamedTuple):
    cls: type
    size: int
    tangent_size: int
    fields: tuple[tuple[str, ValueType], ...] = ()  # Of a dataclass or a pair.

    @property
    def element(self) -> ValueType | None:
        """T, for Pair[T]."""
        return self.fields[0][1] if self.cls is Pair else None

    @property
    def name(self) -> str:
        return f"Pair[{self.element.name}]" if self.element else self.cls.__name__

    def from_storage(self, scalars: Sequence[Scalar]) -> Any:
        if not self.fields:
            return self.cls.from_storage(scalars)  # type: ignore[attr-defined]
        rest = iter(scalars)
        value: Any = object.__new__(self.cls)  # A stored value is past its __init__, whatever that does.
        for name, kind in self.fields:
            object.__setattr__(value, name, kind.from_storage(list(itertools.islice(rest, kind.size))))
        return value

    def to_storage(self, value: Any) -> list[Scalar]:
        if self.fields:
            return [x for kind, part in self._parts(value) for x in kind.to_storage(part)]
        value = Matrix(value) if is_array(value) else value
        if isinstance(value, list | tuple) and all(map(is_scalar, value)):
            scalars = [Scalar(x) for x in value]
        elif is_scalar(value):
            scalars = [Scalar(value)]
        elif self._takes(value):
            scalars = value.to_storage()
        else:
            fail(f"expected a {self.name}, not a {type(value).__name__}")
        if len(scalars) != self.size:
            fail(f"expected a {self.name} ({self.size} scalars), not a {type(value).__name__} ({len(scalars)})")
        return scalars

    def _takes(self, value: object) -> bool:
        if isinstance(value, Matrix):
            shape = getattr(self.cls, "SHAPE", (1, 1) if issubclass(self.cls, Scalar) else None)
            return shape == value.shape or (shape is not None and 1 in shape and value.is_vector())
        return isinstance(value, LieGroup) and getattr(self.cls, "_SPACE", None) == value._SPACE

    def _parts(self, value: Any) -> list[tuple[ValueType, Any]]:
        if self.element and isinstance(value, tuple | list) and len(value) == 2:
            return [(self.element, part) for part in value]
        if not all(hasattr(value, name) for name, _ in self.fields):
            fail(f"expected a {self.name}, not a {type(value).__name__}")
        return [(kind, getattr(value, name)) for name, kind in self.fields]


def _record(cls: type, fields: Iterable[tuple[str, ValueType]]) -> ValueType:
    if not (listed := tuple(fields)):
        fail(f"the dataclass {cls.__name__} has no fields")
    return ValueType(cls, sum(kind.size for _, kind in listed), sum(kind.tangent_size for _, kind in listed), listed)


def value_type(annotation: Any, _within: tuple[type, ...] = ()) -> ValueType:
    if isinstance(annotation, Matrix):
        annotation = type(annotation)
    if annotation is float:
        annotation = Scalar
    if typing.get_origin(annotation) is Pair:
        element = value_type(typing.get_args(annotation)[0], _within)
        return _record(Pair, (("first", element), ("second", element)))
    if annotation is Pair:
        fail("Pair needs the type of its elements, as in Pair[V3]")
    if isinstance(annotation, type) and issubclass(annotation, Scalar | Matrix | LieGroup):
        return ValueType(annotation, annotation.storage_dim(), annotation.tangent_dim())
    if isinstance(annotation, type) and dataclasses.is_dataclass(annotation):
        if annotation in _within:
            fail(f"the dataclass {annotation.__name__} contains itself")
        try:
            hints = typing.get_type_hints(annotation)
        except NameError as error:
            fail(f"cannot read the fields of {annotation.__name__}: {error}. Define their types at the top of the file")
        names = (field.name for field in dataclasses.fields(annotation))
        return _record(annotation, ((name, value_type(hints[name], (*_within, annotation))) for name in names))
    fail(
        f"{getattr(annotation, '__name__', repr(annotation))} is not a value type; use Scalar, V2 to V9, Vector(n), "
        "Matrix(r, c), Rot2, Rot3, Pose2, Pose3, a dataclass of these, or Pair[...]"
    )


def is_symbolic(value: object) -> bool:
    """Whether it is, or holds, one of the values that kernels compute with."""
    if isinstance(value, list | tuple | Pair):
        return any(map(is_symbolic, value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return any(is_symbolic(getattr(value, field.name, None)) for field in dataclasses.fields(value))
    return isinstance(value, Scalar | Matrix | LieGroup)


def type_of_value(value: Any) -> ValueType:
    if is_scalar(value):
        return value_type(Scalar)
    if is_array(value):
        return type_of_value(Matrix(value))
    if isinstance(value, Pair):
        return _record(Pair, ((name, type_of_value(value.first)) for name in ("first", "second")))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = (field.name for field in dataclasses.fields(value))
        return _record(type(value), ((name, type_of_value(getattr(value, name))) for name in names))
    return value_type(type(value))
