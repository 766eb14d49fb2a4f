"""The measure job. It runs in a process of its own, which a candidate may crash or hang.

Its `measurement` has `hardware`, `gpu_arch`, `regions`, `is_finite` (of the reference's outputs) and `runs`. There is a
run for each candidate, and then for the reference if that is timed: `error` and `code` if a call failed, or else
`wrong`, `is_exact` and `samples`, in seconds a call.
"""

from __future__ import annotations

import ctypes
import fcntl
import json
import math
import signal
import tempfile
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from forgeline.contract.errors import ForgelineError
from forgeline.contract.host import hardware_model
from forgeline.contract.jobs import MeasureJob, Result
from forgeline.contract.resources import cache_dir
from forgeline.contract.target import Target
from forgeline.lang.buffer import Buffer
from forgeline.run.array_files import Array
from forgeline.run.buffers import contents_of
from forgeline.run.callable import Callable, check_runs_here, load_object
from forgeline.run.runtime_library import runtime
from forgeline.tune.arguments import Arguments, find_regions
from forgeline.tune.comparison import difference
from forgeline.tune.stopwatch import Stopwatch

# Long enough that the wait for a GPU counts for little, and short enough to fit between a CPU's other tasks.
_GPU_BATCH_SECONDS, _CPU_BATCH_SECONDS = 0.002, 0.0005
_SECONDS_WORTH_A_SECOND_CHANCE = 0.05
_FEWEST_ROUNDS, _LONG_CALL = 3, 0.25  # A long call averages its own noise.
_SECONDS_BETWEEN_CALLS = 3600
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76  # CUdevice_attribute


def measure(job: MeasureJob) -> Result:
    target = Target.parse(job.target)
    check_runs_here(target)
    for library in job.libraries:
        _load_globally(library)
    reference, *candidates = (
        load_object(code, job.signature, job.symbol, target) for code in (job.reference, *job.candidates)
    )
    regions = find_regions(job.signature, job.inputs, reference)
    arguments = Arguments(job.signature, job.inputs, regions, target)
    # All exist at once, or a GPU would hand a candidate the memory that holds the right answer.
    runs = [_Run(job, function, arguments, arguments.written(), target) for function in (*candidates, reference)]
    *checked, expected = runs
    with _machine_to_itself():
        expected.call_once()
        if expected.error:
            raise expected.error
        for run in checked:
            run.call_once()
        _take_turns([run for run in (runs if job.times_reference else checked) if not run.error], job)
    for run in runs:
        run.read_outputs()
    measurement = {
        **describe_hardware(target),
        "regions": regions,
        "is_finite": all(map(_is_finite, expected.outputs.values())) if job.inputs.regions is None else True,
        "runs": [run.outcome(expected) for run in (runs if job.times_reference else checked)],
    }
    return Result({"measurement": json.dumps(measurement).encode()})


def _load_globally(library: bytes) -> None:
    with tempfile.NamedTemporaryFile(dir=cache_dir(), suffix=".so") as file:
        file.write(library)
        file.flush()
        ctypes.CDLL(file.name, ctypes.RTLD_GLOBAL)


@contextmanager
def _machine_to_itself() -> Iterator[None]:
    """Several jobs may get ready for a GPU at once, but they run their code one at a time."""
    with open(cache_dir() / "measuring.lock", "ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@contextmanager
def _limited(seconds: float) -> Iterator[None]:
    """The signal's default action ends the process, even inside compiled code or the GPU's driver."""
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, _SECONDS_BETWEEN_CALLS)


