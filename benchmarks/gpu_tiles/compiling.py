"""The time from Python source to machine code for one config, beside Triton's.

Triton compiles one kernel, for one size and alignment. Our library has the kernels for all others too, and the host's
code. A first call from Python compiles the host's code and the one kernel that it launches.
The time is the processor's, threads and child processes included, so it hardly depends on what else is running.
A new process finds both sides' Python already compiled to bytecode, however they were installed.
"""

import importlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from types import SimpleNamespace

from benchmarks import figures, tables
from benchmarks.figures import Aim, Figure
from benchmarks.gpu_tiles.cases import CASES, Case
from forgeline.contract.target import Target

_REPEATS = 4
_POINTERS = {"labels": "*i64", "losses": "*fp32"}


def _triton(case: Case, target: Target) -> None:
    import triton
    from triton.backends.compiler import GPUTarget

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
    from benchmarks.gpu_tiles import ours

    ours.compiled(next(iter(ours.definitions(case, target).values())))


def _ours_for_one_call(case: Case, target: Target) -> None:
    from benchmarks.gpu_tiles import ours
    from forgeline.lang.tile.first_call import Placement, for_one_call

    def dense(*shape: int, **_: object) -> Placement:
        return Placement(shape)

    torch = SimpleNamespace(randn=dense, empty=dense, randint=lambda _, shape, device: dense(*shape), bfloat16=None)
    definition = next(iter(ours.definitions(case, target).values()))
    names = [each.name for each in definition.signature.arguments if each.is_buffer]
    ours.compiled(for_one_call(definition, dict(zip(names, case.tensors(torch, *case.sizes[0]), strict=True))))


_SIDES = {"Library": _ours, "First call": _ours_for_one_call, "Triton": _triton}


def _seconds(work: Callable[[], object]) -> float:
    before = sum(os.times()[:4])
    work()
    return sum(os.times()[:4]) - before


def _in_new_process(side: str, case: Case, target: Target, bytecode: str) -> None:
    environment = os.environ | {"PYTHONPYCACHEPREFIX": bytecode, "PYTHONDONTWRITEBYTECODE": ""}
    subprocess.run([sys.executable, "-m", __name__, side, case.name, str(target)], check=True, env=environment)


def _row(case: Case, target: Target, bytecode: str) -> list[str]:
    again = [partial(side, case, target) for side in _SIDES.values()]
    first = [partial(_in_new_process, side, case, target, bytecode) for side in _SIDES]
    row = [case.name]
    for where, works in (("warm", again), ("cold", first)):
        *own, theirs = map(min, zip(*([_seconds(work) for work in works] for _ in range(_REPEATS)), strict=True))
        for subject, seconds in zip(("a tile library", "a tile kernel for one call"), own, strict=True):
            figures.record(
                Figure(f"Compiling {subject}, {where}", f"`{case.name}`", seconds, "Triton", theirs, Aim(1, 1))
            )
        row += [*map(tables.duration, (*own, theirs)), *(tables.ratio(theirs / each) for each in own)]
    return row


def report(cases: Sequence[Case], target: Target) -> None:
    with tempfile.TemporaryDirectory() as bytecode:
        rows = [_row(case, target, bytecode) for case in cases]
    columns = [*_SIDES, "Speed, library", "Speed, first call"]
    header = ["Case", *columns, *(f"New process: {column}" for column in columns)]
    tables.print_table(f"Compiling for sm_{target.cubin_archs[-1]}", header, rows)


if __name__ == "__main__":
    _SIDES[sys.argv[1]](next(case for case in CASES if case.name == sys.argv[2]), Target.parse(sys.argv[3]))
