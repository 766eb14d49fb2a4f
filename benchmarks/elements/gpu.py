"""Time each family of accessors beside Caspar's kernel for the same function, on the same arrays.

python -m benchmarks.elements.gpu [--folder FOLDER] [--count 4194304] [family ...]
"""

import argparse
import ctypes
import functools
import importlib.util
import shutil
import statistics
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import figures, tables
from benchmarks.elements import caspar, families
from benchmarks.figures import GPU, Aim, Figure, Work
from benchmarks.workloads import ROOT
from forgeline.contract.host import gpu_archs
from forgeline.lang import element as el

_ROUNDS, _LAUNCHES, _LAUNCHES_AHEAD = 5, 20, 4
_NO_CAPACITY = {("unique", 0), ("total", 2)}  # Caspar takes these arrays without one.


class OnDevice:
    def __init__(self, library: ctypes.CDLL, array: Any) -> None:
        self._library, self.shape, self.dtype = library, array.shape, array.dtype
        library.upload.restype = ctypes.c_void_p
        self.address = library.upload(ctypes.c_void_p(array.ctypes.data), ctypes.c_size_t(array.nbytes))
        described = {"shape": array.shape, "typestr": array.dtype.str, "data": (self.address, False), "version": 3}
        self.__cuda_array_interface__ = described

    def fetch(self) -> Any:
        array = np.empty(self.shape, self.dtype)
        addresses = map(ctypes.c_void_p, (array.ctypes.data, self.address))
        self._library.download(*addresses, ctypes.c_size_t(array.nbytes))
        return array

    def __del__(self) -> None:
        self._library.release(ctypes.c_void_p(self.address))


def _caspars_call(library: ctypes.CDLL, family: str, arguments: Sequence[Any]) -> Callable[[], object]:
    """Our shared indices are Caspar's with one more row."""
    words = []
    for position, each in enumerate(arguments):
        words.append(each.address if isinstance(each, OnDevice) else each)
        if getattr(each, "dtype", None) == np.float32 and (family, position) not in _NO_CAPACITY:
            words.append(each.shape[1])
    return functools.partial(library[f"run_{family}"], (ctypes.c_longlong * len(words))(*words))


def _seconds(library: ctypes.CDLL, call: Callable[[], object]) -> float:
    for _ in range(_LAUNCHES_AHEAD):  # The GPU is then busy, so the time does not include waiting for the CPU.
        call()
    library.start_clock()
    for _ in range(_LAUNCHES):
        call()
    library.stop_clock.restype = ctypes.c_double
    return float(library.stop_clock()) / _LAUNCHES


def _without_padding(family: str, result: Any) -> Any:
    """Caspar may leave anything there."""
    return result.reshape(-1, 4)[:, :3] if len(result) == 4 and family != "block_sum" else result


def measure(library: ctypes.CDLL, family: str, given: list[Any], kernels: Sequence[Any]) -> list[float]:
    """Caspar's time, and then each kernel's."""
    out = families.output_position(given[:-1])
    arguments = [OnDevice(library, each) if np.ndim(each) else each for each in given]
    results = []
    for kernel in (None, *kernels):
        arguments[out] = OnDevice(library, given[out])
        (functools.partial(kernel, *arguments) if kernel else _caspars_call(library, family, arguments))()
        results.append(_without_padding(family, arguments[out].fetch()))
    for ours in results[1:]:
        families.check_agreement(family, ours, results[0])
    calls = [_caspars_call(library, family, arguments)]
    calls += [functools.partial(each, *arguments) for each in kernels]
    rounds = [[_seconds(library, call) for call in calls] for _ in range(_ROUNDS)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def inputs(family: str, count: int) -> list[Any]:
    return [*families.prepared(families.arguments(family, count)), count]


def main() -> None:
    functions = families.functions(el, el, el.Scalar)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("families", nargs="*", default=list(functions))
    parser.add_argument("--folder", type=Path, default=ROOT / "build" / "benchmarks", help="where caspar.so is kept")
    parser.add_argument("--count", type=int, default=1 << 22, help="a multiple of 1024")
    options = parser.parse_args()
    path = options.folder.resolve() / "caspar.so"
    if not gpu_archs() or not (path.exists() or (importlib.util.find_spec("symforce") and shutil.which("nvcc"))):
        print("Element kernels are not timed beside Caspar: that needs an NVIDIA GPU, symforce and nvcc.")
        return
    with ThreadPoolExecutor() as pool:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            caspar.build(path, gpu_archs()[0])
        library = ctypes.CDLL(str(path))
        made = pool.map(functools.partial(inputs, count=options.count), options.families)
        kernels = {name: el.kernel(functions[name]).compile_to_callable("host-cuda") for name in options.families}
        given = dict(zip(options.families, made, strict=True))
    times = {name: measure(library, name, given[name], [kernel]) for name, kernel in kernels.items()}
    for name, (theirs, ours) in times.items():
        group, work = f"Element kernels: CUDA, {options.count:,} elements", Work(families.moved_bytes(given[name]))
        figures.record(Figure(group, f"`{name}`", ours, "Caspar", theirs, Aim(mean=1.1), GPU, work))
    rows = [[name, *map(tables.duration, both), tables.ratio(both[0] / both[1])] for name, both in times.items()]
    rows.append(["Geometric mean", "", "", tables.mean_ratio([theirs / ours for theirs, ours in times.values()])])
    tables.print_table(f"{options.count:,} elements", ["Family", "Caspar", "Forgeline", "Speed"], rows)


if __name__ == "__main__":
    main()
