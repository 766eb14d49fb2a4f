"""Unsharp masking: add to each channel the detail that a Gaussian blur removes from the brightness."""

import math

import forgeline as fl
from generators.images import (
    TYPICAL_SIZE,
    block_size,
    c,
    channels_innermost,
    estimate,
    gpu_patches,
    in_registers,
    in_shared_memory,
    luma,
    parallel_strips,
    patch_size,
    strip_rows,
    vectors,
    x,
    y,
    yi,
    yo,
)


def gaussian_weights(sigma: float) -> list[float]:
    """The weights at distances 0, 1, ... 2 sigma, scaled so that the whole kernel sums to 1."""
    weights = [math.exp(-0.5 * (distance / sigma) ** 2) for distance in range(math.ceil(2 * sigma) + 1)]
    total = 2 * sum(weights) - weights[0]
    return [weight / total for weight in weights]


@fl.alias(unsharp_wide={"sigma": 3.0})
@fl.generator(name="unsharp")
class Unsharp(fl.Generator):
    sigma = fl.GeneratorParam(1.5)

    input = fl.InputBuffer(fl.UInt(8), 3)
    amount = fl.InputScalar(fl.Float(32))
    output = fl.OutputBuffer(fl.UInt(8), 3)

    def generate(self) -> None:
        centre, *sides = (fl.f32(weight) for weight in gaussian_weights(self.sigma))
        gray, across, detail = fl.Func("gray"), fl.Func("across"), fl.Func("detail")
        gray[x, y] = luma(fl.BoundaryConditions.repeat_edge(self.input))

        total = centre * gray[x, y]
        for distance, weight in enumerate(sides, 1):
            total += weight * (gray[x - distance, y] + gray[x + distance, y])
        across[x, y] = total

        total = centre * across[x, y]
        for distance, weight in enumerate(sides, 1):
            total += weight * (across[x, y - distance] + across[x, y + distance])
        detail[x, y] = self.amount * (gray[x, y] - total) + 0.5

        self.output[x, y, c] = fl.u8(fl.clamp(fl.f32(self.input[x, y, c]) + detail[x, y], 0.0, 255.0))

        estimate([self.input, self.output], *TYPICAL_SIZE, 3)
        self.amount.set_estimate(1.0)
        strip = strip_rows(64)  # The param file sets it for some targets, whichever schedule they use.
        if self.using_autoscheduler():
            return
        channels_innermost(self.output)
        if self.target().has_gpu_feature():
            (columns, rows), (width, height) = patch_size(1, 4), block_size(32, 8)
            gpu_patches(self.output, columns, rows, width, height)
            halo = 2 * len(sides)
            in_shared_memory(gray, self.output, (columns * width + halo, rows * height + halo), (width, height))
            in_registers(across, self.output)
            in_registers(detail, self.output)
        else:
            lanes = self.natural_vector_size(fl.Float(32))
            parallel_strips(self.output, strip, lanes * vectors(2))
            detail.compute_at(self.output, x).vectorize(x)
            for stage in (gray, across):
                stage.store_at(self.output, yo).compute_at(self.output, yi).vectorize(
                    x, lanes * vectors(2, "stage_vectors")
                )
