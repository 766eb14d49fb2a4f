"""Compare Forgeline with Halide on the same generators and schedules.

all       run, compile and growth, on this machine's CPU and on its GPU if it has one
run       build both sides, then measure run time and peak memory and check the outputs
compile   measure compile time and compiler memory
growth    measure the compile time of chains of 20 and 200 stencils
pack      only build, by default for avx2, avx512 and sm_90 into .carry/, to measure on another machine
packed    only measure what `pack` built; needs neither Halide nor a compiler
dump      write both sides' stmt, assembly, LLVM IR and GPU code, to read side by side
"""

import argparse
import importlib.util
import os
import sys
from collections.abc import Callable
from pathlib import Path

from benchmarks import compile_time, compilers, libraries, run_time, workloads
from benchmarks.compilers import HALIDE, HALIDE_VERSION, SIDES, TARGET_NAMES, TUNED, BenchmarkError
from benchmarks.workloads import ROOT

_PACKED_TARGETS = ["avx2", "avx512", "sm_90"]


def _build(options: argparse.Namespace) -> list[str]:
    return libraries.build(options.folder, options.sides, options.workloads, options.targets)


def _time(options: argparse.Namespace) -> list[str]:
    targets = [name for name in options.targets if run_time.runs_here(name)]
    if skipped := [name for name in options.targets if name not in targets]:
        print(f"This machine cannot run {', '.join(skipped)}.")
    return run_time.report(options.folder, options.sides, options.workloads, targets, options.threads, options.seconds)


def _compile(options: argparse.Namespace) -> list[str]:
    reports = (compile_time.report(options.workloads, name, options.repeats) for name in options.targets)
    return [failure for failures in reports for failure in failures]


def _growth(options: argparse.Namespace) -> list[str]:
    return compile_time.report_growth(options.targets[0], options.repeats)


def _dump(options: argparse.Namespace) -> list[str]:
    failures = []
    cases = [(w, target, side) for w in options.workloads for target in options.targets for side in options.sides]
    for workload, target, side in cases:
        folder = options.folder / "dump" / workload.name / target / side
        statements = "conceptual_stmt" if side == HALIDE else "stmt"  # Halide's `stmt` leaves out the GPU loops.
        emit = f"{statements},assembly,llvm_assembly" + (",device_code" if compilers.is_gpu(target) else "")
        try:
            compilers.generate(side, workload.path, workload.name, target, folder, emit)
        except BenchmarkError as error:
            failures.append(str(error))
        print(*sorted(folder.iterdir()), sep="\n")
    return failures


_STEPS: dict[str, list[Callable[[argparse.Namespace], list[str]]]] = {
    "all": [_build, _time, _compile, _growth],
    "run": [_build, _time],
    "compile": [_compile],
    "growth": [_growth],
    "pack": [_build],
    "packed": [_time],
    "dump": [_dump],
}


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("command", nargs="?", choices=_STEPS, default="all")
    parser.add_argument("names", nargs="*", help="parts of the names of the pipelines to measure (default: all)")
    parser.add_argument("--targets", nargs="+", choices=TARGET_NAMES)
    parser.add_argument("--threads", nargs="+", type=int, default=[len(os.sched_getaffinity(0))])
    parser.add_argument("--seconds", type=float, default=0.4, help="spent timing each pipeline on each target")
    parser.add_argument("--repeats", type=int, default=2, help="of each compile")
    parser.add_argument("--only", choices=SIDES, help="build, run or dump one side alone, as when tuning a schedule")
    parser.add_argument("--tuned", action="store_true", help="also time Forgeline with the values in the tuned files")
    parser.add_argument("--folder", type=Path, help="where libraries and dumps go")
    options = parser.parse_intermixed_args()

    try:
        options.workloads = workloads.named(options.names)
    except LookupError as error:
        parser.error(str(error))
    options.sides = [options.only] if options.only else list(SIDES)
    options.sides += [TUNED] * options.tuned
    travels = options.command in ("pack", "packed")
    options.folder = (options.folder or (ROOT / ".carry" if travels else ROOT / "build" / "benchmarks")).resolve()
    has_peer = importlib.util.find_spec(HALIDE) or any(options.folder.glob(f"*/{HALIDE}/*.so"))
    if HALIDE in options.sides and not has_peer:
        parser.error(f"the peer is not installed: pip install halide=={HALIDE_VERSION}")
    if not options.targets:
        options.targets = _PACKED_TARGETS if travels else list(filter(run_time.runs_here, ["host", "host-cuda"]))
    return options


def main() -> int:
    options = _parse()
    failures = [failure for step in _STEPS[options.command] for failure in step(options)]
    for failure in failures:
        print(f"\nFAILED: {failure}", file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
