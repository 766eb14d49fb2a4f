"""Spaces whose every time is known: tables that `record` measured, and formulas for spaces too large to measure."""

import itertools
import json
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from forgeline.contract.knobs import Knob

Point = tuple[Any, ...]


@dataclass(frozen=True)
class Landscape:
    name: str
    knobs: Sequence[Knob]
    time_of: Callable[[Point], float | None]  # None for one that does not fit.
    best: float


def _knob(name: str, default: object, choices: Sequence[object], is_ordered: bool = True) -> Knob:
    return Knob(name, None, default, default, list(choices), is_ordered)


def _points(knobs: Sequence[Knob]) -> Iterator[Point]:
    return itertools.product(*(knob.choices for knob in knobs))


def recorded(path: Path) -> Landscape:
    document = json.loads(path.read_text())
    knobs = [Knob(*knob) for knob in document["knobs"]]
    table = dict(zip(map(repr, _points(knobs)), document["microseconds"], strict=True))
    name = f"{path.stem}, measured"
    return Landscape(name, knobs, lambda point: table[repr(point)], min(filter(None, table.values())))


def gpu_product(size: int = 3000) -> Landscape:
    """A sketch of a tiled matrix product: waves of blocks, traffic, latency, and limits on memory and registers."""
    sides = [16, 32, 64, 128, 256]
    knobs = [
        *(_knob(name, 32, sides) for name in ("rows", "columns", "depth")),
        _knob("warps", 4, [1, 2, 4, 8, 16]),
        _knob("stages", 2, range(1, 7)),
        _knob("grouping", 1, [1, 2, 4, 8, 16, 32]),
        _knob("order", 0, [0, 1], is_ordered=False),
    ]

    def time_of(point: Point) -> float | None:
        rows, columns, depth, warps, stages, grouping, order = point
        shared, registers = 2 * stages * depth * (rows + columns), 40 + rows * columns // (32 * warps)
        resident = min(228_000 // shared, 2048 // (warps * min(registers, 255)), 16)
        if not resident:
            return None
        waves = math.ceil(math.ceil(size / rows) * math.ceil(size / columns) / (132 * resident))
        arithmetic = (
            rows
            * columns
            * depth
            / 2048
            * (1 + 12 * math.sqrt(warps / (rows * columns)))
            / min(warps * resident / 8, 1)
        )
        traffic = depth * (rows + columns) / 20 * (1 + 0.06 * abs(math.log2(grouping / 8)) + 0.04 * order)
        step = max(resident * max(arithmetic, traffic), (900 + arithmetic) / stages) + 40
        return float(waves * (math.ceil(size / depth) + stages + 4) * step * (1 + max(registers - 255, 0) / 60))

    return Landscape("GPU product, a formula", knobs, time_of, min(filter(None, map(time_of, _points(knobs)))))


def schedule(seed: int = 1) -> Landscape:
    """Eight stages whose times add up. Each has three knobs that interact, and the default is near each one's best."""
    random = np.random.default_rng(seed)
    knobs, tables = [], []
    for stage in range(8):
        knobs += [_knob(f"place{stage}", 0, range(3), is_ordered=False)]
        knobs += [_knob(f"{axis}{stage}", 32, [4, 8, 16, 32, 64, 128, 256]) for axis in ("width", "height")]
        wide, tall = np.meshgrid(*[np.arange(7.0) - 3] * 2, indexing="ij")
        bowls = [
            base + 0.06 * (wide - x) ** 2 + 0.04 * (tall - y) ** 2 + 0.03 * (wide + tall - x - y) ** 2
            for base, (x, y) in zip([1, *random.uniform(0.6, 1.8, 2)], random.normal(0, 1.2, (3, 2)), strict=True)
        ]
        tables.append(np.array(bowls) * 0.6**stage)

    def time_of(point: Point) -> float:
        at = [list(knob.choices).index(value) for knob, value in zip(knobs, point, strict=True)]
        return float(sum(table[tuple(at[3 * stage : 3 * stage + 3])] for stage, table in enumerate(tables)))

    return Landscape("8-stage schedule, a formula", knobs, time_of, float(sum(table.min() for table in tables)))


def every() -> list[Landscape]:
    return [*map(recorded, sorted(Path(__file__).with_name("landscapes").glob("*.json"))), gpu_product(), schedule()]
