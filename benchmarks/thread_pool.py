"""Compare the cost of a parallel loop on Forgeline's thread pool and on Halide's.

    python -m benchmarks.thread_pool [--threads 2 16] [--folder DIR]

Halide's runtime is kept in the folder, so a machine without Halide can use a copy of it.
"""

import argparse
import ctypes
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from benchmarks import compilers, figures, tables
from benchmarks.figures import Aim, Figure
from benchmarks.workloads import ROOT
from forgeline.contract.resources import runtime_dir

_ROUNDS = 9
_BATCH_SECONDS = 0.01
_SETTLING_SECONDS = 0.002  # For the other side's idle threads to stop spinning.

# Tasks, the tasks nested in each, and the elements that a task updates.
_CASES = {
    "16 tasks of 1 element": (16, 0, 1),
    "80 tasks of 16 KB": (80, 0, 4096),
    "2,560 tasks of 6 KB": (2560, 0, 1536),
    "100,000 tasks of 16 elements": (100_000, 0, 16),
    "3 tasks of 80 nested tasks of 16 KB": (3, 80, 4096),
}


def _build(folder: Path) -> ctypes.CDLL:
    halide_runtime = folder / "runtime.o"
    if not halide_runtime.exists():
        compilers.generate_halide_runtime("host", folder)
    library = folder / "thread_pool.so"
    inputs = [Path(__file__).with_suffix(".c"), runtime_dir() / "core.c", halide_runtime]
    subprocess.run(
        ["cc", "-O3", "-shared", "-fPIC", f"-I{runtime_dir()}", *inputs, "-o", library, "-pthread"], check=True
    )
    loaded = ctypes.CDLL(str(library.resolve()))
    loaded.time_loops.restype = ctypes.c_double
    return loaded


def _measure(library: ctypes.CDLL, case: tuple[int, int, int]) -> tuple[float, float]:
    """The median seconds of a loop on Halide's pool, and on ours."""
    loops = max(3, round(_BATCH_SECONDS / library.time_loops(True, *case, 3)))
    samples: dict[bool, list[float]] = {True: [], False: []}
    for _ in range(_ROUNDS):
        for on_halide, times in samples.items():
            time.sleep(_SETTLING_SECONDS)
            times.append(library.time_loops(on_halide, *case, loops))
    if min(*samples[True], *samples[False]) < 0:
        sys.exit(f"A loop of {case[0]} tasks gave wrong results.")
    return statistics.median(samples[True]), statistics.median(samples[False])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--threads", nargs="+", type=int, default=[len(os.sched_getaffinity(0))])
    parser.add_argument("--folder", type=Path, default=ROOT / "build" / "benchmarks" / "thread_pool")
    options = parser.parse_args()
    library = _build(options.folder.resolve())
    # Halide's pool only grows.
    for threads in sorted(options.threads):
        library.set_threads(threads)
        rows = []
        for name, case in _CASES.items():
            halides, ours = _measure(library, case)
            group = f"Parallel loops: {figures.threads_in_words(threads)}"
            figures.record(Figure(group, name, ours, "Halide", halides, Aim(), threads))
            rows.append([name, tables.duration(halides), tables.duration(ours), tables.ratio(halides / ours)])
        tables.print_table(f"A parallel loop on {threads} threads", ["Loop", "Halide", "Forgeline", "Speed"], rows)


if __name__ == "__main__":
    main()
