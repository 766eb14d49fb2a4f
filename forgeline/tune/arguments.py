"""The arguments that a measure job makes up from its recipe."""

from __future__ import annotations

import importlib
import io
import zlib
from dataclasses import replace
from functools import partial

import numpy as np

from forgeline.contract.errors import ForgelineError
from forgeline.contract.measuring import Fill, Inputs
from forgeline.contract.signature import Argument, Signature
from forgeline.contract.target import Target
from forgeline.lang import target as public
from forgeline.lang.buffer import Buffer
from forgeline.run.array_files import Array, element_type
from forgeline.run.buffers import allocate, query_bounds, random_array, stored
from forgeline.run.callable import Callable
from forgeline.run.regions import Regions, Span, choose_regions

# A large array repeats this many random values, which is far quicker than drawing them all. A prime fits no stride.
_PERIOD = 262_139


def find_regions(signature: Signature, inputs: Inputs, reference: Callable) -> Regions:
    if inputs.regions is not None:
        return {name: tuple(Span(*span) for span in region) for name, region in inputs.regions.items()}
    buffers = [argument for argument in signature.arguments if argument.is_buffer]
    query = partial(query_bounds, reference, inputs.scalars) if inputs.is_pipeline else None
    return choose_regions(buffers, inputs.extents, query)


class Arguments:
    """The inputs are shared. Each set of written buffers starts the same, so what is left unwritten shows."""

    def __init__(self, signature: Signature, inputs: Inputs, regions: Regions, target: Target, seed: int = 0) -> None:
        self._seed = seed
        self._signature, self._inputs, self._regions, self._target = signature, inputs, regions, target
        self.read = {each.name: self._made(each) for each in signature.arguments if each.role == "input"}

    def written(self) -> dict[str, Buffer]:
        return {each.name: self._made(each) for each in self._signature.arguments if each.is_written}

    def restore(self, written: dict[str, Buffer]) -> None:
        """Undo what calls did to the buffers that are both read and written."""
        for argument in self._signature.arguments:
            if argument.role == "inout":
                self._fill(argument, written[argument.name])

    def in_order(self, written: dict[str, Buffer]) -> list[object]:
        named = {**self._inputs.scalars, **self.read, **written}
        return [named[argument.name] for argument in self._signature.arguments]

    def _made(self, argument: Argument) -> Buffer:
        buffer = allocate(replace(argument, role="output"), self._regions[argument.name], None, np.random.default_rng())
        self._fill(argument, buffer)
        return buffer

    def _fill(self, argument: Argument, buffer: Buffer) -> None:
        array, fill = np.asarray(buffer), self._inputs.fills.get(argument.name, Fill())
        random = np.random.default_rng([self._seed, zlib.crc32(argument.name.encode())])
        if fill.file:
            array[...] = stored(argument, np.load(io.BytesIO(fill.file)))
        elif fill.maker:
            array[...] = stored(argument, _maker(fill.maker)(random, array.shape, *fill.arguments))
        else:
            _repeat(array, stored(argument, self._drawn(argument, fill, min(array.size, _PERIOD), random)))
        buffer.set_host_dirty()
        if self._target.has("cuda") and array.size:
            buffer.copy_to_device(public.Target(self._target))

    def _drawn(self, argument: Argument, fill: Fill, count: int, random: np.random.Generator) -> Array:
        dtype = element_type(argument)
        if dtype.kind == "f":
            start, end = fill.values or (-1.0 * self._inputs.is_signed, 1.0)
            return random.uniform(start, end, count).astype(dtype)
        if not fill.values or dtype.kind == "b":
            return random_array(dtype, [count], random)
        low, high = max(int(fill.values[0]), np.iinfo(dtype).min), min(int(fill.values[1]) - 1, np.iinfo(dtype).max)
        return random.integers(low, max(low, high), count, dtype, endpoint=True)


def _maker(path: str) -> partial[Array]:
    module, _, name = path.partition(":")
    if not module.startswith("forgeline."):
        raise ForgelineError(f"'{path}' is not a maker of arguments")
    return partial(getattr(importlib.import_module(module), name))


def _repeat(array: Array, values: Array) -> None:
    if not array.flags.c_contiguous:
        array[...] = np.resize(values, array.shape)
        return
    flat = array.reshape(-1)
    for start in range(0, flat.size, _PERIOD):
        flat[start : start + _PERIOD] = values[: flat.size - start]
