"""Measure candidates for a library's tunables, and write the best into <name>.tuned.toml.

    forgeline tune //imaging:blur --budget=120
    forgeline tune //imaging:blur input=photo.png
    forgeline tune //linear:matmul --platform=host-cuda m=128,4096 n=4096 k=4096

A name=value word gives a buffer its shape (640x480), its file or a range of values (0..100), or a scalar or a named
size its value. Several values, with commas between, give a variant for each.
"""

from __future__ import annotations

import argparse
import json
import math
import os
from pathlib import Path

from forgeline.commands.project import ask, find_root
from forgeline.contract.errors import ForgelineError
from forgeline.contract.host import core_count
from forgeline.contract.tuned import DEFAULT_BUDGET


def add_arguments(parser: argparse.ArgumentParser) -> None:
    option = parser.add_argument
    option("label", help="a generator library, such as //imaging:blur, or a pattern, such as //imaging/...")
    option("values", nargs="*", metavar="name=value", help="by default, what was last tuned for, or the estimates")
    option("--platform", "--platforms", default="host", help="one that this machine or the cluster has (default: host)")
    option("--budget", type=float, default=DEFAULT_BUDGET, metavar="SECONDS", help="for each library (default: 60)")
    option("--cluster", metavar="ADDRESS", help="compile and measure on this Dask cluster")
    option("-j", "--jobs", type=int, default=core_count(), help="compiles at once (default: one for each core)")
    option("--tolerance", type=float, help="the relative error allowed in outputs (default: by the types used)")
    option("--call-limit", type=float, metavar="SECONDS", help="drop a candidate if a call takes longer")
    option("--fresh", action="store_true", help="forget earlier trials and shapes")
    option("--seed", type=int, default=0, help="for the search (default: 0)")
    option("--plans", type=Path, help=argparse.SUPPRESS)  # From `scons tune`, which has already read the build files.


def run(options: argparse.Namespace) -> int:
    for name in ("budget", "jobs", "call_limit"):
        if (value := getattr(options, name)) is not None and not 0 < value < 1e7:
            raise ForgelineError(f"--{name.replace('_', '-')} takes a number above 0 and below 10,000,000")
    if options.tolerance is not None and not 0 <= options.tolerance < math.inf:
        raise ForgelineError("--tolerance takes a number from 0, such as 1e-3")
    if options.plans:
        answer = json.loads(options.plans.read_bytes())
    else:
        answer = ask(f"_tuning({options.label})", options.platform) | {"root": find_root()}
    if not answer["plans"]:
        raise ForgelineError(f"{options.label} has no generator library for {options.platform}")

    # NumPy's idle threads spin, which would disturb a measurement. It reads this as it is imported.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from forgeline.tune.plan import Plan, Request
    from forgeline.tune.runs import tune_all

    plans = [Plan.of(each, Path(answer["root"])) for each in answer["plans"]]
    request = Request(
        root=Path(answer["root"]),
        budget=options.budget,
        words=options.values,
        folder=Path.cwd(),
        shares_words=bool(options.plans) or len({plan.label for plan in plans}) > 1,
        jobs=options.jobs,
        tolerance=options.tolerance,
        call_limit=options.call_limit,
        fresh=options.fresh,
        seed=abs(options.seed),
    )
    return 1 if tune_all(plans, request, options.cluster) else 0
