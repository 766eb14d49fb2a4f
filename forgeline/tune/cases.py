"""From `name=value` words and estimates to the cases that are tuned for: the size and contents of every argument.

input=1536x2560   input=photo.png   m=1024   sigma=0.5   index=0..1000
input=512x512,4096x4096             two cases; so is a name that is given twice
"""

from __future__ import annotations

import io
import math
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from forgeline.contract.errors import ForgelineError, suggestion
from forgeline.contract.knobs import Example, Size, Space
from forgeline.contract.measuring import Fill, Inputs
from forgeline.contract.signature import Argument, Number, Signature
from forgeline.run import array_files
from forgeline.run.buffers import scalar_value
from forgeline.tune.sizes import names_in, size_of

_RANGE = re.compile(r"(-?\d+(?:\.\d+)?)\.\.(-?\d+(?:\.\d+)?)", re.ASCII)
_SHAPE = re.compile(r"\d+([x,×]\d+)*", re.ASCII)
_MOST_CASES = 16
_MOST_ELEMENTS = 2**34
_INDEX_TYPES = ("int32", "uint32", "int64", "uint64")


class Case(NamedTuple):
    given: Sequence[str]  # The words that make this case again, with files named from the project's root.
    inputs: Inputs


def known_names(signature: Signature, space: Space) -> list[str]:
    sizes = (name for example in space.examples.values() for size in _sizes_in(example) for name in names_in(size))
    return list(dict.fromkeys([*(argument.name for argument in signature.arguments), *sizes]))


def _sizes_in(example: Example) -> list[Size]:
    every = [*(example.shape or ()), example.value, example.below, *example.arguments]
    return [size for size in every if size is not None]


def make_cases(words: Sequence[str], signature: Signature, space: Space, root: Path, folder: Path) -> list[Case]:
    """Files are named from `folder`."""
    known = known_names(signature, space)
    ranks = {argument.name: argument.dimensions for argument in signature.arguments}
    ranges: list[str] = []
    values: dict[str, list[str]] = {}
    for word in words:
        name, equals, text = word.partition("=")
        if not (equals and text):
            raise ForgelineError(f"expected name=value, such as input=1024x768, not '{word}'")
        if name not in known:
            remedy = suggestion(name, known) or f"; it has {', '.join(known)}. Params go in the param file"
            raise ForgelineError(f"there is no argument or size '{name}'{remedy}")
        if _RANGE.fullmatch(text):
            ranges.append(word)
        else:
            is_one = (folder / text).is_file() or (text.replace(",", "").isdecimal() and ranks.get(name, 0) > 1)
            values.setdefault(name, []).extend([text] if is_one else text.split(","))
    count = max(map(len, values.values()), default=1)
    if count > _MOST_CASES:
        raise ForgelineError(f"{count} shapes are given, and a library can have variants for {_MOST_CASES}")
    for name, texts in values.items():
        if len(texts) not in (1, count):
            raise ForgelineError(
                f"{name} has {len(texts)} values for {count} shapes; give one for all, or one for each"
            )
    rows = [[f"{name}={texts[at % len(texts)]}" for name, texts in values.items()] for at in range(count)]
    return [_Maker(signature, space, root, folder).case([*row, *ranges]) for row in rows]


