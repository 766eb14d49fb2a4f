"""Every pass between a front end and the emitter, in order."""

from __future__ import annotations

import dataclasses
import functools
import time
from collections.abc import Callable

from forgeline.ir.depth import deep_recursion
from forgeline.ir.module import Module
from forgeline.ir.stmt import Block
from forgeline.lower.addressing import order_arithmetic
from forgeline.lower.atomics import relax_atomics
from forgeline.lower.flatten import flatten_accesses
from forgeline.lower.gpu.accesses import align_accesses
from forgeline.lower.gpu.ahead import read_ahead
from forgeline.lower.gpu.interior import version_interiors
from forgeline.lower.gpu.kernels import extract_kernels
from forgeline.lower.gpu.registers import privatize_allocations
from forgeline.lower.gpu.transfers import insert_transfers
from forgeline.lower.gpu.uniform import hoist_uniform_values
from forgeline.lower.lanes import unnest_vector_loops, widen_allocations
from forgeline.lower.memory import choose_host_memory, free_early
from forgeline.lower.partition import partition_loops
from forgeline.lower.routines import inline_routines
from forgeline.lower.simplify import simplify_block, without_dead_lets
from forgeline.lower.strides import densify_accesses
from forgeline.lower.tiles import expand_tile_products
from forgeline.lower.trim import trim_loops
from forgeline.lower.vectorize import vectorize_loops

Pass = Callable[[Module], Module]
Observer = Callable[[str, Module, float], None]


def _on_host(change: Callable[[Block], Block]) -> Pass:
    """Until the kernels are extracted, that is everything."""
    return lambda module: dataclasses.replace(module, body=change(module.body))


def _everywhere(change: Callable[[Block], Block]) -> Pass:
    def run(module: Module) -> Module:
        kernels = tuple(k if k.is_final else dataclasses.replace(k, body=change(k.body)) for k in module.kernels)
        return dataclasses.replace(module, body=change(module.body), kernels=kernels)

    return run


PASSES: tuple[tuple[str, Pass], ...] = (
    ("simplify", _on_host(simplify_block)),
    ("trim loops", _on_host(trim_loops)),
    ("relax atomics", _on_host(relax_atomics)),
    ("unnest vector loops", _on_host(unnest_vector_loops)),
    ("version kernel interiors", version_interiors),
    ("partition loops", _on_host(partition_loops)),
    ("inline routines", inline_routines),
    ("read ahead", read_ahead),
    ("flatten accesses", flatten_accesses),
    ("expand tile products", expand_tile_products),
    ("unroll", _on_host(functools.partial(simplify_block, unroll=True))),
    ("widen allocations", _on_host(widen_allocations)),
    ("free early", _on_host(free_early)),
    ("privatize allocations", _on_host(privatize_allocations)),
    ("extract kernels", extract_kernels),
    ("insert transfers", insert_transfers),
    ("choose host memory", _on_host(choose_host_memory)),
    ("vectorize loops", _everywhere(vectorize_loops)),
    ("relax serialized atomics", _on_host(relax_atomics)),
    ("densify accesses", _on_host(densify_accesses)),
    ("align kernel accesses", align_accesses),
    ("order arithmetic", _everywhere(order_arithmetic)),
    ("drop dead lets", _everywhere(without_dead_lets)),
    ("hoist uniform values", hoist_uniform_values),
)


def run_passes(module: Module, observer: Observer | None = None) -> Module:
    """`observer` is told each pass's name, result and time in seconds."""
    if module.is_final:
        return module
    with deep_recursion():
        for name, run in PASSES:
            start = time.perf_counter()
            module = run(module)
            if observer is not None:
                observer(name, module, time.perf_counter() - start)
    callees = tuple((symbol, run_passes(callee)) for symbol, callee in module.callees)
    return dataclasses.replace(module, callees=callees)
