"""Time builds beside bare SCons on a graph of the same shape, and beside Halide 21 with CMake and Ninja."""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks import figures
from benchmarks.build import cases, projects
from benchmarks.build.cases import Row
from benchmarks.build.timing import Sample
from benchmarks.compilers import BenchmarkError
from benchmarks.figures import Aim, Figure
from benchmarks.tables import duration, megabytes, print_table, ratio
from forgeline.contract.host import core_count

_CASES = {case.__name__: case for case in (cases.scale, cases.comment, cases.cold)}
_NEED_HALIDE = ("comment", "cold")
_HEADER = ["Case", "Ours", "CPU", "Memory", "Peer", "Peer's", "CPU", "Memory", "Ratio", "Aim"]


def _cells(sample: Sample) -> list[str]:
    if not sample.cpu_seconds:
        return [duration(sample.seconds), "", ""]
    return [duration(sample.seconds), duration(sample.cpu_seconds), megabytes(sample.peak_bytes)]


def _line(row: Row) -> list[str]:
    measured = row.ours.seconds / row.theirs.seconds
    aim = f"≤ {row.limit:g}×" + (", missed" if measured > row.limit else "")
    return [row.case, *_cells(row.ours), row.peer, *_cells(row.theirs), ratio(measured), aim]


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.build", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="CASE", help=f"among {', '.join(_CASES)} (default: all)")
    parser.add_argument("--repeats", type=int, default=7, help="of each build; the median is shown")
    parser.add_argument("--folder", type=Path, help="keep the projects here, and reuse their builds next time")
    options = parser.parse_args()
    names = options.names or list(_CASES)
    if unknown := set(names) - set(_CASES):
        parser.error(f"there is no case {', '.join(sorted(unknown))}; choose among {', '.join(_CASES)}")
    if set(names) & set(_NEED_HALIDE) and (remedy := projects.halide_is_missing()):
        parser.error(f"the peer is not installed: {remedy}")

    rows: list[Row] = []
    status = 0
    with tempfile.TemporaryDirectory() as scratch:
        for name in names:
            print(f"Timing: {_CASES[name].__doc__}", flush=True)
            try:
                rows += _CASES[name]((options.folder or Path(scratch)).resolve() / name, options.repeats)
            except BenchmarkError as error:
                print(f"FAILED: {error}", file=sys.stderr)
                status = 1
    for row in rows:
        times = row.ours.seconds, row.peer, row.theirs.seconds
        figures.record(Figure("Builds", row.case, *times, Aim(1 / row.limit), core_count()))
    print_table("Build time", _HEADER, [_line(row) for row in rows])
    return status


if __name__ == "__main__":
    sys.exit(main())
