"""Time each family of accessors beside a parallel numba loop, on as many threads.

python -m benchmarks.elements.cpu [--counts 65536 4194304] [--seconds 0.3] [family ...]
"""

import argparse
import functools
import time
from collections.abc import Callable, Sequence
from typing import Any

from benchmarks import figures, tables
from benchmarks.elements import families
from benchmarks.figures import Aim, Figure, Work
from forgeline.lang import element as el
from forgeline.run.runtime_library import runtime

_BATCH_SECONDS = 0.004
_SETTLING_SECONDS = 0.002  # For the other side's idle threads to stop spinning.
_LEAST_ROUNDS = 3


def best_times(calls: Sequence[Callable[[], object]], seconds: float) -> list[float]:
    """The sides take turns, and each call is timed alone."""
    best, rounds, end = [float("inf")] * len(calls), 0, time.perf_counter() + seconds
    while rounds < _LEAST_ROUNDS or time.perf_counter() < end:
        for side, call in enumerate(calls):
            time.sleep(_SETTLING_SECONDS)
            call()
            batch_end = (now := time.perf_counter()) + _BATCH_SECONDS
            while (start := now) < batch_end:
                call()
                best[side] = min(best[side], (now := time.perf_counter()) - start)
        rounds += 1
    return best


def measure(family: str, kernel: Any, count: int, seconds: float) -> tuple[float, float]:
    """Where numba has a serial loop as well, its time is the better of the two."""
    from benchmarks.elements import loops

    given = families.arguments(family, count)
    packed, out = families.prepared(given), families.output_position(given)
    plain = [each.indices if isinstance(each, families.Shared) else each for each in given]
    peers = [getattr(loops, name) for name in (family, f"{family}_alone") if hasattr(loops, name)]
    calls = [functools.partial(kernel, *packed, count), *(functools.partial(peer, *plain, count) for peer in peers)]
    for call in calls[:2]:
        call()
    ours = packed[out] if plain[out].ndim == 1 else el.unpack(packed[out], plain[out].shape[1])
    families.check_agreement(family, ours, plain[out])
    our_time, *their_times = best_times(calls, seconds)
    threads, work = runtime().fl_num_threads(), Work(families.moved_bytes(packed))
    group = f"Element kernels: CPU, {count:,} elements"
    figures.record(Figure(group, f"`{family}`", our_time, "numba", min(their_times), Aim(1.5, 1.5), threads, work))
    return min(their_times), our_time


def main() -> None:
    import numba

    functions = families.functions(el, el, el.Scalar)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("families", nargs="*", default=list(functions))
    parser.add_argument("--counts", type=int, nargs="+", default=[1 << 16, 1 << 22], help="multiples of 1024")
    parser.add_argument("--seconds", type=float, default=0.3)
    options = parser.parse_args()
    threads = min(runtime().fl_num_threads(), numba.get_num_threads())
    runtime().fl_set_num_threads(threads)
    numba.set_num_threads(threads)
    kernels = {name: el.kernel(functions[name]).compile_to_callable("host") for name in options.families}
    for count in options.counts:
        times = {name: measure(name, kernel, count, options.seconds) for name, kernel in kernels.items()}
        rows = [[name, *map(tables.duration, both), tables.ratio(both[0] / both[1])] for name, both in times.items()]
        rows.append(["Geometric mean", "", "", tables.mean_ratio([theirs / ours for theirs, ours in times.values()])])
        tables.print_table(f"{count:,} elements, {threads} threads", ["Family", "numba", "Forgeline", "Speed"], rows)


if __name__ == "__main__":
    main()
