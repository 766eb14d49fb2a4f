"""Run time and peak memory of libraries that are already built."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from benchmarks import tables
from benchmarks.compilers import FORGELINE, HALIDE, SIDES, is_gpu, target_string
from benchmarks.libraries import library_path
from benchmarks.measure import Measurement, Request
from benchmarks.workloads import HEIGHT, ROOT, WIDTH, Workload
from forgeline.contract.host import gpu_archs, host_target
from forgeline.contract.target import Target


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
            if len(sides) == len(SIDES):
                _print_comparison(title, measurements)
            else:
                rows = [[w.name, tables.duration(m.best[sides[0]])] for w, m in measurements.items()]
                tables.print_table(title, ["Pipeline", sides[0]], rows)
    return failures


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


def _print_comparison(title: str, measurements: dict[Workload, Measurement]) -> None:
    rows, speeds, median_speeds = [], [], []
    for workload, found in measurements.items():
        row = [workload.name, *(tables.duration(found.best[side]) for side in SIDES)]
        if found.difference > workload.tolerance:
            rows.append([*row, "WRONG"])
            continue
        speeds.append(found.best[HALIDE] / found.best[FORGELINE])
        median_speeds.append(found.median[HALIDE] / found.median[FORGELINE])
        row += [tables.ratio(speeds[-1]), tables.ratio(median_speeds[-1]), f"{found.difference:.2g}"]
        if peaks := found.peak_bytes:
            row += [tables.megabytes(peaks[FORGELINE]), tables.ratio(peaks[FORGELINE] / peaks[HALIDE])]
        rows.append(row)
    header = ["Pipeline", "Halide", "Forgeline", "Speed", "By median", "Difference", "Peak memory", "Of Halide's"]
    header = header[: max([5, *map(len, rows)])]
    mean = [f"geometric mean of {len(speeds)}", "", "", tables.mean_ratio(speeds), tables.mean_ratio(median_speeds)]
    tables.print_table(title, header, [*rows, mean])
