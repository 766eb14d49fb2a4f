"""Calling a module."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from forgeline.contract.signature import Argument
from forgeline.ir.entry import METADATA
from forgeline.ir.interpreter.control import Runner
from forgeline.ir.interpreter.expressions import Frame
from forgeline.ir.interpreter.memory import ArrayBuffer, Buffer
from forgeline.ir.interpreter.outcome import InterpreterError, Outcome
from forgeline.ir.module import IS_QUERY, Constant, Module, argument_dims, descriptor_var, emulated_arch
from forgeline.ir.types import Type

# A cache that keeps nothing is a correct one.
_RUNTIME: dict[str, Callable[..., Any]] = dict.fromkeys(("fl_rt_cache_load", "fl_rt_cache_store"), lambda *_: 0)
_RUNTIME["fl_num_threads"] = lambda: 2
_STORED_AS = {"bfloat16": "uint16", "handle": "uint64"}


@dataclass(frozen=True)
class Query:
    """Stands for a buffer without memory. An output's `bounds`, (min, extent) by dimension, say what is wanted."""

    bounds: tuple[tuple[int, int], ...] = ()


def run_module(
    module: Module,
    arguments: Mapping[str, Any] | Sequence[Any],
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> Outcome:
    """Run a module, writing to the arrays that are given as its outputs.

    An argument is a number, a NumPy array whose last axis is dimension 0, a pair of such an array and the mins of its
    dimensions, or a `Query`. `functions` stand for the C functions that the module calls.
    """
    declared = module.signature.arguments
    if not isinstance(arguments, Mapping):
        arguments = {argument.name: given for argument, given in zip(declared, arguments, strict=True)}
    frame = Frame({METADATA.data: 0}, is_flat=module.is_flat, functions=_RUNTIME | dict(functions or {}))
    frame.gpu = {"arch": emulated_arch(module.target), "processors": 2}
    frame.buffers.update((constant.name, _constant(constant)) for constant in module.constants)
    for argument in declared:
        if argument.is_buffer:
            _bind_buffer(frame, argument, arguments[argument.name])
        else:
            frame.variables[argument.name] = Type.parse(argument.type).wrap(np.asarray(arguments[argument.name]).item())
    frame.variables[IS_QUERY.data] = int(bool(frame.outcome.proposed))
    for _barrier in Runner(module, frame).run(module.body):
        pass
    return frame.outcome


def _dtype(type_: Type) -> np.dtype[Any]:
    return np.dtype(_STORED_AS.get(type_.name, type_.name))


def _constant(constant: Constant) -> Buffer:
    array = np.frombuffer(constant.data, _dtype(constant.type)).reshape([size for _, size in constant.bounds[::-1]])
    return ArrayBuffer(constant.name, constant.type, array, [low for low, _ in constant.bounds], is_written=False)


def _bind_buffer(frame: Frame, argument: Argument, given: Any) -> None:
    name, type_, rank = argument.name, Type.parse(argument.type), argument.dimensions
    if isinstance(given, Query):
        shape = tuple((low, extent, 0) for low, extent in given.bounds or [(0, 0)] * rank)
        buffer = Buffer(name, type_, shape, range(0))
        frame.outcome.proposed[name] = shape
    else:
        array, mins = given if isinstance(given, tuple) else (given, [0] * rank)
        if array.dtype != _dtype(type_) or array.ndim != rank:
            raise InterpreterError(f"{name} must be {type_} in {rank} dimensions, not {array.dtype} in {array.ndim}")
        buffer = ArrayBuffer(name, type_, array, mins, argument.is_written)
    frame.buffers[name] = frame.variables[descriptor_var(name).data] = buffer
    for dim, numbers in zip(argument_dims(name, rank), buffer.shape, strict=True):
        frame.variables.update((variable.data, number) for variable, number in zip(dim, numbers, strict=True))
