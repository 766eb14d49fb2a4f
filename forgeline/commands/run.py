"""Run a library on pictures, .npy arrays or random input, write its outputs, and time it.

    forgeline run //imaging:blur input=photo.png output=soft.png radius=4

A name=value word gives a buffer its file, a scalar its value, or a param a value for this run.
"""

from __future__ import annotations

import argparse
import itertools
import re
import statistics
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from forgeline.commands.project import ask, definition_of, name_of
from forgeline.contract.assignments import parse_assignments
from forgeline.contract.errors import ForgelineError, suggestion
from forgeline.contract.knobs import Space
from forgeline.contract.measuring import Inputs
from forgeline.contract.signature import Argument
from forgeline.lang.buffer import Buffer
from forgeline.lang.definition import Definition
from forgeline.run import array_files
from forgeline.run.array_files import Array
from forgeline.run.buffers import allocate, contents_of, query_bounds, scalar_value
from forgeline.run.callable import jit
from forgeline.run.regions import choose_regions, describe
from forgeline.tune.arguments import Arguments
from forgeline.tune.cases import known_names, make_cases

_RANDOM = "random"
_USUAL_SIZE = 256  # Of a kernel's named size that nothing gives.
_SHOWN_ITEMS = 8
_FEWEST_SAMPLES = 3
_SAMPLE_SECONDS = 0.002  # Calls are timed in batches this long, so that the clock and a GPU's wait count for little.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    option = parser.add_argument
    option("label", help="a generator library, such as //imaging:blur")
    option("values", nargs="*", metavar="name=value", help="a buffer with no file is random, or is not written")
    option("--size", action="append", default=[], metavar="NAME=WxH…", help="the extents of a buffer that has no file")
    option("--platform", default="host", help="a platform that this machine runs, such as host-cuda")
    option("--seconds", type=float, default=0.5, help="how long to time it for; 0 runs it once (default: 0.5)")
    option("--seed", type=int, default=0, help="for random input (default: 0)")


def run(options: argparse.Namespace) -> None:
    definition, values = _evaluate(options.label, options.platform, parse_assignments(options.values))
    if definition.signature.solver:
        raise ForgelineError(f"{options.label} is a solver, which has no one call to run; use it from C or from Python")
    arguments = definition.signature.arguments
    buffers = [argument for argument in arguments if argument.is_buffer]
    files = {each.name: Path(values[each.name]) for each in buffers if values.get(each.name, _RANDOM) != _RANDOM}
    # An element kernel's outputs keep what it does not reach, but are results all the same.
    results = ("output", "inout") if definition.signature.is_packed else ("output",)
    written = {each.name: files[each.name] for each in buffers if each.role in results and each.name in files}
    _check_destinations(written, files)
    read = [each for each in buffers if each.name in files and each.name not in written]
    arrays = {each.name: array_files.read_array(files[each.name], each) for each in read}
    given = _sizes(options.size, buffers, arrays)

    is_kernel = definition.signature.results is None and bool(definition.space.examples)
    if is_kernel:
        inputs = _kernel_inputs(definition, values, given, written)
        scalars, given = dict(inputs.scalars), dict(inputs.extents)
    else:
        scalars = {each.name: scalar_value(each, values.get(each.name)) for each in arguments if not each.is_buffer}

    function = jit(definition, name_of(options.label))
    is_pipeline = definition.signature.results is None and not is_kernel
    regions = choose_regions(buffers, given, partial(query_bounds, function, scalars) if is_pipeline else None)
    if is_kernel:
        made = Arguments(definition.signature, inputs, regions, definition.target, abs(options.seed))
        memory = made.read | made.written()
    else:
        random = np.random.default_rng(abs(options.seed))
        memory = {each.name: allocate(each, regions[each.name], arrays.get(each.name), random) for each in buffers}
    passed = [(scalars | memory)[argument.name] for argument in arguments]
    result = function.call(*passed)
    result = _items(result) if definition.signature.state else result

    for argument in arguments:
        if not argument.is_buffer:
            print(f"{argument.name}: {argument.type} = {scalars[argument.name]}")
            continue
        if argument.name in written:
            array_files.write_array(written[argument.name], contents_of(memory[argument.name], argument))
        place = files.get(argument.name, "not written" if argument.is_written else _RANDOM)
        print(f"{argument.name}: {argument.type} {describe(regions[argument.name])}, {place}")
    if result is not None:
        print(f"result: {result}")
    if options.seconds > 0:
        outputs = [memory[each.name] for each in buffers if each.is_written]
        once = partial(function.enqueue, *passed)
        call = (lambda: deque(once(), 0)) if definition.signature.state else once
        seconds = _time(call, outputs[-1].device_sync if outputs else lambda: None, options.seconds)
        print(_summary(seconds, outputs))


