"""Separable Lanczos resampling by a factor given at run time (Duchon, 1979)."""

import math
from dataclasses import dataclass

import forgeline as fl
from generators.images import (
    TYPICAL_SIZE,
    block_size,
    c,
    channels_innermost,
    estimate,
    gpu_patches,
    in_registers,
    parallel_strips,
    power_of_two,
    strip_rows,
    vectors,
    x,
    xi,
    xo,
    y,
    yi,
)

tap = fl.Var("tap")


@dataclass(frozen=True)
class Kernel:
    """The filter of each output position x, which is the same for both axes."""

    first: fl.Func  # The input position of tap 0.
    taps: fl.RDom
    raw: fl.Func
    total: fl.Func
    weight: fl.Func


@fl.alias(resize_lanczos2={"lobes": 2})
@fl.generator(name="resize")
class Resize(fl.Generator):
    lobes = fl.GeneratorParam(3)

    input = fl.InputBuffer(fl.UInt(8), 3)
    scale = fl.InputScalar(fl.Float(32))  # Output pixels for each input pixel.
    output = fl.OutputBuffer(fl.UInt(8), 3)

    def generate(self) -> None:
        self.scale.set_range(1 / 64, 64.0)
        kernel = self._kernel()
        taps = kernel.taps.x
        padded = fl.BoundaryConditions.repeat_edge(self.input)
        down, across = fl.Func("down"), fl.Func("across")
        down[x, y, c] = 0.0
        down[x, y, c] += kernel.weight[y, taps] * fl.f32(padded[x, kernel.first[y] + taps, c])
        across[x, y, c] = 0.5
        across[x, y, c] += kernel.weight[x, taps] * down[kernel.first[x] + taps, y, c]
        self.output[x, y, c] = fl.u8(fl.clamp(across[x, y, c], 0.0, 255.0))

        estimate([self.input], *TYPICAL_SIZE, 3)
        estimate([self.output], *(extent // 2 for extent in TYPICAL_SIZE), 3)
        self.scale.set_estimate(0.5)
        if self.using_autoscheduler():
            return
        columns = down.in_()
        channels_innermost(self.output)
        channels_innermost(columns)
        kernel.weight.compute_root().reorder(tap, x)
        if self.target().has_gpu_feature():
            kernel.weight.gpu_tile(x, xo, xi, 32)
            kernel.total.compute_at(kernel.weight, xi)
            # Each pass shares its weights along the axis that it does not filter.
            patches = (power_of_two("down_columns", 1, 1, 4), 1), (1, power_of_two("across_rows", 1, 1, 8))
            passes = (down, columns.compute_root()), (across, self.output)
            for (total, consumer), patch in zip(passes, patches, strict=True):
                gpu_patches(consumer, *patch, *block_size(64, 4))
                in_registers(total, consumer).unroll(c).update().reorder(c, x, y, taps).unroll(c).unroll(x).unroll(y)
        else:
            lanes = self.natural_vector_size(fl.Float(32))
            kernel.weight.vectorize(x, lanes)
            kernel.raw.compute_at(kernel.weight, x).vectorize(x)
            kernel.total.compute_at(kernel.weight, x).vectorize(x).update().vectorize(x)
            down_lanes, across_lanes = lanes * vectors(2, "down_vectors"), lanes * vectors(1, "across_vectors")
            parallel_strips(self.output, strip_rows(16), across_lanes)
            columns.compute_at(self.output, yi).vectorize(x, down_lanes)
            for total, consumer, width in ((down, columns, down_lanes), (across, self.output, across_lanes)):
                total.compute_at(consumer, x).bound_extent(x, width).vectorize(x).unroll(c)
                total.update().reorder(x, c, taps).vectorize(x).unroll(c)

    def _kernel(self) -> Kernel:
        narrowing = fl.min(self.scale, 1.0)  # Shrinking widens the filter, so that it also prevents aliasing.
        reach = self.lobes / narrowing
        centre = (fl.f32(x) + 0.5) / self.scale - 0.5
        first, raw, total, weight = fl.Func("first"), fl.Func("raw"), fl.Func("total"), fl.Func("weight")
        # Strict, so that the weights, the sums and the inferred bounds all round to the same first tap.
        first[x] = fl.i32(fl.ceil(fl.strict_float(centre - reach)))
        taps = fl.RDom([(0, fl.i32(fl.ceil(2.0 * reach)))], "taps")

        distance = fl.abs(fl.f32(first[x] + tap) - centre) * narrowing
        angle = fl.max(distance, fl.f32(1e-4)) * fl.f32(math.pi)
        raw[x, tap] = fl.select(
            distance < self.lobes, fl.sin(angle) * fl.sin(angle / self.lobes) / (angle * angle), 0.0
        )
        total[x] = 0.0
        total[x] += raw[x, taps.x]
        weight[x, tap] = raw[x, tap] / total[x]
        return Kernel(first, taps, raw, total, weight)
