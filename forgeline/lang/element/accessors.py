"""The annotations that say how a kernel reaches an array. Each is a place, an action, and the options that it takes."""

from __future__ import annotations

import operator
from typing import Any, ClassVar

from forgeline.contract.errors import suggestion
from forgeline.ir.types import FLOAT32, FLOAT64, Type
from forgeline.lang.element.model import Action, Place
from forgeline.lang.sites import fail

__all__ = [
    "AddBlockSum",
    "AddIndexed",
    "AddPair",
    "AddSequential",
    "AddSharedSum",
    "AddSum",
    "ReadIndexed",
    "ReadPair",
    "ReadPairStridedWithDefault",
    "ReadSequential",
    "ReadShared",
    "ReadStrided",
    "ReadStridedWithDefault",
    "ReadUnique",
    "WriteBlockSum",
    "WriteIndexed",
    "WritePair",
    "WriteSequential",
    "WriteStrided",
    "WriteSum",
]

_LARGEST_INT = 2**31 - 1
_PRECISIONS = {"float32": FLOAT32, "float64": FLOAT64, "float": FLOAT64}


def precision(given: Any) -> Type | None:
    """The IR type for a name, or for a type of ours or of NumPy's, if kernels can compute in it."""
    return _PRECISIONS.get(getattr(given, "__name__", None) or str(given))


class Accessor:
    """The class itself stands for an instance with no options."""

    _place: ClassVar[Place]
    _action: ClassVar[Action]
    _is_pair: ClassVar[bool] = False
    _has_default: ClassVar[bool] = False
    _is_for_factors: ClassVar[bool] = False

    def __init__(self, *unnamed: object, **options: Any) -> None:
        if unnamed:
            fail(f"{type(self).__name__} takes its options by name: {', '.join(self._option_names())}")
        self._options = options
        for key in options:
            if key not in self._option_names():
                hint = suggestion(key, self._option_names()) or f"; it takes {', '.join(self._option_names())}"
                fail(f"{type(self).__name__} has no option '{key}'{hint}")
        self.stride, self.offset = self._integer("stride", 1), self._integer("offset", 0)
        self.reuse_indices_from, self.after = self._name("reuse_indices_from"), self._name("after")
        self.default: object = options.get("default")
        self.dtype = precision(options.get("dtype"))
        if self.dtype is None and options.get("dtype") is not None:
            fail(f"the dtype of {type(self).__name__} must be float32 or float64, not {options['dtype']!r}")
        if self.offset < 0:
            fail(f"{self} would start before its array; the offset must be 0 or more")
        if self.stride == 0 and self._action is not Action.READ:
            fail(f"{self} would write every element to one place; use WriteSum or AddSum, or another stride")

    @classmethod
    def _option_names(cls) -> list[str]:
        takes = {
            "stride": cls._place is Place.SEQUENTIAL and not cls._is_pair,
            "offset": cls._place is Place.SEQUENTIAL and not cls._is_pair,
            "default": cls._has_default,
            "reuse_indices_from": cls._place in (Place.INDEXED, Place.SHARED),
            "after": cls._action is not Action.READ,
            "dtype": True,
        }
        return [name for name, is_taken in takes.items() if is_taken]

    def _integer(self, key: str, default: int) -> int:
        value = self._options.get(key, default)
        if isinstance(value, bool) or not hasattr(value, "__index__") or abs(operator.index(value)) > _LARGEST_INT:
            fail(f"the {key} of {type(self).__name__} must be an integer of 32 bits, not {value!r}")
        return operator.index(value)

    def _name(self, key: str) -> str | None:
        value = self._options.get(key)
        if value is not None and not isinstance(value, str):
            fail(f'{key} must be the name of an argument, as in {key}="x", not {value!r}')
        return value

    def __repr__(self) -> str:
        options = ", ".join(f"{key}={value!r}" for key, value in self._options.items())
        return f"{type(self).__name__}({options})" if options else type(self).__name__


class ReadSequential(Accessor):
    """`x[i * stride + offset]`, with options that are fixed when the kernel is built."""

    _place, _action = Place.SEQUENTIAL, Action.READ


class WriteSequential(Accessor):
    """`out[i * stride + offset] = v`."""

    _place, _action = Place.SEQUENTIAL, Action.WRITE


class AddSequential(Accessor):
    """`out[i * stride + offset] += v`."""

    _place, _action = Place.SEQUENTIAL, Action.ADD


class ReadStrided(Accessor):
    """`x[i * stride + offset]`. The offset and the stride follow the array in the call."""

    _place, _action = Place.STRIDED, Action.READ


class WriteStrided(Accessor):
    """`out[i * stride + offset] = v`. The offset and the stride follow the array in the call."""

    _place, _action = Place.STRIDED, Action.WRITE


class ReadStridedWithDefault(Accessor):
    """As ReadStrided, but outside the array it gives `default`, or else zeros."""

    _place, _action, _has_default = Place.STRIDED, Action.READ, True


class ReadIndexed(Accessor):
    """`x[indices[i]]`. The uint32 indices follow the array in the call."""

    _place, _action = Place.INDEXED, Action.READ


class WriteIndexed(Accessor):
    """`out[indices[i]] = v`, for indices that are distinct."""

    _place, _action = Place.INDEXED, Action.WRITE


class AddIndexed(Accessor):
    """`out[indices[i]] += v`, for indices that are distinct."""

    _place, _action = Place.INDEXED, Action.ADD


class ReadShared(Accessor):
    """`x[indices[i]]`, with each distinct element loaded once a block. The call takes `shared_indices(indices)`."""

    _place, _action = Place.SHARED, Action.READ


class AddSharedSum(Accessor):
    """`np.add.at(out, indices, v)`. The call takes `shared_indices(indices)`."""

    _place, _action = Place.SHARED, Action.ADD


class ReadUnique(Accessor):
    """`x[0]`, for every element."""

    _place, _action = Place.UNIQUE, Action.READ


class WriteBlockSum(Accessor):
    """`out[b]` is set to the sum over block b."""

    _place, _action = Place.BLOCK, Action.WRITE


class AddBlockSum(Accessor):
    """`out[b]` grows by the sum over block b."""

    _place, _action = Place.BLOCK, Action.ADD


class WriteSum(Accessor):
    """`out`, an array of D plain scalars, is set to the sum over all elements."""

    _place, _action = Place.TOTAL, Action.WRITE


class AddSum(Accessor):
    """`out`, an array of D plain scalars, grows by the sum over all elements."""

    _place, _action = Place.TOTAL, Action.ADD


class ReadPair(Accessor):
    """`(x[i], x[i + 1])`."""

    _place, _action, _is_pair = Place.SEQUENTIAL, Action.READ, True


class ReadPairStridedWithDefault(Accessor):
    """What ReadStridedWithDefault gives for element i, and for element i + 1."""

    _place, _action, _is_pair, _has_default = Place.STRIDED, Action.READ, True, True


class AddPair(Accessor):
    """`out[:n] += first; out[1 : n + 1] += second`."""

    _place, _action, _is_pair = Place.SEQUENTIAL, Action.ADD, True


class WritePair(Accessor):
    """Zeroes all of `out`, and then adds as AddPair does."""

    _place, _action, _is_pair = Place.SEQUENTIAL, Action.WRITE, True
