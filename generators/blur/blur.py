"""A separable binomial blur of integer pixels: [1 2 1] / 4 along each axis at radius 1."""

import math
from collections.abc import Callable

import forgeline as fl
from generators.images import (
    TYPICAL_SIZE,
    block_size,
    c,
    estimate,
    gpu_patches,
    in_registers,
    parallel_strips,
    patch_size,
    strip_rows,
    vectors,
    x,
    y,
    yi,
    yo,
)


@fl.alias(blur_5x5={"radius": 2}, blur_rgb8={"bits": 8, "planar": True, "radius": 3})
@fl.generator(name="blur")
class Blur(fl.Generator):
    radius = fl.GeneratorParam(1)
    bits = fl.GeneratorParam(16)
    planar = fl.GeneratorParam(False)  # Whether the image has a third dimension of channels.

    input: fl.InputBuffer
    output: fl.OutputBuffer

    def configure(self) -> None:
        if self.bits not in (8, 16) or not 1 <= self.radius <= self.bits // 2:
            raise ValueError("blur takes 8 or 16 bits, and a radius from 1 to half of that")
        dimensions = 3 if self.planar else 2
        self.add_input("input", fl.InputBuffer(fl.UInt(self.bits), dimensions))
        self.add_output("output", fl.OutputBuffer(fl.UInt(self.bits), dimensions))

    def generate(self) -> None:
        channel = [c] if self.planar else []
        padded = fl.BoundaryConditions.repeat_edge(self.input)
        across = fl.Func("across")
        across[x, y, *channel] = self._weighted_mean(lambda offset: padded[x + offset, y, *channel])
        self.output[x, y, *channel] = self._weighted_mean(lambda offset: across[x, y + offset, *channel])

        estimate([self.input, self.output], *TYPICAL_SIZE, *(3 for _ in channel))
        rows = strip_rows()  # The param file sets it for some targets, whichever schedule they use.
        if self.using_autoscheduler():
            return
        if self.target().has_gpu_feature():
            gpu_patches(self.output, *patch_size(2, 4), *block_size(32, 4))
            in_registers(across, self.output)
            if self.planar:
                self.output.gpu_blocks(c)
        else:
            lanes = self.natural_vector_size(fl.UInt(self.bits)) * vectors()
            parallel_strips(self.output, rows, lanes)
            across.store_at(self.output, yo).compute_at(self.output, yi).vectorize(x, lanes)

    def _weighted_mean(self, sample: Callable[[int], fl.FuncRef]) -> fl.Expr:
        order = 2 * self.radius
        wide = fl.UInt(2 * self.bits)
        total = fl.cast(wide, sample(-self.radius))
        for tap in range(1, order + 1):
            total += fl.cast(wide, sample(tap - self.radius)) * math.comb(order, tap)
        return fl.cast(fl.UInt(self.bits), (total + (1 << (order - 1))) >> order)
