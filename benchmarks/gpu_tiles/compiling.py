"""The time from Python source to machine code for one config, beside Triton's.

Triton compiles one kernel, for one size and alignment. Ours includes the kernels for all others, and the host's code.
"""

import importlib
import os
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial

import triton
from triton.backends.compiler import GPUTarget

from benchmarks import tables
from benchmarks.gpu_tiles import ours
from benchmarks.gpu_tiles.cases import Case
from benchmarks.tile_configs import OURS
from forgeline.contract.target import Target

_REPEATS = 5  # The first also pays for imports, and is never the quickest.
_POINTERS = {"labels": "*i64", "losses": "*fp32"}


def _triton(case: Case, target: Target) -> None:
    module, name = case.triton.split(":")
    configs = list(getattr(importlib.import_module(module), name)(*case.sizes[0]))
    config = configs[len(configs) // 2]
    names = config.kernel.arg_names
    signature = {name: "constexpr" if name in config.constants else _POINTERS.get(name, "*bf16") for name in names}
    aligned = {(place,): [["tt.divisibility", 16]] for place, name in enumerate(names) if name not in config.constants}
    source = triton.compiler.ASTSource(config.kernel, signature, config.constants, aligned)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TRITON_CACHE_DIR"] = cache
        triton.compile(source, GPUTarget("cuda", target.cubin_archs[-1], 32), {"num_warps": config.warps})


def _ours(case: Case, target: Target) -> None:
    ours.compiled(ours.definitions(case, target)[OURS])


def _seconds(work: Callable[[], None]) -> tuple[float, float]:
    """By the clock, and of processor time, which counts threads and child processes."""
    before = time.perf_counter(), sum(os.times()[:4])
    work()
    return time.perf_counter() - before[0], sum(os.times()[:4]) - before[1]


def report(cases: Sequence[Case], target: Target) -> None:
    rows = []
    for case in cases:
        rounds = [[_seconds(partial(side, case, target)) for side in (_ours, _triton)] for _ in range(_REPEATS)]
        row = [case.name]
        for kind in range(2):
            own, theirs = (min(each[side][kind] for each in rounds) for side in range(2))
            row += [tables.duration(own), tables.duration(theirs), tables.ratio(theirs / own)]
        rows.append(row)
    header = ["Case", OURS, "Triton", "Speed", f"CPU time, {OURS}", "CPU time, Triton", "Speed"]
    tables.print_table(f"Compiling for sm_{target.cubin_archs[-1]}", header, rows)
