"""Compare automatic schedules with Halide's automatic ones on the CPU, and with our own by hand on a GPU.

run       build, then measure
build     only build. Adams2019 takes up to an hour for all pipelines; its libraries are kept
measure   only measure what has been built, here or elsewhere
time      measure how long scheduling takes

A pipeline that one of Halide's autoschedulers refuses is compared with the other; if both do, the mean omits it.
"""

import argparse
import os
import runpy
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from benchmarks import compilers, figures, libraries, run_time, tables, workloads
from benchmarks.autoscheduler.workloads import UNSCHEDULED
from benchmarks.compilers import AUTOMATIC, FORGELINE, HALIDE_AUTOSCHEDULERS, TARGET_NAMES, BenchmarkError
from benchmarks.figures import GPU, Aim, Figure, Work
from benchmarks.measure import Runner, interleave
from benchmarks.workloads import HEIGHT, ROOT, WIDTH, WORKLOADS, Workload

_SETS = {"generators": WORKLOADS, "unscheduled": UNSCHEDULED}


def _peers(options: argparse.Namespace, target: str) -> list[str]:
    return [] if compilers.is_gpu(target) else [f"{name}-{options.parallelism}" for name in options.peers]


def _build(options: argparse.Namespace, target: str, chosen: Sequence[Workload]) -> list[str]:
    for refusal in libraries.build(options.folder, _peers(options, target), chosen, [target]):
        print(refusal.partition(":")[0])
    by_hand = [workload for workload in chosen if workload in WORKLOADS]
    failures = libraries.build(options.folder, [FORGELINE], by_hand, [target])
    return failures + libraries.build(options.folder, [AUTOMATIC], chosen, [target])


def _times(options: argparse.Namespace, target: str, workload: Workload, sides: Sequence[str]) -> dict[str, float]:
    """The best time of each side that is built. Raises BenchmarkError if ours differs from all the others."""
    paths = {side: libraries.library_path(options.folder, side, workload.name, target) for side in sides}
    if not paths[AUTOMATIC].exists():
        raise BenchmarkError("it is not built")
    arguments = workload.arguments(WIDTH, HEIGHT)
    runners = {side: Runner(path, arguments) for side, path in paths.items() if path.exists()}
    samples = interleave(runners, options.seconds)
    ours = runners.pop(AUTOMATIC).result()
    differences = (workloads.largest_difference(ours, runner.result()) for runner in runners.values())
    if runners and not any(difference <= workload.tolerance for difference in differences):
        raise BenchmarkError("its output is wrong")
    best = {side: min(times) for side, times in samples.items()}
    if workload in WORKLOADS:
        _record(options, target, workload, best, Work(workloads.bytes_of(arguments), workload.operations))
    return best


def _record(options: argparse.Namespace, target: str, workload: Workload, best: dict[str, float], work: Work) -> None:
    on_gpu = compilers.is_gpu(target)
    rivals = [side for side in ([FORGELINE] if on_gpu else _peers(options, target)) if side in best]
    if rival := min(rivals, key=best.__getitem__, default=None):
        group = f"Automatic schedules: {run_time.hardware_in_words(target, options.threads)}"
        peer, aim = ("Our hand schedule", 0.8) if on_gpu else (rival.partition("-")[0], 1.0)
        times = best[AUTOMATIC], peer, best[rival]
        figures.record(
            Figure(group, f"`{workload.name}`", *times, Aim(mean=aim), GPU if on_gpu else options.threads, work)
        )


def _measure(options: argparse.Namespace, target: str, chosen: Sequence[Workload]) -> list[str]:
    peers, failures, rows = _peers(options, target), [], []
    sides = [*peers, FORGELINE, AUTOMATIC]
    of_peers: list[float] = []
    of_hand: list[float] = []
    for workload in chosen:
        try:
            best = _times(options, target, workload, sides)
        except BenchmarkError as error:
            failures.append(f"{workload.name} on {target}: {error}")
            continue
        row = [workload.name, *(tables.duration(best[side]) if side in best else "" for side in sides)]
        for rivals, speeds in ((peers, of_peers), ([FORGELINE], of_hand)):
            times = [best[side] for side in rivals if side in best]
            speeds += [min(times) / best[AUTOMATIC]] if times else []
            row.append(tables.ratio(speeds[-1]) if times else "")
        rows.append(row)
    rows.append(["geometric mean", *[""] * len(sides), tables.mean_ratio(of_peers), tables.mean_ratio(of_hand)])
    header = ["Pipeline", *peers, "By hand", "Automatic", "Speed, of the better peer's", "Speed, of by hand"]
    where = target if compilers.is_gpu(target) else f"{target}, threads: {options.threads}"
    tables.print_table(f"Run time at {WIDTH}×{HEIGHT} on {where}", header, rows)
    return failures


def _time(options: argparse.Namespace, target: str, chosen: Sequence[Workload]) -> list[str]:
    from forgeline.contract.target import Target
    from forgeline.lang import registry

    cases: list[tuple[Workload, dict[str, object]]] = [(workload, {}) for workload in chosen]
    cases += [(workload, {"stages": 200}) for workload in chosen if workload.name == "stencils"]
    rows = []
    for workload, params in cases:
        with registry.fresh_job(()):
            runpy.run_path(str(workload.path))
            start = time.process_time()
            parsed = Target.parse(compilers.target_string(FORGELINE, target))
            registry.find(workload.name).define(parsed, {"autoscheduler": AUTOMATIC, **params})
            name = " ".join([workload.name, *(f"{key}={value}" for key, value in params.items())])
            rows.append([name, f"{time.process_time() - start:.1f} s"])
    tables.print_table(f"Processor time to evaluate and schedule for {target}", ["Pipeline", "Time"], rows)
    return []


_STEPS = {"run": [_build, _measure], "build": [_build], "measure": [_measure], "time": [_time]}


def main() -> int:
    cores = len(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(
        "python -m benchmarks.autoscheduler", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("command", nargs="?", choices=_STEPS, default="run")
    names = [*_SETS, *(workload.name for each in _SETS.values() for workload in each)]
    parser.add_argument("--only", nargs="+", choices=names, default=list(_SETS), metavar="SET_OR_PIPELINE")
    parser.add_argument("--targets", nargs="+", choices=TARGET_NAMES)
    parser.add_argument("--peers", nargs="*", choices=HALIDE_AUTOSCHEDULERS, default=HALIDE_AUTOSCHEDULERS)
    parser.add_argument("--parallelism", type=int, default=cores, help="the cores that Halide's are told of")
    parser.add_argument("--threads", type=int, default=cores)
    parser.add_argument("--seconds", type=float, default=0.4, help="spent timing each pipeline")
    parser.add_argument("--folder", type=Path, default=ROOT / "build" / "benchmarks")
    options = parser.parse_args()
    options.folder = options.folder.resolve()
    os.environ["HL_NUM_THREADS"] = os.environ["FL_NUM_THREADS"] = str(options.threads)

    failures = []
    for target in options.targets or list(filter(run_time.runs_here, ["host", "host-cuda"])):
        for name, each in _SETS.items():
            if chosen := [workload for workload in each if name in options.only or workload.name in options.only]:
                failures += [failure for step in _STEPS[options.command] for failure in step(options, target, chosen)]
    for failure in failures:
        print(f"\nFAILED: {failure}", file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
