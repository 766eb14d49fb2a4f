"""The class attributes of a generator. In `configure()` and `generate()`, each is replaced by what it declares."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from forgeline.contract.signature import Role
from forgeline.lang.enums import ArgInfoDirection, ArgInfoKind
from forgeline.lang.param_values import param_kind
from forgeline.lang.pipeline.func import Func
from forgeline.lang.pipeline.parameters import ImageParam, Param
from forgeline.lang.sites import fail, user_site
from forgeline.lang.types import Type, as_int, as_type

Value = TypeVar("Value")
_ABSENT: Any = object()


def _either(declaration: object, **spellings: Any) -> Any:
    """An argument that has a second name, which is Halide's."""
    given = [value for value in spellings.values() if value is not _ABSENT]
    if len(given) != 1:
        fail(f"{type(declaration).__name__} needs one argument for {' or '.join(map(repr, spellings))}.")
    return given[0]


class GeneratorParam(Generic[Value]):
    """A choice made when the generator is built. Its default, a str, int, float, bool or Type, gives its type."""

    def __init__(self, default: Value = _ABSENT, *, value: Value = _ABSENT) -> None:
        value = _either(self, default=default, value=value)
        kind = param_kind(value)
        if kind is None:
            fail(f"A GeneratorParam has unsupported type {type(value).__name__}; use a str, int, float, bool or Type.")
        self.default, self._kind, self._site = value, kind, user_site()

    def __get__(self, instance: object, owner: type | None = None) -> Value:
        """A generator's own attribute hides this, once its params are set."""
        declared: Any = self if instance is None else self.default
        return declared  # type: ignore[no-any-return]


class Port:
    """An input or output. None for a type or for the dimensions leaves it to the param `<name>.type` or `.dim`."""

    _role: Role

    def __init__(self, types: object, dimensions: int | None) -> None:
        listed = types if isinstance(types, list | tuple) else [] if types in (None, type(None)) else [types]
        self._declared_types = tuple(map(as_type, listed))
        self._declared_dimensions = None if dimensions in (None, -1) else as_int(dimensions, "a number of dimensions")
        self._site = user_site()
        if self._role != "output" and len(listed) > 1:
            fail("An input has one type; only an output can be a tuple.")

    def __getattr__(self, name: str) -> Any:
        if name == "_state":
            fail(f"This {type(self).__name__} is only a declaration; inside the generator, reach it through `self`.")
        raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")

    def __repr__(self) -> str:
        return f"<halide.{type(self).__name__} {list(map(str, self._declared_types))} {self._declared_dimensions}>"


class InputBuffer(Port, ImageParam):
    _role = "input"

    def __init__(self, type: object, dims: int | None = _ABSENT, *, dimensions: int | None = _ABSENT) -> None:
        super().__init__(type, _either(self, dims=dims, dimensions=dimensions))


class InputScalar(Port, Param):
    _role = "scalar"

    def __init__(self, type: object) -> None:
        super().__init__(type, 0)


class OutputBuffer(Port, Func):
    _role = "output"

    def __init__(
        self,
        type: object = _ABSENT,
        dims: int | None = _ABSENT,
        *,
        types: object = _ABSENT,
        dimensions: int | None = _ABSENT,
    ) -> None:
        super().__init__(_either(self, type=type, types=types), _either(self, dims=dims, dimensions=dimensions))


class OutputScalar(OutputBuffer):
    def __init__(self, type: object = _ABSENT, *, types: object = _ABSENT) -> None:
        super().__init__(type, 0, types=types)


@dataclass
class ArgInfo:
    name: str = ""
    dir: ArgInfoDirection = ArgInfoDirection.Input
    kind: ArgInfoKind = ArgInfoKind.Scalar
    types: list[Type] = field(default_factory=list)
    dimensions: int = -1


def declared(cls: type, kind: type[Value]) -> dict[str, Value]:
    """A class's declarations of one kind, its bases' first. One that is overridden keeps its place."""
    attributes: dict[str, object] = {}
    for base in _bases_first(cls):
        attributes |= dict.fromkeys(vars(base))
    for base in reversed(cls.__mro__):
        attributes |= vars(base)
    return {name: value for name, value in attributes.items() if isinstance(value, kind)}


def _bases_first(cls: type) -> list[type]:
    """Left to right, as they are written, which the reversed method resolution order is not."""
    return [*(ancestor for base in cls.__bases__ for ancestor in _bases_first(base)), cls]
