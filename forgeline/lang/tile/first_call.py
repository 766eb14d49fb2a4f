"""Compile only the GPU kernels that one call launches, and all the others when a call first needs one of them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from forgeline.abi.codes import ErrorCode
from forgeline.contract.errors import ForgelineError
from forgeline.ir.expr import Expr, var
from forgeline.ir.module import device_address, shape_var
from forgeline.ir.types import Type
from forgeline.lang import callable as native
from forgeline.lang.definition import Definition
from forgeline.lang.tile.program import Program

_WIDEST_ALIGNMENT = 256


class Placement(NamedTuple):
    """How an array lies in memory. Its last axis is dimension 0."""

    shape: Sequence[int]
    strides: Sequence[int] | None = None  # In elements. None stands for dense rows, one after another.
    device_address: int = 0  # Of an array on the host, it is 0.


def _values(name: str, placement: Placement) -> Iterator[tuple[Expr, int]]:
    yield device_address(name), placement.device_address % _WIDEST_ALIGNMENT
    dense = 1
    for dimension, extent in enumerate(reversed(placement.shape)):
        stride = dense if placement.strides is None else placement.strides[-1 - dimension]
        yield shape_var(name, "extent", dimension), extent
        yield shape_var(name, "stride", dimension), stride
        dense *= extent


def for_one_call(definition: Definition, arguments: Mapping[str, object]) -> Definition:
    """With only the kernels that these arguments launch. Those that are no `Placement` or int may be anything.

    A call that would have launched another kernel fails with SPECIALIZE_FAIL, and does nothing.
    """
    program = definition.body
    if not isinstance(program, Program) or not definition.target.has("cuda"):
        return definition
    values: list[tuple[Expr, int]] = []
    for each in program.signature.arguments:
        given, type_ = arguments.get(each.name), Type.parse(each.type)
        if each.is_buffer and isinstance(given, Placement):
            values += _values(each.name, given)
        elif not each.is_buffer and isinstance(given, int) and not type_.is_float:
            values.append((var(each.name, type_), int(given)))
    return replace(definition, body=replace(program, foreseen=tuple(values)))


def _described(value: Any) -> object:
    """A mistake here costs only time. What is wrong with an argument is for the call to say."""
    try:
        if hasattr(value, "data_ptr"):
            shape, strides, address = value.shape, value.stride(), value.data_ptr() * value.is_cuda
        else:
            on_device = getattr(value, "__cuda_array_interface__", None)
            interface = on_device or value.__array_interface__
            shape, address = interface["shape"], interface["data"][0] * bool(on_device)
            strides = [step // int(interface["typestr"][2:]) for step in interface.get("strides") or ()]
        if len(strides) not in (0, len(shape)):
            return value
        return Placement([*map(int, shape)], [*map(int, strides)] or None, int(address))
    except Exception:
        return value


class OnDemand:
    """Called as a `Callable` is. `arguments` are those of the first call, by name."""

    def __init__(self, definition: Definition, name: str, arguments: Mapping[str, object]) -> None:
        self._definition, self._name = definition, name
        described = {key: _described(value) for key, value in arguments.items()}
        # The first stays loaded, since a stream or a captured graph may still hold its kernels.
        self._first = self._latest = native.Callable(for_one_call(definition, described), name)

    def __call__(self, /, *args: object, **keywords: object) -> Any:
        compiled = self._latest
        try:
            return compiled(*args, **keywords)
        except ForgelineError as error:
            if error.code != ErrorCode.SPECIALIZE_FAIL or compiled is not self._first:
                raise
        if self._latest is self._first:
            self._latest = native.Callable(self._definition, self._name)
        return self._latest(*args, **keywords)
