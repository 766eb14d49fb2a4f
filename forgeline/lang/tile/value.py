"""A tile of numbers, or a scalar, as a kernel's Python sees it. Its methods are the functions of `tl`."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

from forgeline.contract.errors import ForgelineError, suggestion
from forgeline.contract.frozen import frozen
from forgeline.ir.expr import Expr
from forgeline.ir.types import Type
from forgeline.lang import types as public
from forgeline.lang.expr import as_number
from forgeline.lang.tile.engine import current, is_active
from forgeline.lang.tile.errors import ShapeMismatch, TypeInferenceError

if TYPE_CHECKING:
    from forgeline.lang.tile.loops import Tile
    from forgeline.lang.tile.program import Axis

Size: TypeAlias = Any  # An int, or an int32 scalar.

_NUMPY_NAMES = {"absolute": "abs", "power": "pow", "invert": "bitwise_not", "rint": "round", "mod": "remainder"}
_NUMPY_NAMES |= {"less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge", "equal": "eq"}
_NUMPY_NAMES |= {"not_equal": "ne", "subtract": "sub", "multiply": "mul", "divide": "div", "negative": "neg"}


@frozen(eq=False)
class Dim:
    """An axis with room for `size` elements, of which `length` exist."""

    length: Size
    size: Size
    label: str = ""
    tile: Tile | None = None  # The loop's tile that it runs along.
    axis: Axis | None = None  # In a traced program, unless it has one element.

    @property
    def is_tile(self) -> bool:
        return self.tile is not None

    @property
    def is_unit(self) -> bool:
        return all(isinstance(each, int) and each == 1 for each in (self.length, self.size))

    def __str__(self) -> str:
        return self.label or str(self.length)


UNIT = Dim(1, 1)


def _kept(name: str) -> Callable[..., Any]:
    def operate(*operands: Any) -> Any:
        result = getattr(int, name)(*operands)
        return RunTimeInt(result) if type(result) is int else result

    return operate


class RunTimeInt(int):
    """In `ref` mode, an int that a build would not know.

    One that is a tile's length remembers the axis, so that `tl.zeros(x.shape)` is masked as `x` is.
    """

    dim: Dim | None = None

    __add__, __radd__, __sub__, __rsub__ = map(_kept, ("__add__", "__radd__", "__sub__", "__rsub__"))
    __mul__, __rmul__, __mod__, __neg__ = map(_kept, ("__mul__", "__rmul__", "__mod__", "__neg__"))
    __floordiv__, __rfloordiv__, __rshift__ = map(_kept, ("__floordiv__", "__rfloordiv__", "__rshift__"))


def plain_number(value: object) -> bool | int | float | None:
    """A Python or NumPy scalar as a number; None for anything else."""
    return None if isinstance(value, Operators) else as_number(value)


def as_python(scalar: Any) -> Any:
    """One element of a NumPy array."""
    number = scalar.item()
    return RunTimeInt(number) if type(number) is int else number


def shape_text(dims: Sequence[Dim]) -> str:
    return f"[{', '.join(map(str, dims))}]"


def axis_number(dim: object, rank: int) -> int:
    if not isinstance(dim, int) or not -max(rank, 1) <= dim < max(rank, 1):
        raise ShapeMismatch(f"dim must be a constant from {-rank} to {rank - 1} for a value of {rank} axes, not {dim}")
    return dim % max(rank, 1)


@functools.cache
def _functions() -> dict[str, Callable[..., Any]]:
    names = importlib.import_module("forgeline.lang.tile.public")
    found = {name: getattr(names, name) for name in names.__all__ if name.islower()}
    return {name: each for name, each in found.items() if callable(each)}


def function(name: str, owner: str = "a tile") -> Callable[..., Any]:
    if name not in _functions():
        in_place = name.endswith("_") and name[:-1] in _functions()
        hint = f"; tiles cannot change, so assign the result of {name[:-1]}" if in_place else ""
        raise MissingOperation(f"{owner} has no operation '{name}'{hint or suggestion(name, _functions())}")
    return _functions()[name]


class MissingOperation(ForgelineError, AttributeError):
    """`hasattr` must work on tiles."""


def _forward(name: str) -> Callable[..., Any]:
    return lambda *operands: function(name)(*operands)


def _reflected(name: str) -> Callable[..., Any]:
    return lambda self, other: function(name)(other, self)


class Operators:
    """What tiles and tensors share: Python's operators, and the functions of `tl`, NumPy and PyTorch."""

    dims: tuple[Dim, ...]
    type: Type

    __add__, __radd__ = _forward("add"), _reflected("add")
    __sub__, __rsub__ = _forward("sub"), _reflected("sub")
    __mul__, __rmul__ = _forward("mul"), _reflected("mul")
    __truediv__, __rtruediv__ = _forward("div"), _reflected("div")
    __floordiv__, __rfloordiv__ = _forward("floor_divide"), _reflected("floor_divide")
    __mod__, __rmod__ = _forward("remainder"), _reflected("remainder")
    __pow__, __rpow__ = _forward("pow"), _reflected("pow")
    __matmul__, __rmatmul__ = _forward("matmul"), _reflected("matmul")
    __and__, __rand__ = _forward("bitwise_and"), _reflected("bitwise_and")
    __or__, __ror__ = _forward("bitwise_or"), _reflected("bitwise_or")
    __xor__, __rxor__ = _forward("bitwise_xor"), _reflected("bitwise_xor")
    __lshift__, __rlshift__ = _forward("bitwise_left_shift"), _reflected("bitwise_left_shift")
    __rshift__, __rrshift__ = _forward("bitwise_right_shift"), _reflected("bitwise_right_shift")
    __lt__, __le__, __gt__, __ge__ = _forward("lt"), _forward("le"), _forward("gt"), _forward("ge")
    __neg__, __abs__, __invert__ = _forward("neg"), _forward("abs"), _forward("bitwise_not")
    __hash__ = object.__hash__

    def __eq__(self, other: object) -> Any:
        return False if other is None else function("eq")(self, other)

    def __ne__(self, other: object) -> Any:
        return True if other is None else function("ne")(self, other)

    def __pos__(self) -> Any:
        return self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in _CONVERSIONS:
            return lambda: function("to")(self, _CONVERSIONS[name])
        if name.startswith("new_"):
            return lambda *args, dtype=None, device=None: function(name[4:])(*args, dtype=dtype or self.type)
        if name == "where":
            return lambda condition, other: function("where")(condition, self, other)
        return functools.partial(function(name), self)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: object, **keywords: object) -> Any:
        if not is_active():
            arrays = (each.numpy() if isinstance(each, TileValue) else each for each in operands)
            return getattr(ufunc, method)(*arrays, **keywords)
        name = ufunc.__name__.replace("arc", "a") if method == "__call__" else f"{ufunc.__name__}.{method}"
        return function(_NUMPY_NAMES.get(name, name))(*operands, **keywords)

    def __array_function__(self, called: Any, _: object, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
        """In `ref` mode, any other function of NumPy can look at a tile's array."""
        name = {"max": "amax", "min": "amin", "concatenate": "cat"}.get(called.__name__, called.__name__)
        if not is_active() or (name not in _functions() and not isinstance(getattr(self, "data", None), Expr)):
            return called(*(each.numpy() if isinstance(each, TileValue) else each for each in args), **keywords)
        return function(name)(*args, **keywords)

    @classmethod
    def __torch_function__(cls, called: Any, _: object, args: Sequence[Any] = (), keywords: Any = None) -> Any:
        return function(called.__name__.removeprefix("special_"))(*args, **(keywords or {}))

    def _fl_call(self, called: Any, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
        """A compiled or outside function that Python itself calls on a tile or a tensor comes here."""
        if any(isinstance(each, Operators) and not isinstance(each, TileValue) for each in keywords.values()):
            return called._call_plain(keywords)
        return importlib.import_module("forgeline.lang.tile.compiled_calls").call(called, args, keywords)

    @property
    def dtype(self) -> public.Type:
        return public.Type._of(self.type)

    @property
    def device(self) -> None:
        """For code that passes `device=x.device`."""

    @property
    def ndim(self) -> int:
        return len(self.dims)

    @property
    def shape(self) -> tuple[Size, ...]:
        return tuple(map(_length, self.dims))

    @property
    def T(self) -> Any:
        return function("permute")(self, *reversed(range(self.ndim)))

    @property
    def mT(self) -> Any:
        return function("transpose")(self, -2, -1)

    def dim(self) -> int:
        return self.ndim

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[axis_number(dim, self.ndim)]

    def element_size(self) -> int:
        return self.type.bytes

    def is_floating_point(self) -> bool:
        return self.type.is_float

    def numel(self) -> Size:
        return functools.reduce(lambda a, b: a * b, self.shape, 1)

    def __iter__(self) -> Iterator[Any]:
        raise TypeInferenceError("a tile or a tensor cannot be iterated over or unpacked; loop with tl.grid or tl.tile")


_CONVERSIONS = {"float": "float32", "double": "float64", "half": "float16", "bfloat16": "bfloat16"}
_CONVERSIONS |= {"int": "int32", "long": "int64", "bool": "bool"}


def _length(dim: Dim) -> Size:
    if not isinstance(dim.length, int) or dim.tile is None:
        return dim.length
    length = RunTimeInt(dim.length)
    length.dim = dim
    return length


@dataclass(eq=False, repr=False)
class TileValue(Operators):
    """`data` is an expression of one element, or in `ref` mode an array, in `dtypes.working(type)`.

    A weak scalar stands for a Python number: beside a tile, it takes the tile's type.
    """

    type: Type
    dims: tuple[Dim, ...]
    data: Any
    is_weak: bool = False

    def arranged(self, order: Sequence[int | None]) -> TileValue:
        dims = tuple(UNIT if each is None else self.dims[each] for each in order)
        return replace(self, dims=dims, data=current().arranged(self, order), is_weak=self.is_weak and not order)

    def with_rank(self, rank: int) -> TileValue:
        """With axes of one element added in front."""
        return self if rank == self.ndim else self.arranged([None] * (rank - self.ndim) + [*range(self.ndim)])

    def __getitem__(self, key: Any) -> Any:
        return function("subscript")(self, key)

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise TypeInferenceError("a tile cannot be changed in place; compute a new one, as with tl.where")

    def _concrete(self, use: str) -> Any:
        if isinstance(self.data, Expr):
            known = None if self.dims else current().known(self)
            if known is None:
                raise TypeInferenceError(f"this value is known only at run time, so it cannot be used {use}")
            return known
        return self.data

    def __bool__(self) -> bool:
        check_is_condition(self)
        return bool(self._concrete("as a Python bool here; use `if`, or tl.where"))

    def __int__(self) -> int:
        return int(self.scalar()._concrete("as a Python int here"))

    def __float__(self) -> float:
        return float(self.scalar()._concrete("as a Python float here; use the functions of tl"))

    def __index__(self) -> int:
        if self.type.is_float:
            raise TypeInferenceError(f"an integer is needed here, not {self.type}")
        return int(self.scalar()._concrete("where Python needs an int; make it a param, or a number in the shape"))

    def numpy(self) -> Any:
        """For looking at a value in `ref` mode."""
        return self._concrete("as a NumPy array")

    def tolist(self) -> Any:
        return self.numpy().tolist()

    def __array__(self, dtype: Any = None, copy: object = None) -> Any:
        array = self.numpy()
        return array if dtype is None else array.astype(dtype)

    def item(self) -> Any:
        """As a Python number, or what stands for one."""
        scalar = self.scalar()
        return scalar if isinstance(self.data, Expr) else as_python(scalar.data)

    def scalar(self) -> TileValue:
        if not all(dim.is_unit for dim in self.dims):
            raise ShapeMismatch(f"one number is needed here, not a tile of shape {shape_text(self.dims)}")
        return TileValue(self.type, (), self.data if isinstance(self.data, Expr) else self.data.reshape(()), True)

    def __repr__(self) -> str:
        if isinstance(self.data, Expr):
            return f"<{self.type}{shape_text(self.dims) if self.dims else ''}>"
        return str(self.data)

    def __format__(self, spec: str) -> str:
        return format(self.data.item(), spec) if spec and not isinstance(self.data, Expr) else repr(self)


def check_is_condition(value: TileValue) -> None:
    if not all(dim.is_unit for dim in value.dims):
        raise TypeInferenceError(
            f"a tile of shape {shape_text(value.dims)} is neither true nor false; "
            "use tl.where, `&` and `|`, or reduce it with any() or all()"
        )
