"""What annotations say: the types of scalars and tuples, and the role, type and shape of a `Tensor`."""

from __future__ import annotations

import collections.abc
import sys
from typing import Annotated, Any, ClassVar, get_args, get_origin

from forgeline.contract.errors import ForgelineError
from forgeline.contract.signature import Role
from forgeline.ir import types as ir_types
from forgeline.ir.types import NUMBER_TYPES
from forgeline.lang.sites import fail
from forgeline.lang.types import PYTHON_TYPES, Type, value_type

ValueType = ir_types.Type | tuple["ValueType", ...]

_ITERATORS = (collections.abc.Iterator, collections.abc.Iterable, collections.abc.Generator)


class Tensor:
    """An array argument, with axes in NumPy's order: `Annotated[Tensor, In(fl.UInt(8), "height width")]`."""

    shape: tuple[int, ...]

    def __getattr__(self, name: str) -> Any:
        """For type checkers: `dtype`, `T`, and in a tile kernel PyTorch's methods."""
        raise AttributeError(name)

    def __getitem__(self, index: Any) -> Any: ...

    def __setitem__(self, index: Any, value: Any) -> None: ...


class TensorUse:
    """A type of None is set by the param `<name>.type`. Each word of the shape is a size's name, or a number."""

    _role: ClassVar[Role]
    zero = False

    def __init__(self, type: object, shape: str) -> None:
        self.type = None if type is None else scalar_type(type) or value_type(type)
        words = shape.replace(",", " ").split() if isinstance(shape, str) else ["?"]
        if not all(word.isidentifier() or word.isdecimal() for word in words):
            fail(f'a shape is a string of names and numbers, such as "height width 3", and not {shape!r}')
        self.shape = tuple(int(word) if word.isdecimal() else word for word in words)


class In(TensorUse):
    """It is only read."""

    _role = "input"


class InOut(TensorUse):
    """It is read and written."""

    _role = "inout"


class Out(TensorUse):
    """It starts undefined, or with `zero` is cleared first."""

    _role = "output"

    def __init__(self, type: object, shape: str, *, zero: bool = False) -> None:
        super().__init__(type, shape)
        self.zero = zero


def scalar_type(named: object) -> ir_types.Type | None:
    """The type that `int`, `fl.Int(64)`, `np.int64` or `torch.int64` stands for."""
    if isinstance(named, Type):
        return value_type(named)
    if isinstance(named, type) and named in PYTHON_TYPES:
        return PYTHON_TYPES[named]
    numpy = sys.modules.get("numpy")
    if numpy and (isinstance(named, numpy.dtype) or (isinstance(named, type) and issubclass(named, numpy.generic))):
        dtype = numpy.dtype(named)
        return NUMBER_TYPES.get(dtype.name)
    is_torch = type(named).__module__ == "torch" and type(named).__name__ == "dtype"
    return NUMBER_TYPES.get(str(named).removeprefix("torch.")) if is_torch else None


def tensor_use(annotation: object) -> TensorUse | None:
    extras = get_args(annotation)[1:] if get_origin(annotation) is Annotated else ()
    return next((extra for extra in extras if isinstance(extra, TensorUse)), None)


def optional_type(annotation: object) -> ValueType | None:
    """The type of a scalar or of a tuple; None for any other annotation."""
    parts = get_args(annotation)
    if get_origin(annotation) is Annotated:
        return next(filter(None, map(scalar_type, parts[1:])), None) or optional_type(parts[0])
    if get_origin(annotation) is tuple and parts:
        members = [member for member in map(optional_type, parts) if member is not None]
        return tuple(members) if len(members) == len(parts) else None
    return scalar_type(annotation)


def required_type(annotation: object, what: str) -> ValueType:
    found = optional_type(annotation)
    if found is None:
        raise ForgelineError(
            f"{what} must be annotated as bool, int, float, Annotated[int, fl.Int(64)] or the like, or a tuple of those"
        )
    return found


def item_annotation(annotation: object) -> object:
    """The T of `Iterator[T]`, or None."""
    return next(iter(get_args(annotation)), None) if get_origin(annotation) in _ITERATORS else None


def leaves(nested: Any) -> list[Any]:
    """The members of tuples within tuples, in order."""
    return [leaf for member in nested for leaf in leaves(member)] if isinstance(nested, tuple) else [nested]
