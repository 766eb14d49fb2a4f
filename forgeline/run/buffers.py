"""The buffers of a trial run: empty ones that ask for bounds, and real ones laid out as was asked."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from forgeline.contract.errors import ForgelineError
from forgeline.contract.signature import Argument, Number
from forgeline.ir import types as ir_types
from forgeline.lang.buffer import Buffer
from forgeline.lang.types import Type
from forgeline.run import array_files
from forgeline.run.array_files import Array
from forgeline.run.callable import Callable
from forgeline.run.regions import Region, Regions, Span

_BFLOAT16_NAN = 0x7FC0


def query_bounds(function: Callable, scalars: Mapping[str, Number], offered: Regions) -> Regions:
    empty = {}
    for argument in function.signature.arguments:
        if argument.is_buffer:
            region = offered[argument.name]
            empty[argument.name] = Buffer.make_bounds_query(_type(argument), [span.extent for span in region])
            empty[argument.name].set_min([span.min for span in region])
    function.call(*({**scalars, **empty}[argument.name] for argument in function.signature.arguments))
    return {
        name: tuple(Span(dim.min(), dim.extent(), dim.stride()) for dim in map(buffer.dim, range(buffer.dimensions())))
        for name, buffer in empty.items()
    }


def allocate(argument: Argument, region: Region, contents: Array | None, random: np.random.Generator) -> Buffer:
    """An input with no contents is random. A stride that the function wants padded is got by cropping."""
    order = sorted(range(len(region)), key=lambda dimension: (region[dimension].stride, region[dimension].extent))
    padded = [span.extent for span in region]
    for inner, outer in itertools.pairwise(order):
        padded[inner] = max(padded[inner], region[outer].stride // max(region[inner].stride, 1))
    buffer = Buffer(_type(argument), padded, order)
    buffer.crop([(0, span.extent) for span in region])
    buffer.set_min([span.min for span in region])
    if argument.role != "output":
        array = np.asarray(buffer)
        if contents is None:
            contents = random_array(array_files.element_type(argument), array.shape, random)
        array[...] = stored(argument, contents)
        buffer.set_host_dirty()
    return buffer


def _type(argument: Argument) -> Type:
    return Type._of(ir_types.Type.parse(argument.type))


def stored(argument: Argument, array: Array) -> Array:
    """As a buffer holds it: NumPy has no bfloat16, so that is its bits."""
    if argument.type != "bfloat16":
        return array
    bits = array.astype(np.float32).view(np.uint32)
    return np.where(np.isnan(array), _BFLOAT16_NAN, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16)


def random_array(dtype: np.dtype[np.generic], shape: Sequence[int], random: np.random.Generator) -> Array:
    if dtype.kind in "fb":
        return (random.random(shape) if dtype.kind == "f" else random.integers(2, size=shape)).astype(dtype)
    return np.frombuffer(random.bytes(math.prod(shape) * dtype.itemsize), dtype).reshape(shape)


def contents_of(buffer: Buffer | Array, argument: Argument) -> Array:
    array = np.asarray(buffer)
    return np.asarray(array.astype(np.uint32) << 16).view(np.float32) if argument.type == "bfloat16" else array


def scalar_value(argument: Argument, text: str | None) -> Number:
    if text is None:
        usual = next((value for value in (argument.estimate, argument.default) if value is not None), None)
        if usual is None and argument.type == "handle":
            return 0
        if usual is None:
            raise ForgelineError(f"{argument.name} has no estimate or default; give it as {argument.name}=VALUE")
        return usual
    try:
        if argument.type == "bool":
            return {"true": True, "1": True, "false": False, "0": False}[text.lower()]
        return float(text) if "float" in argument.type else int(text)
    except (KeyError, ValueError):
        raise ForgelineError(f"{argument.name} is {argument.type}, and '{text}' is not") from None
