"""One of each kind of entry point. Each needs memory of its own or threads."""

from collections.abc import Iterator
from typing import Annotated

import numpy as np

import forgeline as fl
from forgeline import In, Out, Tensor
from forgeline.lang import element as el
from forgeline.lang import tile as tl

x, y, xi, yi = fl.vars("x y xi yi")


@fl.generator(name="pipeline")
class Pipeline:
    source = fl.InputBuffer(float, 2)
    result = fl.OutputBuffer(float, 2)

    def generate(self):
        ramp, doubled, row = fl.funcs("ramp doubled row")
        ramp[x] = fl.f32(x)
        doubled[x, y] = self.source[x, y] * 2
        row[x, y] = doubled[x, y] + ramp[x]
        self.result[x, y] = row[x, y] + 1
        ramp.compute_root().memoize()
        doubled.compute_root()
        if self.target().has_gpu_feature():
            doubled.gpu_tile(x, y, xi, yi, 8, 4, fl.TailStrategy.GuardWithIf)
            self.result.gpu_tile(x, y, xi, yi, 8, 4, fl.TailStrategy.GuardWithIf)
        else:
            row.compute_at(self.result.parallel(y), y).store_in(fl.MemoryType.Heap)


@tl.kernel
def tiles(source: Annotated[Tensor, In(float, "m n")], result: Annotated[Tensor, Out(float, "m n")]) -> None:
    sums = tl.empty([source.shape[0]], dtype=fl.Float(32))
    for rows in tl.tile(source.shape[0]):
        sums[rows] = source[rows, :].sum(-1)
    for rows, columns in tl.tile(source.shape):
        result[rows, columns] = source[rows, columns] + sums[rows][:, None]


@el.kernel(block_size=32)
def elements(
    value: Annotated[el.Scalar, el.ReadSequential],
) -> tuple[Annotated[el.Scalar, el.AddSharedSum], Annotated[el.Scalar, el.WriteSum]]:
    return value, value


@fl.function
def function(values: Annotated[Tensor, In(float, "n")]) -> float:
    doubled, tripled = np.empty_like(values), np.empty_like(values)
    for i in range(values.shape[0]):
        doubled[i], tripled[i] = values[i] * 2, values[i] * 3
    return sum(doubled) + sum(tripled)


@fl.stream
def stream(values: Annotated[Tensor, In(float, "n")]) -> Iterator[float]:
    kept = np.empty_like(values)
    kept[...] = values
    yield from kept


@el.factor
def offset(
    point: Annotated[el.Scalar, el.TunableShared], seen: Annotated[el.Scalar, el.ConstantSequential]
) -> el.Scalar:
    return point - seen


solver = el.solver("solver", [offset])
