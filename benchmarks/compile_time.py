"""The time and memory that each compiler takes from the start of its process to an object file."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks import compilers, figures, tables
from benchmarks.compilers import FORGELINE, HALIDE, SIDES, BenchmarkError, Cost
from benchmarks.figures import Aim, Figure
from benchmarks.workloads import ROOT, Workload

CHAIN_LENGTHS = (20, 200)


def report(workloads: Sequence[Workload], target_name: str, repeats: int) -> list[str]:
    rows, speeds, failures = [], [], []
    for workload in workloads:
        try:
            costs = _interleave(workload.path, workload.name, target_name, repeats)
        except BenchmarkError as error:
            failures.append(str(error))
            continue
        speeds.append(costs[HALIDE].seconds / costs[FORGELINE].seconds)
        rows.append([workload.name, *_cells(costs)])
        _record("pipelines", target_name, f"`{workload.name}`", costs)
    rows.append([f"geometric mean of {len(speeds)}", "", "", tables.mean_ratio(speeds)])
    _print(f"Compile time for {target_name}", "Pipeline", rows)
    return failures


def report_growth(target_name: str, repeats: int) -> list[str]:
    source = ROOT / "benchmarks" / "stencil_chain.py"
    try:
        short, long = (_interleave(source, "stencil_chain", target_name, repeats, f"stages={n}") for n in CHAIN_LENGTHS)
    except BenchmarkError as error:
        return [str(error)]
    rows = [[str(length), *_cells(costs)] for length, costs in zip(CHAIN_LENGTHS, (short, long), strict=True)]
    for length, costs in zip(CHAIN_LENGTHS, (short, long), strict=True):
        _record("chains of stencils", target_name, f"{length} stages", costs)
    rows.append(["growth", *(tables.ratio(long[side].seconds / short[side].seconds) for side in SIDES)])
    _print(f"Compile time of a chain of stencils for {target_name}", "Stages", rows)
    return []


def _interleave(source: Path, generator: str, target_name: str, repeats: int, *params: str) -> dict[str, Cost]:
    costs: dict[str, list[Cost]] = {side: [] for side in SIDES}
    for _ in range(repeats):
        for side in SIDES:
            with tempfile.TemporaryDirectory() as folder:
                costs[side].append(
                    compilers.generate(
                        side, source, generator, target_name, Path(folder), "object", params, runtime=False
                    )
                )
    return {side: min(runs, key=lambda cost: cost.seconds) for side, runs in costs.items()}


def _record(subject: str, target_name: str, workload: str, costs: dict[str, Cost]) -> None:
    group = f"Compiling {subject}" + " for CUDA" * compilers.is_gpu(target_name)
    figures.record(Figure(group, workload, costs[FORGELINE].seconds, "Halide", costs[HALIDE].seconds, Aim(1, 1)))


def _cells(costs: dict[str, Cost]) -> list[str]:
    speed = tables.ratio(costs[HALIDE].seconds / costs[FORGELINE].seconds)
    times = [f"{costs[side].seconds:.2f} s" for side in SIDES]
    return [*times, speed, *(tables.megabytes(costs[side].peak_bytes) for side in SIDES)]


def _print(title: str, subject: str, rows: Sequence[Sequence[str]]) -> None:
    tables.print_table(title, [subject, "Halide", "Forgeline", "Speed", "Halide's memory", "Forgeline's"], rows)
