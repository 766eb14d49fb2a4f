"""The time under which this machine's memory, or its arithmetic, lets no version of a workload run."""

import ctypes
import os
import subprocess
import tempfile
import time
from functools import cache
from pathlib import Path

from benchmarks.compilers import BenchmarkError
from benchmarks.figures import GPU, Figure
from forgeline.contract.host import hardware_model

_PATIENCE = 0.05
_GPU_COPIES, _GPU_ROUNDS = 100, 3
_CLOCK_KHZ, _PROCESSORS, _MAJOR, _MINOR = 13, 16, 75, 76  # CUdevice_attribute
# The operations of one multiprocessor in a cycle, in float32 and on its tensor cores in bfloat16.
_OPERATIONS = {(8, 0): (128, 2048), (9, 0): (256, 4096)}


def completed(figure: Figure) -> Figure:
    """With this machine's name, and with the nearer limit if the work is known."""
    on_gpu, work = figure.threads == GPU, figure.work
    threads = f"{figure.threads} thread{'s' * (figure.threads > 1)}"
    figure = figure._replace(hardware=_gpu_name() if on_gpu else f"{_processor_name()}, {threads}")
    if work is None:
        return figure
    floors = {"memory": _gpu_copy_seconds(work.bytes) if on_gpu else _reading_seconds(work.bytes, figure.threads)}
    if work.operations and (rate := _gpu_rate(work.on_tensor_cores) if on_gpu else _cpu_rate(figure.threads)):
        floors["arithmetic"] = work.operations / rate
    limit = max(floors, key=floors.__getitem__)
    return figure._replace(limit=limit, limit_seconds=floors[limit])


def _processor_name() -> str:
    name = hardware_model().partition(",")[0]
    return " ".join(word for word in name.replace("(R)", "").split() if word not in ("Processor", "CPU", "@"))


@cache
def _loops() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_suffix(".c"), Path(folder, "limits.so")
        flags = ["-O2", "-march=native", "-ffp-contract=fast", "-fopenmp", "-Wall", "-Wextra", "-Werror"]
        subprocess.run([os.environ.get("CC", "cc"), *flags, "-shared", "-fPIC", source, "-o", library], check=True)
        loops = ctypes.CDLL(str(library))
    loops.reading_seconds.restype = loops.arithmetic_rate.restype = ctypes.c_double
    return loops


@cache
def _reading_seconds(size: int, threads: int) -> float:
    seconds: float = _loops().reading_seconds(ctypes.c_size_t(size), threads, ctypes.c_double(_PATIENCE))
    if seconds < 0:
        raise BenchmarkError(f"there is no memory for {size:,} bytes")
    return seconds


@cache
def _cpu_rate(threads: int) -> float:
    return float(_loops().arithmetic_rate(threads, ctypes.c_double(4 * _PATIENCE)))


@cache
def _driver() -> ctypes.CDLL:
    driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    if driver.cuInit(0) or driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) or driver.cuCtxSetCurrent(context):
        raise BenchmarkError("the GPU's driver did not start")
    return driver


def _call(name: str, *arguments: object) -> None:
    if error := _driver()[name](*arguments):
        raise BenchmarkError(f"{name} returned error {error}")


def _attribute(number: int) -> int:
    value = ctypes.c_int()
    _call("cuDeviceGetAttribute", ctypes.byref(value), number, 0)
    return value.value


def _gpu_name() -> str:
    name = ctypes.create_string_buffer(256)
    _call("cuDeviceGetName", name, len(name), 0)
    return " ".join(name.value.decode().split()[:2])


def _gpu_rate(on_tensor_cores: bool) -> float:
    """At its top clock; 0 for an architecture that is not in the table."""
    in_a_cycle = _OPERATIONS.get((_attribute(_MAJOR), _attribute(_MINOR)), (0, 0))[on_tensor_cores]
    return in_a_cycle * _attribute(_PROCESSORS) * _attribute(_CLOCK_KHZ) * 1e3


@cache
def _gpu_copy_seconds(size: int) -> float:
    """Of a copy that reads half of these bytes and writes the other half."""
    half, source = -(-size // 512) * 256, ctypes.c_uint64()
    _call("cuMemAlloc_v2", ctypes.byref(source), ctypes.c_size_t(2 * half))
    times = []
    for _ in range(_GPU_ROUNDS):
        start = time.perf_counter()
        for _ in range(_GPU_COPIES):
            _call("cuMemcpyDtoDAsync_v2", ctypes.c_uint64(source.value + half), source, ctypes.c_size_t(half), None)
        _call("cuCtxSynchronize")
        times.append((time.perf_counter() - start) / _GPU_COPIES)
    _call("cuMemFree_v2", source)
    return min(times)
