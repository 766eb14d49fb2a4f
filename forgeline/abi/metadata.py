"""A function's `fl_metadata_t` as plain data, for a code generator to emit as constants."""

from __future__ import annotations

from collections.abc import Collection

from forgeline.abi.scalars import SCALAR_TYPES
from forgeline.contract.frozen import frozen
from forgeline.contract.signature import Argument, Results, Signature

_VERSION = 1
_ROLES = {"scalar": 0, "input": 1, "output": 2, "inout": 3}
_ON_DEVICE, _IS_OPTIONAL = 16, 32
_WORD = 8
_UNKNOWN_ESTIMATE = (0, -1)


@frozen
class Integer:
    bits: int
    value: int


@frozen
class Pointer:
    """The address of a constant: of a zero-terminated UTF-8 string if it is a `str`, and null if it is `None`."""

    target: Record | str | None


@frozen
class Record:
    """A C struct or array. No field needs padding before it, on any platform."""

    fields: tuple[Integer | Pointer | Record, ...]


def metadata(signature: Signature, name: str, target: str, on_device: Collection[str] = ()) -> Record:
    """Describe a function. `on_device` names the buffers that its code moves between host and device itself."""
    arguments = tuple(_argument(each, signature, each.name in on_device) for each in signature.arguments)
    return Record(
        (
            Integer(32, _VERSION),
            Integer(32, len(arguments)),
            Pointer(Record(arguments) if arguments else None),
            Pointer(name),
            Pointer(target),
            Pointer(_results(signature.results) if signature.results else None),
        )
    )


def _results(results: Results) -> Record:
    # With every field rounded up to whole words, the state is large enough on any platform.
    sizes = [each.count * SCALAR_TYPES[each.type].bytes if each.role == "value" else _WORD for each in results.state]
    state_bytes = sum(-(-size // _WORD) * _WORD for size in sizes)
    numbers = (len(results.types), results.is_tuple, state_bytes, results.calls_pipelines)
    types = Record(tuple(Integer(32, SCALAR_TYPES[each].packed) for each in results.types))
    return Record((*(Integer(32, int(number)) for number in numbers), Pointer(types if results.types else None)))


def _argument(argument: Argument, signature: Signature, on_device: bool) -> Record:
    scalar_type = SCALAR_TYPES[argument.type]
    values = (argument.default, argument.minimum, argument.maximum, argument.estimate)
    present = sum(1 << position for position, value in enumerate(values) if value is not None)
    return Record(
        (
            *(Integer(64, 0 if value is None else scalar_type.encode(value)) for value in values),
            Integer(32, _ROLES[argument.role]),
            Integer(32, scalar_type.packed),
            Integer(32, argument.dimensions),
            Integer(32, present | _ON_DEVICE * on_device | _IS_OPTIONAL * argument.is_optional),
            Pointer(argument.name),
            Pointer(_shape_estimates(argument)),
            Pointer(_may_overlap(argument, signature)),
            Pointer(None),
        )
    )


def _shape_estimates(argument: Argument) -> Record | None:
    if not any(argument.shape_estimates):
        return None
    missing = (None,) * (argument.dimensions - len(argument.shape_estimates))
    estimates = (estimate or _UNKNOWN_ESTIMATE for estimate in (*argument.shape_estimates, *missing))
    return Record(tuple(Integer(32, number) for estimate in estimates for number in estimate))


def _may_overlap(argument: Argument, signature: Signature) -> Record | None:
    if not argument.may_overlap:
        return None
    return Record(tuple(Integer(8, int(other.name in argument.may_overlap)) for other in signature.arguments))
