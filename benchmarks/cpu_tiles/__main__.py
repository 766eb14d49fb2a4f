"""Compare float32 tile kernels on the CPU with PyTorch eager, torch.compile and NumPy's BLAS, on as many threads."""

import argparse
import importlib.util
import os
import sys
import time

from benchmarks import figures, tables
from benchmarks.figures import Aim, Figure, Work
from forgeline.contract.host import core_count

_PEERS = ("eager", "torch.compile", "NumPy")
_THREAD_VARIABLES = ("FL_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def _run(options: argparse.Namespace) -> list[str]:
    # These libraries read their thread counts as they are loaded.
    from benchmarks.cpu_tiles import cases, measure
    from benchmarks.tile_configs import DEFAULT, OURS, definitions
    from forgeline.contract.target import Target
    from forgeline.run.callable import jit

    measure.keep_freed_memory()
    failures, rows = [], []
    for case in [case for case in cases.CASES if case.name in options.names or not options.names]:
        module, target = f"generators.tiles.{case.module}", Target.parse(options.target)
        found = definitions(module, f"{case.name}_f32", target, every_config=options.every_config)
        start = time.thread_time()
        kernels = {name: jit(definition, case.name) for name, definition in found.items()}
        compiling = (time.thread_time() - start) / len(kernels)
        for sizes in case.sizes if options.every_size else case.sizes[:1]:
            sides, wrong, moved_bytes = measure.sides_of(case, sizes, kernels, options.peers)
            failures += wrong
            seconds = measure.least_seconds(sides, options.seconds, options.threads)
            label = f"`{case.name}` {'×'.join(map(str, sizes))}"
            print(f"{label}, µs:", "; ".join(f"{name} {each * 1e6:.0f}" for name, each in seconds.items()), flush=True)
            if OURS in seconds and (peer := min(seconds.keys() & _PEERS, key=seconds.__getitem__, default=None)):
                group = f"Tile kernels: CPU, float32, {figures.threads_in_words(options.threads)}"
                times = seconds[OURS], peer.replace("eager", "PyTorch"), seconds[peer]
                work = Work(moved_bytes, case.operations(*sizes))
                figures.record(Figure(group, label, *times, Aim(case.aim), options.threads, work))
            if OURS in seconds:
                speeds = [tables.ratio(seconds[peer] / seconds[OURS]) if peer in seconds else "" for peer in _PEERS]
                best = min(seconds[name] for name in kernels if name in seconds)
                default = tables.ratio(seconds.get(DEFAULT, seconds[OURS]) / best) if options.every_config else ""
                rows.append([label, tables.duration(seconds[OURS]), *speeds, default, tables.duration(compiling)])
    header = ["Case", "Time", *(f"Beside {peer}" for peer in _PEERS), "Default / best", "Compiling"]
    tables.print_table(f"Threads: {options.threads}", header, rows)
    return failures


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.cpu_tiles", description=__doc__)
    parser.add_argument("names", nargs="*", help="of the cases (default: all)")
    parser.add_argument("--every-config", action="store_true", help="also the default and the other suggested configs")
    parser.add_argument("--every-size", action="store_true", help="also other sizes than the usual one")
    parser.add_argument("--peers", nargs="*", choices=_PEERS, default=_PEERS)
    parser.add_argument("--threads", type=int, default=core_count())
    parser.add_argument("--seconds", type=float, default=1.0, help="spent timing each case at each size")
    parser.add_argument("--target", default="host")
    options = parser.parse_intermixed_args()
    if not importlib.util.find_spec("torch"):
        print("The tile kernels are not timed on the CPU: their peer is not installed (pip install torch).")
        return 0
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, str(options.threads)))
    failures = _run(options)
    for failure in failures:
        print(f"FAILED: {failure}", file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
