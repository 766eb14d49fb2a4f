"""Non-local means (Buades, Coll and Morel, 2005): average the nearby pixels whose surroundings look alike.

For each offset, the distances between all pairs of patches are one box filter of an image of squared differences.
"""

from functools import reduce
from operator import add

import forgeline as fl
from generators.images import (
    GUARD,
    TYPICAL_SIZE,
    c,
    channels_innermost,
    estimate,
    gpu_patches,
    in_shared_memory,
    power_of_two,
    vectors,
    x,
    xi,
    xo,
    y,
    yi,
    yo,
)

dx, dy = fl.Var("dx"), fl.Var("dy")
WEIGHT = 3  # The channel of the sums that adds up the weights.


@fl.alias(nl_means_quick={"patch_radius": 1, "search_radius": 2})
@fl.generator(name="nl_means")
class NlMeans(fl.Generator):
    patch_radius = fl.GeneratorParam(3)
    search_radius = fl.GeneratorParam(3)

    input = fl.InputBuffer(fl.Float(32), 3)
    sigma = fl.InputScalar(fl.Float(32))  # The difference between pixels that is taken to be noise.
    output = fl.OutputBuffer(fl.Float(32), 3)

    def generate(self) -> None:
        padded = fl.Func("padded")
        padded[x, y, c] = fl.BoundaryConditions.repeat_edge(self.input)[x, y, c]
        red, green, blue = (padded[x, y, channel] - padded[x + dx, y + dy, channel] for channel in range(3))
        difference, down, weight = fl.Func("difference"), fl.Func("down"), fl.Func("weight")
        difference[x, y, dx, dy] = red * red + green * green + blue * blue

        patch = range(-self.patch_radius, self.patch_radius + 1)
        down[x, y, dx, dy] = reduce(add, (difference[x, y + offset, dx, dy] for offset in patch))
        distance = reduce(add, (down[x + offset, y, dx, dy] for offset in patch))
        falloff = -1.0 / (self.sigma * self.sigma * (3 * len(patch) ** 2))
        weight[x, y, dx, dy] = fl.fast_exp(fl.max(distance * falloff, -60.0))

        side = 2 * self.search_radius + 1
        search = fl.RDom([(-self.search_radius, side), (-self.search_radius, side)], "search")
        neighbour = fl.select(c == WEIGHT, 1.0, padded[x + search.x, y + search.y, fl.min(c, 2)])
        sums = fl.Func("sums")
        sums[x, y, c] = 0.0
        sums[x, y, c] += weight[x, y, search.x, search.y] * neighbour
        self.output[x, y, c] = sums[x, y, c] / sums[x, y, WEIGHT]

        estimate([self.input, self.output], *TYPICAL_SIZE, 3)
        self.sigma.set_estimate(0.125)
        if self.using_autoscheduler():
            return
        channels_innermost(self.output)
        channels_innermost(sums.compute_at(self.output, xo), 4)
        channels_innermost(padded.compute_at(self.output, xo))
        accumulate = sums.update().reorder(c, x, y, search.x, search.y).unroll(c)
        if self.target().has_gpu_feature():
            # Each thread has a column of pixels, whose patches overlap.
            rows, height = power_of_two("thread_rows", 4, 2, 8), power_of_two("block_height", 4, 2, 16)
            gpu_patches(self.output, 1, rows, 32, height)
            halo = 2 * (self.patch_radius + self.search_radius)
            in_shared_memory(padded, self.output, (32 + halo, rows * height + halo), (32, height))
            sums.bound_extent(x, 32).bound_extent(y, rows * height).split(y, y, yi, rows).unroll(yi).gpu_threads(x, y)
            accumulate.split(y, y, yi, rows).unroll(yi).gpu_threads(x, y)
            down.compute_at(sums, search.x).tile(x, y, xo, yo, xi, yi, 32, rows, GUARD)
            down.reorder(yi, xo, xi, yo).unroll(yi).gpu_threads(xi, yo)
            difference.compute_at(down, xo).unroll(y)
        else:
            lanes = self.natural_vector_size(fl.Float(32))
            width, height = power_of_two("tile_width", 64, 64, 512), power_of_two("tile_rows", 32, 8, 64)
            self.output.tile(x, y, xo, yo, xi, yi, width, height, GUARD).parallel(yo).vectorize(xi, lanes)
            sums.bound_extent(x, width).vectorize(x, lanes)
            accumulate.vectorize(x, lanes * vectors())
            padded.vectorize(x, lanes)
            difference.compute_at(sums, search.x).vectorize(x, lanes)
            by_rows = fl.register_tunable("down_by_rows", fl.BooleanFragment())
            down.compute_at(sums, y if by_rows else search.x).vectorize(x, lanes)
