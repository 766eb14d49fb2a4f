"""Run the benchmarks that this machine can, and rewrite the table and the chart of docs/performance.md.

Figures that it cannot measure, such as a GPU's where there is none, stay as they are in benchmarks/figures.jsonl.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks import figures, run_time
from benchmarks.figures import Figure
from benchmarks.report.chart import chart
from benchmarks.report.groups import grouped, merged
from benchmarks.report.limits import completed
from benchmarks.report.table import with_table
from benchmarks.workloads import ROOT
from forgeline.contract.host import core_count, gpu_archs

STORE, PAGE, CHART = (
    ROOT / name for name in ("benchmarks/figures.jsonl", "docs/performance.md", "docs/performance.svg")
)


def _suite(folder: str) -> dict[str, list[str]]:
    """Each benchmark's module and arguments."""
    processors = [name for name in ("avx2", "avx512", "neon") if run_time.runs_here(name)] or ["host"]
    gpu = ["sm_90" if 90 in gpu_archs() else "host-cuda"] if gpu_archs() else []
    threads, kept = map(str, sorted({1, core_count()})), f"--folder={folder}"
    return {
        "pipelines": ["benchmarks", "run", "--tuned", kept, "--threads", *threads, "--targets", *processors, *gpu],
        "autoscheduler": ["benchmarks.autoscheduler", kept, "--only=generators", "--targets", processors[-1], *gpu],
        "gpu_tiles": ["benchmarks.gpu_tiles", "--every-size", "--other-peers", "eager"],
        "cpu_tiles": ["benchmarks.cpu_tiles", "--peers", "eager", "NumPy"],
        "gpu_elements": ["benchmarks.elements.gpu", kept],
        "cpu_elements": ["benchmarks.elements.cpu"],
        "solver_build": ["benchmarks.solvers", "build", kept],
        "gpu_solvers": ["benchmarks.solvers", "gpu", kept],
        "cpu_solvers": ["benchmarks.solvers", "cpu", kept],
        "scripts": ["benchmarks.scripts"],
        "numba_kernels": ["benchmarks.numba_kernels"],
        "call_overhead": ["benchmarks.call_overhead"],
        "thread_pool": ["benchmarks.thread_pool", f"{kept}/thread_pool"],
        "compile": ["benchmarks", "compile", "--targets", "host"],
        "growth": ["benchmarks", "growth", "--targets", "host"],
        "tile_compile": ["benchmarks.gpu_tiles", "compile"],
        "build": ["benchmarks.build"],
        "cluster": ["benchmarks.cluster"],
    }


def _measure(words: Sequence[str]) -> list[Figure] | None:
    """None if the benchmark failed: a group without its wrong or crashed workloads would flatter us."""
    print("\n## python -m", *words, flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "figures.jsonl")
        environment = os.environ | {figures.VARIABLE: str(path)}
        if subprocess.run([sys.executable, "-m", *words], cwd=ROOT, env=environment, check=False).returncode:
            return None
        return [completed(figure) for figure in figures.read(path)]


def _write(new: Sequence[Figure]) -> None:
    every = merged(figures.read(STORE), new)
    STORE.write_text("".join(figure.line() for figure in every), encoding="utf-8")
    groups = grouped(figures.read(STORE))
    PAGE.write_text(with_table(PAGE.read_text(encoding="utf-8"), groups), encoding="utf-8")
    CHART.write_text(chart(groups), encoding="utf-8")


def main() -> int:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.report", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", help=f"among {', '.join(_suite(''))} (default: all)")
    parser.add_argument("--folder", type=Path, default=ROOT / "build" / "benchmarks", help="of the built libraries")
    parser.add_argument("--with", dest="more", action="append", default=[], metavar="OPTION", help="for each benchmark")
    parser.add_argument("--merge", type=Path, metavar="FILE", help="run nothing, and take in these figures")
    options = parser.parse_args()
    suite = _suite(str(options.folder.resolve()))
    if unknown := [name for name in options.names if name not in suite]:
        parser.error(f"there is no benchmark {unknown[0]}; choose among {', '.join(suite)}")
    if options.merge:
        if not options.merge.exists():
            parser.error(f"there is no file {options.merge}")
        _write(figures.read(options.merge))
        return 0
    failed = []
    for name in options.names or suite:
        if (measured := _measure([*suite[name], *options.more])) is None:
            failed.append(name)
        else:
            _write(measured)
    if failed:
        print(f"\nFAILED, so their figures stay as they were: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