class _Maker:
    def __init__(self, signature: Signature, space: Space, root: Path, folder: Path) -> None:
        self._arguments = {argument.name: argument for argument in signature.arguments}
        self._is_pipeline = signature.results is None and not space.examples
        self._space, self._root, self._folder = space, root, folder
        self._sizes: dict[str, int] = {}
        self._scalars: dict[str, Number] = {}
        self._extents: dict[str, Sequence[int]] = {}
        self._fills: dict[str, Fill] = {}

    def case(self, words: Sequence[str]) -> Case:
        given = [self._read(*word.split("=", 1)) for word in words]
        self._sizes = {**self._space.sizes, **self._sizes}
        buffers = [argument for argument in self._arguments.values() if argument.is_buffer]
        for argument in buffers:
            self._complete_extents(argument)
        if self._is_pipeline and not self._extents:
            self._use_estimates(buffers)
        for argument in self._arguments.values():
            if argument.is_buffer:
                self._complete_fill(argument)
            elif argument.name not in self._scalars:
                self._scalars[argument.name] = self._usual_value(argument)
        return Case(
            given, Inputs(self._scalars, self._extents, self._fills, None, self._is_pipeline, not self._is_pipeline)
        )

    def _example(self, name: str) -> Example:
        return self._space.examples.get(name, Example())

    def _usual_value(self, scalar: Argument) -> Number:
        if (size := self._example(scalar.name).value) is not None:
            return self._size(size)
        # Only a pipeline can give a scalar an estimate. In other code, a float is seldom more than a factor.
        if not self._is_pipeline and "float" in scalar.type and scalar.default is None and scalar.estimate is None:
            return 1.0
        return scalar_value(scalar, None)

    def _read(self, name: str, text: str) -> str:
        argument = self._arguments.get(name)
        if argument is None:
            if not re.fullmatch(r"[1-9][0-9]{0,9}", text):
                raise ForgelineError(f"the size {name} must be a whole number from 1, not '{text}'")
            self._bind(name, int(text))
        elif not argument.is_buffer:
            value = self._scalars[name] = scalar_value(argument, text)
            self._bind(self._example(name).value, int(value) if isinstance(value, int) else 0)
        elif span := _RANGE.fullmatch(text):
            low, high = float(span[1]), float(span[2])
            if low >= high:
                raise ForgelineError(
                    f"{name}={text} is an empty range; its second number is the first that is left out"
                )
            self._fills[name] = self._fills.get(name, Fill())._replace(values=(low, high))
        elif _SHAPE.fullmatch(text):
            shape = [int(extent) for extent in re.split("[x,×]", text)]
            if len(shape) != argument.dimensions or not all(0 < extent < 2**31 for extent in shape):
                raise ForgelineError(f"{name} needs {argument.dimensions} extents from 1 up, joined by x, not '{text}'")
            self._set_extents(argument, shape if self._is_pipeline else shape[::-1])
        else:
            array, encoded = array_files.read_array(self._folder / text, argument), io.BytesIO()
            np.save(encoded, array)
            self._fills[name] = Fill(file=encoded.getvalue())
            self._set_extents(argument, array.shape[::-1])
            text = os.path.relpath(self._folder / text, self._root)
        return f"{name}={text}"

    def _bind(self, size: Size | None, value: int) -> None:
        if isinstance(size, str) and size.isidentifier() and self._sizes.setdefault(size, value) != value:
            raise ForgelineError(f"the size {size} is given as both {self._sizes[size]} and {value}")

    def _set_extents(self, argument: Argument, extents: Sequence[int]) -> None:
        if math.prod(extents) > _MOST_ELEMENTS:
            raise ForgelineError(f"{argument.name} would have {math.prod(extents):,} elements, which is too many")
        self._extents[argument.name] = list(extents)
        for size, extent in zip(self._example(argument.name).shape or (), extents[::-1], strict=False):
            self._bind(size, extent)

    def _size(self, size: Size) -> int:
        if any(name not in self._sizes for name in names_in(size)):
            examples = self._space.examples.values()
            wanted = (name for example in examples for each in _sizes_in(example) for name in names_in(each))
            missing = [name for name in dict.fromkeys(wanted) if name not in self._sizes]
            words = " ".join(f"{name}=1024" for name in missing)
            raise ForgelineError(f"there is no estimate of {', '.join(missing)}; give sizes or files, as in {words}")
        return size_of(size, self._sizes)

    def _complete_extents(self, argument: Argument) -> None:
        if argument.name in self._extents or self._is_pipeline:
            return
        if (shape := self._example(argument.name).shape) is not None:
            self._set_extents(argument, [self._size(size) for size in shape][::-1])
        elif (extents := _estimates(argument)) is not None:
            self._set_extents(argument, extents)
        else:
            raise _no_estimate(argument)

    def _use_estimates(self, buffers: Sequence[Argument]) -> None:
        """The pipeline itself is asked for the rest, so one buffer is enough. Where all have estimates, they stand."""
        estimated = {each.name: extents for each in buffers if (extents := _estimates(each)) is not None}
        lacking = [each for each in buffers if each.name not in estimated]
        if not lacking:
            return
        outputs = [each for each in lacking if each.is_written]
        models = [each for each in buffers if estimated.get(each.name) and (outputs or each.is_written)]
        if outputs and not models:
            raise _no_estimate(outputs[0])
        self._extents = {each.name: estimated[each.name] for each in models}

    def _complete_fill(self, argument: Argument) -> None:
        example = self._example(argument.name)
        if argument.name in self._fills or argument.role == "output":
            return
        if example.maker:
            self._fills[argument.name] = Fill(maker=example.maker, arguments=[*map(self._size, example.arguments)])
        elif example.below is not None:
            self._fills[argument.name] = Fill(values=(0, self._size(example.below)))
        elif argument.type in _INDEX_TYPES and (bound := self._bound_on_indices(argument)):
            self._fills[argument.name] = Fill(values=(0, bound))

    def _bound_on_indices(self, indices: Argument) -> int:
        """Wide integers are often indices. These would be valid along the longest axis of any other buffer."""
        others = (each for each in self._arguments.values() if each.is_buffer and each is not indices)
        known = (self._extents.get(each.name) or _estimates(each) for each in others)
        return min((max(extents) for extents in known if extents), default=0)


def _estimates(argument: Argument) -> list[int] | None:
    extents = [estimate[1] for estimate in argument.shape_estimates if estimate and estimate[1] > 0]
    return extents if len(extents) == argument.dimensions else None


def _no_estimate(argument: Argument) -> ForgelineError:
    shape = "x".join(["1024"] * argument.dimensions)
    return ForgelineError(
        f"{argument.name} has no estimate of its size; set its estimates in the source, "
        f"or give a shape or a file, as in {argument.name}={shape}"
    )


def describe(case: Case, extents: Mapping[str, Sequence[int]]) -> str:
    estimated = (f"{name}={'x'.join(map(str, each))}" for name, each in extents.items() if each)
    return " ".join(case.given or estimated)
