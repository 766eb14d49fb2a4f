"""Time every side of a case in turn, on the same tensors, and check what each gives.

A side's calls are recorded as a CUDA graph, so no side pays for Python. They go round several sets of tensors, so none
finds its inputs in the cache.
"""

import functools
import importlib
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from benchmarks.gpu_tiles.cases import Case, Tensors

EAGER, COMPILED, TRITON, COPY = "eager", "torch.compile", "Triton", "copy"
_SETS, _CALLS, _ROUNDS = 3, 9, 7
_TOLERANCE = 1e-2  # Of the error's norm, beside the norm of what float32 gives.
Side = Callable[..., Any]  # Takes a set of tensors, and returns its result.


class Timing(NamedTuple):
    seconds: dict[str, float]  # A call's, by side.
    failures: list[str]
    moved_bytes: int  # Each input read once, and the output written once.
    copy_rate: float  # Bytes read and written in a second.


def _into_output(launch: Callable[..., object]) -> Side:
    def side(*tensors: Any) -> Any:
        launch(*tensors)
        return tensors[-1]

    return side


def our_side(case: Case, kernel: Callable[..., object]) -> Side:
    return _into_output(lambda *tensors: kernel(*tensors, *case.scalars, stream=torch.cuda.current_stream()))


def peer_sides(case: Case, sizes: Sequence[int], peers: Sequence[str]) -> Iterator[tuple[str, Side]]:
    function = functools.partial(case.function, torch)
    if EAGER in peers:
        yield EAGER, lambda *tensors: function(*tensors[:-1])
    if TRITON in peers:
        module, name = case.triton.split(":")
        for number, launch in enumerate(getattr(importlib.import_module(module), name)(*sizes)):
            yield f"{TRITON} {number}", _into_output(launch)
    if COMPILED in peers:
        torch.compiler.reset()
        optimized = torch.compile(lambda *inputs: case.function(torch, *inputs), dynamic=False, fullgraph=True)
        yield COMPILED, lambda *tensors: optimized(*tensors[:-1])


def _recorded(side: Side, sets: Sequence[Tensors]) -> tuple[Any, list[Any]]:
    """The graph, and each set's result. Those are kept, so that a side that allocates also writes to several."""
    for tensors in sets:
        tensors[-1].fill_(float("nan"))
    side(*sets[0])
    sets[0][-1].fill_(float("nan"))
    graph, stream, results = torch.cuda.CUDAGraph(), torch.cuda.Stream(), [None] * len(sets)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        graph.capture_begin()
        try:
            for call in range(_CALLS):
                results[call % len(sets)] = side(*sets[call % len(sets)])
        finally:
            graph.capture_end()
    graph.replay()
    return graph, results


def _seconds(graph: Any) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    graph.replay()  # The GPU is then busy, so the time does not include waiting for the CPU.
    start.record()
    graph.replay()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1000 / _CALLS


def measure(case: Case, sizes: Sequence[int], sides: Mapping[str, Side]) -> Timing:
    sets = [case.tensors(torch, *sizes) for _ in range(_SETS)]
    expected = case.function(torch, *(each.float() if each.is_floating_point() else each for each in sets[0][:-1]))
    graphs, failures = {}, []
    for name, side in sides.items():
        try:
            graph, results = _recorded(side, sets)
        except Exception as failure:  # One side's fault must not hide the others.
            failures.append(f"{case.name} {sizes}: {name} failed: {str(failure)[:300]}")
            continue
        error = float((results[0].float() - expected).norm() / expected.norm())
        if error < _TOLERANCE:
            graphs[name] = graph, results
        else:
            failures.append(f"{case.name} {sizes}: {name} is off by {error:.2g}")
    copies = [[tensors[0], torch.empty_like(tensors[0])] for tensors in sets]
    graphs[COPY] = _recorded(lambda source, target: target.copy_(source), copies)
    rounds = [{name: _seconds(graph) for name, (graph, _) in graphs.items()} for _ in range(_ROUNDS)]
    seconds = {name: statistics.median(each[name] for each in rounds) for name in graphs}
    return Timing(seconds, failures, sum(each.nbytes for each in sets[0]), 2 * sets[0][0].nbytes / seconds.pop(COPY))
