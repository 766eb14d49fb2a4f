"""Running a tile kernel in every way that it can be run."""

import random
from typing import Annotated

import numpy as np
import pytest

import forgeline as fl
from forgeline import In, InOut, Out, Tensor
from forgeline.lang import tile as tl
from forgeline.lang.target import compiler_target

TARGETS = ["host", "host-cuda_emulated", pytest.param("host-cuda", marks=pytest.mark.gpu)]
WAYS = ["ref", *TARGETS]


def given(shape, type_="float32"):
    return Annotated[Tensor, In(_type(type_), shape)]


def result(shape, type_="float32", *, zero=False):
    return Annotated[Tensor, Out(_type(type_), shape, zero=zero)]


def updated(shape, type_="float32"):
    return Annotated[Tensor, InOut(_type(type_), shape)]


def _type(name):
    return name and getattr(tl, name)


def define(kernel, target="host", **params):
    return kernel._fl_entry.define(compiler_target(target, "HL_JIT_TARGET"), params)


def runner(kernel, way, **params):
    """In `ref` mode, the function runs the kernel with the config's tiles."""
    if way == "ref":
        return lambda *args: kernel.ref(*args, **params)
    return kernel.compile_to_callable(way, params)


def with_blocks(kernel, way, size=4, **params):
    """With every block small, so that small arrays have several tiles and a partial one."""
    count = len(define(kernel, **params).params.get("block_sizes", ()))
    return runner(kernel, way, block_sizes=[size] * count, **params)


def random_config(kernel, target, seed, largest=32, **params):
    rng, config = random.Random(seed), {}
    for knob in define(kernel, target, **params).space.knobs:
        choices = list(knob.choices) or [knob.value]
        if knob.name == "block_sizes":
            choices = [size for size in choices if size <= largest] or choices[:1]
        value = rng.choice([1, 2, 4]) if knob.name == "num_warps" else rng.choice(choices)
        config[knob.name] = value if knob.item is None else [*config.get(knob.name, []), value]
    return config


def numbers(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def unset(*shape, dtype=np.float32):
    return np.full(shape, np.nan if np.dtype(dtype).kind == "f" else -99).astype(dtype)


def strided(array):
    """The same elements, transposed in memory, with gaps, and backwards along one axis."""
    room = np.zeros([2 * extent + 1 for extent in array.shape[::-1]], array.dtype).T
    view = room[tuple(slice(1, None, 2) for _ in array.shape)][::-1]
    view[...] = array
    return view


def stored(array, type_):
    """What a compiled kernel takes for these numbers as that type of float."""
    if type_ != "bfloat16":
        return array.astype(type_)
    buffer = fl.Buffer(fl.BFloat(16), list(array.shape[::-1]))
    bits = np.ascontiguousarray(array, np.float32).view(np.uint32)
    np.asarray(buffer)[...] = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    return buffer


def values_of(array):
    if isinstance(array, fl.Buffer):
        return (np.asarray(array).astype(np.uint32) << 16).view(np.float32).astype(np.float64)
    return array.astype(np.float64)
