"""How close the tuner comes, in a short time, to the best that it finds in a long one.

    python -m benchmarks.tuning.kernel tiles/products.py matmul_bf16 m=4096 n=4096 k=4096 --budgets 30 300

Each run goes on from the last, and meets its winner as the incumbent.
"""

import argparse
import contextlib
import os
import tempfile
import time
import tomllib
from pathlib import Path

from benchmarks import tables
from benchmarks.compilers import FORGELINE, target_string
from benchmarks.tuning.subjects import plan_for
from benchmarks.workloads import ROOT
from forgeline.contract.host import core_count
from forgeline.contract.tuned import RECORD, Shape
from forgeline.tune.plan import Request
from forgeline.tune.runs import tune_all


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", help="starting at generators/")
    parser.add_argument("generator")
    parser.add_argument("words", nargs="*", metavar="name=value")
    parser.add_argument("--target", default="host-cuda")
    parser.add_argument("--budgets", nargs="+", type=float, default=[30, 300])
    parser.add_argument("--folder", help="keep the tuned file, the trials and the report here")
    options = parser.parse_intermixed_args()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    rows = []
    with contextlib.nullcontext(options.folder) if options.folder else tempfile.TemporaryDirectory() as folder:
        plan = plan_for(options.source, options.generator, target_string(FORGELINE, options.target), Path(folder))
        for budget in options.budgets:
            start = time.monotonic()
            if tune_all([plan], Request(ROOT, budget, options.words, jobs=core_count())):
                raise SystemExit(1)
            [table] = tomllib.loads(Path(plan.tuned_file).read_text(encoding="utf-8"))["target"].values()
            [shape] = table.pop(RECORD)["shapes"]
            plan = plan._replace(incumbent=[Shape(given=[], extents=shape["extents"], scalars={}, params=table)])
            gain, elapsed = shape["default_seconds"] / shape["seconds"], time.monotonic() - start
            rows.append(
                [f"{elapsed:.1f} s", str(shape["trials"]), tables.duration(shape["seconds"]), tables.ratio(gain)]
            )
    tables.print_table(options.generator, ["Run", "Trials so far", "Time", "Against the default"], rows)


if __name__ == "__main__":
    main()
