"""Run random pipelines, and group what fails by kind.

    python -m tests.differential --seeds 0:5000 --jobs 2     saves each failing program in build/differential/
    python -m tests.differential --seeds 17 --show           prints a program
    python -m tests.differential --seeds 17 --shrink         shrinks the shortest failure of each kind
    python -m tests.differential --replay FILE...            judges saved or edited programs

Every fourth seed, from 3, has a CUDA schedule. The backend "interpreter" runs the front end's IR, and "passes" runs it
after the passes, verifying each; "halide" checks the programs themselves.
"""

import argparse
import multiprocessing
import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

from tests.differential.comparison import BACKENDS, PASSED, Options, judge
from tests.differential.programs import program
from tests.differential.shrinking import shrink


def _seeds(text):
    """Such as 17, 0:100, 3:100:4 or 5,9,20:30."""
    seeds = []
    for part in text.split(","):
        bounds = [int(bound) for bound in part.split(":")]
        seeds += range(*bounds) if len(bounds) > 1 else bounds
    return seeds


def _parse():
    parser = argparse.ArgumentParser(
        "python -m tests.differential", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    defaults = Options()
    parser.add_argument("--seeds", type=_seeds, default=range(100), help=_seeds.__doc__)
    parser.add_argument("--replay", nargs="+", type=Path)
    parser.add_argument("--show", action="store_true")
    parser.add_argument("--shrink", nargs="?", type=float, const=60, metavar="SECONDS")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--backends", nargs="+", choices=BACKENDS, default=defaults.backends)
    parser.add_argument("--target", default=defaults.target)
    parser.add_argument("--gpu-target", default=defaults.gpu_target, help="host-cuda runs on a real GPU")
    parser.add_argument("--bounds", action="store_true", help="fail where an input must be larger than for Halide")
    parser.add_argument("--verbose", action="store_true", help="also list the cases that were not legal")
    parser.add_argument("--out", type=Path, default=Path("build/differential"))
    return parser.parse_args()


def _shrunk(options, seconds, text, verdict):
    options = replace(options, backends=(verdict.backend,))
    return shrink(text, lambda smaller: judge(smaller, options).kind == verdict.kind, seconds)


def _report(arguments, options, programs, kinds, pool):
    failing = {kind: cases for kind, cases in kinds.items() if cases[0][1].is_failure}
    shortest = {kind: min(cases, key=lambda case: len(programs[case[0]])) for kind, cases in kinds.items()}
    if arguments.shrink:
        smaller = {
            kind: pool.submit(_shrunk, options, arguments.shrink, programs[shortest[kind][0]], shortest[kind][1])
            for kind in failing
        }
    for kind, cases in sorted(kinds.items(), key=lambda item: -len(item[1])):
        if kind == PASSED or not (kind in failing or arguments.verbose):
            continue
        name, verdict = shortest[kind]
        print(f"\n== {len(cases)} × {kind}\n   {','.join(name for name, _ in cases[:12])}; the shortest is {name}:")
        if arguments.shrink and kind in failing:
            text = smaller[kind].result()
            (arguments.out / f"{name}_small.py").write_text(text)
            verdict = pool.submit(judge, text, options).result()
            print(text)
        print(verdict.detail[-1500:].rstrip(), flush=True)
    passed, failed = len(kinds.get(PASSED, ())), sum(map(len, failing.values()))
    print(f"\n{passed} passed, {failed} failed in {len(failing)} ways, {len(programs) - passed - failed} not legal")
    return 1 if failed else 0


def main():
    arguments = _parse()
    if arguments.replay:
        programs = {path.stem: path.read_text() for path in arguments.replay}
    else:
        programs = {str(seed): program(seed) for seed in arguments.seeds}
    if arguments.show:
        print(*programs.values(), sep="\n")
        return 0

    options = Options(tuple(arguments.backends), arguments.target, arguments.gpu_target, arguments.bounds)
    arguments.out.mkdir(parents=True, exist_ok=True)
    kinds = defaultdict(list)
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("fork")) as pool:
        verdicts = pool.map(partial(judge, options=options), programs.values())
        for (name, text), verdict in zip(programs.items(), verdicts, strict=True):
            kinds[verdict.kind].append((name, verdict))
            if verdict.is_failure:
                print(f"{name}: {verdict.kind}", file=sys.stderr, flush=True)
                (arguments.out / f"{name}.py").write_text(text)
        return _report(arguments, options, programs, kinds, pool)


if __name__ == "__main__":
    sys.exit(main())
