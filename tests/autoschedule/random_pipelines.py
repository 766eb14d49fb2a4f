"""Schedule the random algorithms of tests/differential automatically, and compare them with no schedule.

    python -m tests.autoschedule.random_pipelines 0 500        every other seed is for (emulated) CUDA
    python -m tests.autoschedule.random_pipelines 17 18 --show

The estimates are far larger than what is run, and some knobs are set at random, so every tail and fallback is met.
"""

import argparse
import sys
from random import Random

from tests.differential import backends
from tests.differential.comparison import _difference, _warm_up
from tests.differential.isolation import Failure, isolated
from tests.differential.programs import program

_SCHEDULE = """\
sizes = {sizes}
output.set_estimates([(0, size) for size in sizes[: output.dimensions()]])
p.set_estimate(2)
if SCHEDULED:
    target = hl.Target("{target}")
    SOURCE = hl.Pipeline(output).apply_autoscheduler(target, hl.AutoschedulerParams("auto", {knobs})).schedule_source
"""


def target_of(seed):
    return "host-cuda_emulated" if seed % 2 else "host"


def automatic_program(seed):
    random = Random(seed)
    sizes = [random.choice([24, 100, 640, 2000]), random.choice([8, 50, 1000]), random.choice([3, 3, 4, 20])]
    knobs = {"inlining": random.choice([-4, -4, 0, 2]), "fusion": random.choice([0, 4])}
    knobs |= {f"f{index}.compute": "fused" for index in range(3) if random.random() < 0.5}
    algorithm = program(seed).partition("if SCHEDULED:")[0]
    knobs = {key: value for key, value in knobs.items() if "." not in key or f"{key[:2]} = " in algorithm}
    return algorithm + _SCHEDULE.format(sizes=sizes, target=target_of(seed), knobs=knobs)


def _inlined(text):
    """With no schedule at all, which asks the least of the inputs."""
    return backends.compiled(text.rpartition("if SCHEDULED:")[0], "forgeline", "host")


def judge(seed):
    """None if the automatic schedule gives the same values, from the same regions of the inputs."""
    _warm_up()
    text = automatic_program(seed)
    expected = isolated(backends.compiled, text, "forgeline", "host", False)
    if isinstance(expected, Failure):
        return None
    found = isolated(backends.compiled, text, "forgeline", target_of(seed))
    failure = _difference(found, expected)
    if failure or found.asked == expected.asked:
        return failure
    least = isolated(_inlined, text)
    for name, region in found.asked.items():
        for (low, size), *others in zip(
            region, expected.asked[name], getattr(least, "asked", {}).get(name, region), strict=True
        ):
            if low < min(other[0] for other in others) or low + size > max(map(sum, others)):
                return Failure("needs more input", f"{name}: {region}, against {expected.asked[name]}")
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("first", type=int)
    parser.add_argument("end", type=int)
    parser.add_argument("--show", action="store_true")
    options, failures = parser.parse_args(), 0
    import forgeline.autoschedule  # noqa: F401  The children inherit it.

    for seed in range(options.first, options.end):
        if options.show:
            text = automatic_program(seed)
            print(text, backends.Case(text, "forgeline", target_of(seed)).names["SOURCE"])
        elif failure := judge(seed):
            failures += 1
            print(f"{seed}: {failure.kind}\n    {failure.detail[-400:].strip()}", flush=True)
    print(f"{failures} failed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