class _Run:
    def __init__(
        self, job: MeasureJob, function: Callable, arguments: Arguments, written: dict[str, Buffer], target: Target
    ) -> None:
        self._job, self._function, self._arguments = job, function, arguments
        self._is_on_gpu = target.has("cuda") and bool(written)
        self.batch_seconds = _GPU_BATCH_SECONDS if self._is_on_gpu else _CPU_BATCH_SECONDS
        self.written = written
        self.outputs: dict[str, Array] = {}
        self.error: ForgelineError | None = None
        self.samples: list[float] = []
        self.quickest = math.inf

    def call_once(self) -> None:
        signature, start = self._job.signature, time.perf_counter()
        try:
            with _limited(self._job.call_limit):
                result = self._function.call(*self._arguments.in_order(self.written))
                result = list(result) if signature.state else result
        except ForgelineError as error:
            self.error = error
            return
        self.quickest = time.perf_counter() - start
        for argument in signature.arguments:
            if argument.is_written:
                self.outputs[argument.name] = np.array(self.written[argument.name], order="C")
        if signature.result_types:
            self.outputs["the result"] = np.array(result)

    def read_outputs(self) -> None:
        """As numbers, which for some types takes long enough to be left until others can have the machine."""
        for argument in self._job.signature.arguments:
            if argument.name in self.outputs:
                self.outputs[argument.name] = contents_of(self.outputs[argument.name], argument)

    def batch(self, calls: int, written: dict[str, Buffer]) -> float:
        """The seconds that a call takes."""
        passed, call = self._arguments.in_order(written), self._function.enqueue
        if not self._is_on_gpu:
            call = self._function.call
            self._arguments.restore(written)
        with _limited(self._job.call_limit):
            stopwatch = Stopwatch()
            if self._job.signature.state:
                for _ in range(calls):
                    deque(call(*passed), 0)
            else:
                for _ in range(calls):
                    call(*passed)
            if self._is_on_gpu:
                max(written.values(), key=Buffer.number_of_elements).device_sync()
            seconds = stopwatch.seconds(is_all_on_the_cpu=not self._is_on_gpu) / calls
        self.quickest = min(self.quickest, seconds)
        return seconds

    def outcome(self, expected: _Run) -> dict[str, Any]:
        if self.error:
            return {"error": self.error.message, "code": self.error.code}
        pairs = () if self is expected else self.outputs.items()
        differences = (difference(name, array, expected.outputs[name], self._job.tolerance) for name, array in pairs)
        if all(np.array_equal(array, expected.outputs[name]) for name, array in pairs):
            return {"wrong": "", "is_exact": True, "samples": self.samples}
        return {"wrong": next(filter(None, differences), ""), "is_exact": False, "samples": self.samples}


def _take_turns(runs: Sequence[_Run], job: MeasureJob) -> None:
    """All write to the same memory, and each goes first in its turn, so that all meet the same machine."""
    if not runs:
        return
    run, written = runs[0], runs[0].written
    try:
        calls = []
        for run in runs:
            calls.append(_calls_a_batch(run, written, job.hopeless))
            if job.hopeless and runs[0].quickest > job.hopeless:
                run.samples.append(run.quickest)
                return
        turns, deadline = deque(zip(runs, calls, strict=True)), time.perf_counter() + job.seconds
        fewest = _FEWEST_ROUNDS if run.quickest < _LONG_CALL else 1
        while len(run.samples) < fewest or time.perf_counter() < deadline:
            for run, count in turns:
                run.samples.append(run.batch(count, written))
            turns.rotate()
    except ForgelineError as error:
        run.error = error


def _calls_a_batch(run: _Run, written: dict[str, Buffer], hopeless: float) -> int:
    """Also warms the code up: a GPU replays a call as a graph only once it has seen a few."""
    run.batch(1, written)
    for _ in range(2):
        if run.quickest < run.batch_seconds or 0 < hopeless < run.quickest < _SECONDS_WORTH_A_SECOND_CHANCE:
            run.batch(math.ceil(run.batch_seconds / run.quickest), written)
    return math.ceil(run.batch_seconds / run.quickest)


def _is_finite(array: Array) -> bool:
    return array.dtype.kind != "f" or bool(np.isfinite(array).all())


def describe_hardware(target: Target) -> Mapping[str, object]:
    if not target.has("cuda") or target.has("cuda_emulated"):
        return {"hardware": f"{hardware_model()}, {runtime().fl_num_threads()} threads", "gpu_arch": None}
    driver, name = ctypes.CDLL("libcuda.so.1"), ctypes.create_string_buffer(256)
    device, major, minor = (ctypes.c_int() for _ in range(3))
    driver.cuInit(0)
    driver.cuDeviceGet(ctypes.byref(device), 0)
    driver.cuDeviceGetName(name, len(name), device)
    driver.cuDeviceGetAttribute(ctypes.byref(major), _CAPABILITY_MAJOR, device)
    driver.cuDeviceGetAttribute(ctypes.byref(minor), _CAPABILITY_MINOR, device)
    return {"hardware": name.value.decode(errors="replace"), "gpu_arch": major.value * 10 + minor.value}
