"""Measure every configuration of a generator on this CPU, so that searches can be replayed on the table.

python -m benchmarks.tuning.record linear/matmul.py matmul a=384x512 b=512x384 > landscapes/matmul.json
"""

import contextlib
import itertools
import json
import math
import sys
from pathlib import Path

from benchmarks.tuning.subjects import BUILD_LIMIT, bench_for, default_of, plan_for
from benchmarks.workloads import ROOT
from forgeline.contract.executors import LocalExecutor
from forgeline.contract.host import host_target
from forgeline.tune.workshop import Dropped, Workshop


def main() -> None:
    source, generator, *words = sys.argv[1:]
    target = str(host_target())
    with contextlib.closing(LocalExecutor(str(ROOT))) as executor:
        workshop = Workshop(plan_for(source, generator, target, Path()), executor)
        default = default_of(workshop)
        bench, knobs = bench_for(workshop, default, target, words), default.evaluated.searched(())
        by_code: dict[str, float] = {}

        def microseconds(choices: tuple[object, ...]) -> int | None:
            values = {knob.key: choice for knob, choice in zip(knobs, choices, strict=True)}
            try:
                built = workshop.compile(workshop.evaluate(values, BUILD_LIMIT), BUILD_LIMIT)
                if built.code not in by_code:
                    by_code[built.code] = bench.seconds_of(built, math.inf)
            except Dropped:
                return None
            return round(by_code[built.code] * 1e6)

        times = list(map(microseconds, itertools.product(*(knob.choices for knob in knobs))))
    print(json.dumps({"of": sys.argv[1:], "hardware": bench.hardware, "knobs": knobs, "microseconds": times}))


if __name__ == "__main__":
    main()
