"""Run time and peak memory of libraries that are already built."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from benchmarks import figures, tables
from benchmarks.compilers import FORGELINE, HALIDE, SIDES, TUNED, is_gpu, target_string
from benchmarks.figures import GPU, Aim, Figure, Work
from benchmarks.libraries import library_path, tuned_params
from benchmarks.measure import Measurement, Request
from benchmarks.workloads import HEIGHT, ROOT, WIDTH, Workload
from forgeline.contract.host import core_count, gpu_archs, host_target
from forgeline.contract.target import Target

_FEATURES = {"avx2": "AVX2", "avx512": "AVX-512", "neon": "NEON"}


def runs_here(target_name: str) -> bool:
    target, host = Target.parse(target_string(FORGELINE, target_name)), host_target()
    has_cpu = target.arch == host.arch and all(host.has(feature) for feature in target.cpu_features)
    return has_cpu and (not is_gpu(target_name) or bool(gpu_archs()))


def report(
    folder: Path,
    sides: Sequence[str],
    workloads: Sequence[Workload],
    target_names: Sequence[str],
    thread_counts: Sequence[int],
    seconds: float,
) -> list[str]:
    """Print a table for each target and thread count. Returns a message for each failure."""
    failures: list[str] = []
    for index, threads in enumerate(thread_counts):
        targets = [name for name in target_names if index == 0 or not is_gpu(name)]
        results: dict[str, dict[Workload, Measurement]] = {target: {} for target in targets}
        for workload in workloads:
            built = [t for t in targets if all(library_path(folder, s, workload.name, t).exists() for s in sides)]
            failures += [f"{workload.name} is not built for {target}" for target in targets if target not in built]
            request = Request(str(folder), workload.name, list(sides), built, seconds)
            for measurement in _measure(request, threads, failures):
                results[measurement.target][workload] = measurement
                if measurement.difference > workload.tolerance:
                    failures.append(f"{workload.name} on {measurement.target} is off by {measurement.difference:g}")
        for target, measurements in results.items():
            where = target if is_gpu(target) else f"{target}, threads: {threads}"
            title = f"Run time at {WIDTH}×{HEIGHT} on {where}"
            if not set(sides) >= set(SIDES):
                rows = [[w.name, *(tables.duration(m.best[side]) for side in sides)] for w, m in measurements.items()]
                tables.print_table(title, ["Pipeline", *sides], rows)
                continue
            for side in sides[1:]:
                if side == FORGELINE or any(tuned_params(workload, target) for workload in workloads):
                    _print_comparison(title + ", tuned" * (side == TUNED), side, measurements)
                    _record(side, target, threads, measurements)
    return failures


def hardware_in_words(target_name: str, threads: int) -> str:
    if is_gpu(target_name):
        return "CUDA"
    return f"{_FEATURES.get(target_name, 'CPU')}, {figures.threads_in_words(threads)}"


def _record(side: str, target: str, threads: int, measurements: dict[Workload, Measurement]) -> None:
    if side == TUNED and not is_gpu(target) and threads < core_count():
        return  # They are tuned for all cores.
    subject, mean = ("Tuned pipelines", 1.2 if is_gpu(target) else 1.3) if side == TUNED else ("Pipelines", 1.1)
    group, threads = f"{subject}: {hardware_in_words(target, threads)}", GPU if is_gpu(target) else threads
    for workload, found in measurements.items():
        if found.difference <= workload.tolerance:
            ours, halides, work = found.best[side], found.best[HALIDE], Work(found.moved_bytes, workload.operations)
            figures.record(Figure(group, f"`{workload.name}`", ours, "Halide", halides, Aim(0.9, mean), threads, work))


def _measure(request: Request, threads: int, failures: list[str]) -> list[Measurement]:
    if not request.targets:
        return []
    environment = os.environ | {"HL_NUM_THREADS": str(threads), "FL_NUM_THREADS": str(threads)}
    environment["OPENBLAS_NUM_THREADS"] = "1"  # NumPy's own pool would spin beside the two being timed.
    command = [sys.executable, "-m", "benchmarks.measure", json.dumps(asdict(request))]
    child = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, check=False)
    if child.returncode:
        failures.append(f"{request.workload} ended with status {child.returncode}: {child.stderr[-1000:].strip()}")
    return [Measurement(**json.loads(line)) for line in child.stdout.splitlines()]


def _print_comparison(title: str, ours: str, measurements: dict[Workload, Measurement]) -> None:
    rows, speeds, median_speeds = [], [], []
    for workload, found in measurements.items():
        row = [workload.name, *(tables.duration(found.best[side]) for side in (HALIDE, ours))]
        if found.difference > workload.tolerance:
            rows.append([*row, "WRONG"])
            continue
        speeds.append(found.best[HALIDE] / found.best[ours])
        median_speeds.append(found.median[HALIDE] / found.median[ours])
        row += [tables.ratio(speeds[-1]), tables.ratio(median_speeds[-1]), f"{found.difference:.2g}"]
        if peaks := found.peak_bytes:
            row += [tables.megabytes(peaks[ours]), tables.ratio(peaks[ours] / peaks[HALIDE])]
        rows.append(row)
    header = ["Pipeline", "Halide", "Forgeline", "Speed", "By median", "Difference", "Peak memory", "Of Halide's"]
    header = header[: max([5, *map(len, rows)])]
    mean = [f"geometric mean of {len(speeds)}", "", "", tables.mean_ratio(speeds), tables.mean_ratio(median_speeds)]
    tables.print_table(title, header, [*rows, mean])
