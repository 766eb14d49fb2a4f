"""A whole case as a short Python program, which runs with `hl` bound to either compiler and `SCHEDULED` to a bool.

It defines `output` and its inputs, and these constants:

    GPU                       whether the schedule is for CUDA
    P                         the value of the scalar parameter p
    MINS, EXTENTS, LAYOUT     the output's region, and how it lies in memory
    INPUTS                    each input's layout, and its region or None for exactly what the pipeline asks for
"""

from random import Random

from tests.differential.algorithms import Algorithm
from tests.differential.buffers import LAYOUTS
from tests.differential.schedules import Schedule

_WIDTHS = (1, 2, 3, 7, 8, 9, 15, 16, 17, 24, 33, 37, 64)
_HEIGHTS = (1, 2, 3, 5, 8, 9, 13)


def _region(random, rank):
    mins = [random.choice([0, 0, 0, 1, -3, 6]) for _ in range(2)]
    return [*mins, 0][:rank], [random.choice(_WIDTHS), random.choice(_HEIGHTS), 3][:rank]


def _declare(constructor, names):
    return [f'[{", ".join(names)}] = map(hl.{constructor}, "{" ".join(names)}".split())'] if names else []


def program(seed):
    random = Random(seed)
    gpu = seed % 4 == 3
    algorithm = Algorithm(random)
    output = algorithm.stages[-1]
    mins, extents = _region(random, output.rank)
    schedule = Schedule(random, algorithm, extents, gpu)

    layout = random.choice(LAYOUTS)
    inputs = {
        name: (random.choice(LAYOUTS), _region(random, rank) if has_boundary else None)
        for name, (rank, has_boundary) in algorithm.inputs.items()
    }
    strided = [name for name, (input_layout, _) in inputs.items() if input_layout in ("spaced", "transposed")]
    if layout in ("spaced", "transposed"):
        members = range(len(output.types))
        strided += [f"output.output_buffers()[{member}]" for member in members]
    lines = [
        f"GPU, P = {gpu}, {random.randint(-2, 4)}",
        f'MINS, EXTENTS, LAYOUT = {mins}, {extents}, "{layout}"',
        f"INPUTS = {inputs}",
        *_declare("Var", ["x", "y", "c"]),
        *algorithm.lines,
        *(f"{name}.dim(0).set_stride(hl.Expr())" for name in strided),
        "if SCHEDULED:",
        *(f"    {line}" for line in _declare("Var", schedule.names.vars) + _declare("RVar", schedule.names.rvars)),
        *(f"    {line}" for line in schedule.lines or ["pass"]),
    ]
    return "\n".join(lines) + "\n"