def _kernel_inputs(
    definition: Definition, values: Mapping[str, str], given: Mapping[str, Sequence[int]], written: Collection[str]
) -> Inputs:
    """A kernel cannot be asked for bounds, so its arguments are made as the tuner makes them."""
    words = {name: "x".join(map(str, extents[::-1])) for name, extents in given.items()}
    words |= {name: text for name, text in values.items() if name not in written and text != _RANDOM}
    signature, space = definition.signature, definition.space
    sizes = {**dict.fromkeys(known_names(signature, space), _USUAL_SIZE), **space.sizes}
    cases = make_cases(
        [f"{name}={text}" for name, text in words.items()], signature, space._replace(sizes=sizes), Path(), Path()
    )
    if len(cases) > 1:
        raise ForgelineError("forgeline run takes one value for each name")
    return cases[0].inputs._replace(is_signed=False)


def _items(stream: Iterator[object]) -> str:
    first = [*map(str, itertools.islice(stream, _SHOWN_ITEMS))]
    more = sum(1 for _ in stream)
    return (", ".join(first) or "no items") + (f" and {more:,} more" if more else "")


def _argument_names(definition: Definition) -> list[str]:
    """With a kernel's named sizes."""
    return known_names(definition.signature, definition.space if definition.signature.results is None else Space())


def _evaluate(label: str, platform: str, values: Mapping[str, str]) -> tuple[Definition, dict[str, str]]:
    """Tell arguments from params, which may themselves add arguments. Also returns the values of the arguments."""
    definition = definition_of(label, platform)
    if values.keys() <= {*_argument_names(definition)}:
        return definition, dict(values)
    declared = [param["name"] for param in ask(f"params({label})", platform)["libraries"][0]["params"]]
    params = [name for name in values if name in declared or "." in name]
    definition = definition_of(label, platform, [f"{name}={values[name]}" for name in params])
    known = [*_argument_names(definition), *declared]
    for name in values:
        if name not in (*known, *params):
            remedy = suggestion(name, known) or f"; it has {', '.join(known)}"
            raise ForgelineError(f"{label} has no argument or param '{name}'{remedy}")
    return definition, {name: text for name, text in values.items() if name not in params}


def _check_destinations(written: Mapping[str, Path], files: Mapping[str, Path]) -> None:
    for name, path in written.items():
        array_files.check_suffix(path)
        for other, other_path in files.items():
            if other != name and other_path.resolve() == path.resolve():
                raise ForgelineError(f"writing {name} to {path} would replace {other}; name another file")


def _sizes(words: Sequence[str], buffers: Sequence[Argument], arrays: Mapping[str, Array]) -> dict[str, Sequence[int]]:
    """The extents that files and --size options fix, with dimension 0 first."""
    sizes: dict[str, Sequence[int]] = {name: array.shape[::-1] for name, array in arrays.items()}
    ranks = {buffer.name: buffer.dimensions for buffer in buffers if buffer.name not in arrays}
    for name, text in parse_assignments(words).items():
        if name not in ranks:
            raise ForgelineError(f"--size: '{name}' is not an output or a random input{suggestion(name, ranks)}")
        if not re.fullmatch("x".join(["[1-9][0-9]{0,8}"] * ranks[name]), text):
            raise ForgelineError(f"--size: {name} needs {ranks[name]} extents joined by x, not '{text}'")
        sizes[name] = [int(extent) for extent in text.split("x")]
    return sizes


def _time(call: Callable[[], object], wait: Callable[[], object], budget: float) -> list[float]:
    """Return the seconds a call took, on average, in each of several batches."""
    samples: list[float] = []
    batch, deadline = 1, time.perf_counter() + budget
    while len(samples) < _FEWEST_SAMPLES or time.perf_counter() < deadline:
        start = time.perf_counter()
        for _ in range(batch):
            call()
        wait()
        elapsed = time.perf_counter() - start
        if elapsed < _SAMPLE_SECONDS:
            batch *= 2
        else:
            samples.append(elapsed / batch)
    return samples


def _summary(seconds: Sequence[float], outputs: Sequence[Buffer]) -> str:
    median = statistics.median(seconds)
    millions = outputs[0].number_of_elements() / median / 1e6 if outputs else 0
    rate = f", {millions:,.1f} million elements/s" if millions >= 1 else ""  # That of a sum would say nothing.
    return f"time: median {median * 1e3:.4g} ms, best {min(seconds) * 1e3:.4g} ms{rate}"
