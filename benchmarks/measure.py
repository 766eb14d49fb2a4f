"""Time the libraries of one workload, in a process of its own, which has its own thread counts and may crash alone.

Reads a `Request` as JSON from its argument, and prints a `Measurement` as a line of JSON for each target.
"""

import ctypes
import json
import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from benchmarks import workloads
from benchmarks.compilers import BenchmarkError, is_gpu
from benchmarks.libraries import library_path
from benchmarks.workloads import Argument, Array

_HOST_DIRTY = 1
_LEAST_ROUNDS = 5
_BATCH_SECONDS = 0.015
_SETTLING_SECONDS = 0.002  # For the other side's idle threads to stop spinning.


@dataclass(frozen=True)
class Request:
    folder: str
    workload: str
    sides: list[str]
    targets: list[str]
    seconds: float


@dataclass(frozen=True)
class Measurement:
    target: str
    best: dict[str, float]  # Seconds a call, by side.
    median: dict[str, float]
    peak_bytes: dict[str, int]  # The arguments, and the most that calls added to the resident set. Empty on a GPU.
    difference: float  # The largest between the first side and another.
    moved_bytes: int


class _Buffer(ctypes.Structure):
    _fields_ = (
        ("device", ctypes.c_uint64),
        ("device_interface", ctypes.c_void_p),
        ("host", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("type_code", ctypes.c_uint8),
        ("type_bits", ctypes.c_uint8),
        ("type_lanes", ctypes.c_uint16),
        ("dimensions", ctypes.c_int32),
        ("dim", ctypes.c_void_p),
        ("padding", ctypes.c_void_p),
    )


class Runner:
    """One side's library, with descriptors and an output of its own. On a GPU, the first call uploads the inputs."""

    def __init__(self, library: Path, arguments: Sequence[Argument]) -> None:
        self._name = f"{library.parent.name} on {library.parent.parent.name}"
        self._library = ctypes.CDLL(str(library))
        self._library.time_calls.restype = ctypes.c_double
        self._output = workloads.aligned(np.asarray(arguments[-1]))
        self._pointees: list[object] = []
        addresses = [self._address(argument, _HOST_DIRTY) for argument in arguments[:-1]]
        self._descriptor = ctypes.c_void_p(self._address(self._output, 0))
        self._argv = (ctypes.c_void_p * len(arguments))(*addresses, self._descriptor)

    def _address(self, argument: Argument, flags: int) -> int:
        array = np.asarray(argument)
        self._pointees.append(array)
        if array.ndim == 0:
            return array.ctypes.data
        shape = zip(reversed(array.shape), reversed(array.strides), strict=True)
        dims = np.array([(0, extent, stride // array.itemsize, 0) for extent, stride in shape], np.int32)
        element = ("iuf".index(array.dtype.kind), 8 * array.itemsize, 1)
        buffer = _Buffer(0, None, array.ctypes.data, flags, *element, array.ndim, dims.ctypes.data, None)
        self._pointees += [dims, buffer]
        return ctypes.addressof(buffer)

    def seconds_a_call(self, calls: int) -> float:
        seconds: float = self._library.time_calls(self._argv, self._descriptor, calls)
        if seconds < 0:
            raise BenchmarkError(f"{self._name} returned error {seconds:.0f}")
        return seconds / calls

    def result(self) -> Array:
        if error := self._library.fetch(self._descriptor):
            raise BenchmarkError(f"{self._name} returned error {error} when its result was copied back")
        return self._output


def interleave(runners: dict[str, Runner], seconds: float) -> dict[str, list[float]]:
    """Alternate batches of calls, swapping who goes first, so that both sides meet the same machine."""
    for runner in runners.values():
        runner.seconds_a_call(1)
    slowest = max(runner.seconds_a_call(1) for runner in runners.values())
    calls = max(1, round(_BATCH_SECONDS / slowest))
    samples: dict[str, list[float]] = {side: [] for side in runners}
    order = list(runners)
    deadline = time.perf_counter() + seconds
    while len(samples[order[0]]) < _LEAST_ROUNDS or time.perf_counter() < deadline:
        for side in order:
            time.sleep(_SETTLING_SECONDS)
            samples[side].append(runners[side].seconds_a_call(calls))
        order.reverse()
    return samples


def _resident_bytes(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))


_inherited_arguments: list[Argument] = []


def _peak_bytes(library: Path) -> int:
    runner = Runner(library, _inherited_arguments)
    ctypes.CDLL(None).malloc_trim(0)  # Or a side could use, unseen, pages that NumPy touched and freed.
    Path("/proc/self/clear_refs").write_text("5")  # Resets the high-water mark.
    before = _resident_bytes("VmRSS")
    runner.seconds_a_call(2)
    return workloads.bytes_of(_inherited_arguments) + _resident_bytes("VmHWM") - before


def _in_fresh_process(library: Path) -> int:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(_peak_bytes, library).result()


def measure(request: Request) -> None:
    [workload] = workloads.named([request.workload])
    if workload.many_registers:
        os.environ["HL_CUDA_JIT_MAX_REGISTERS"] = "255"
    _inherited_arguments[:] = arguments = workload.arguments(workloads.WIDTH, workloads.HEIGHT)
    libraries = {
        target: {side: library_path(Path(request.folder), side, workload.name, target) for side in request.sides}
        for target in request.targets
    }
    # Memory comes first, while this process has no threads and can fork.
    peaks = {
        target: {} if is_gpu(target) else {side: _in_fresh_process(path) for side, path in paths.items()}
        for target, paths in libraries.items()
    }
    for target, paths in libraries.items():
        runners = {side: Runner(path, arguments) for side, path in paths.items()}
        samples = interleave(runners, request.seconds)
        results = [runner.result() for runner in runners.values()]
        measurement = Measurement(
            target,
            best={side: min(times) for side, times in samples.items()},
            median={side: statistics.median(times) for side, times in samples.items()},
            peak_bytes=peaks[target],
            difference=max((workloads.largest_difference(results[0], each) for each in results[1:]), default=0),
            moved_bytes=workloads.bytes_of(arguments),
        )
        print(json.dumps(asdict(measurement)), flush=True)


if __name__ == "__main__":
    try:
        measure(Request(**json.loads(sys.argv[1])))
    except BenchmarkError as failure:
        sys.exit(str(failure))
