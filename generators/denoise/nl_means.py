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
    tile_rows = fl.GeneratorParam(32)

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
            # Each thread has a column of four pixels, whose patches overlap.
            gpu_patches(self.output, 1, 4, 32, 4)
            halo = 2 * (self.patch_radius + self.search_radius)
            in_shared_memory(padded, self.output, (32 + halo, 16 + halo), (32, 4))
            sums.bound_extent(x, 32).bound_extent(y, 16).split(y, y, yi, 4).unroll(yi).gpu_threads(x, y)
            accumulate.split(y, y, yi, 4).unroll(yi).gpu_threads(x, y)
            down.compute_at(sums, search.x).tile(x, y, xo, yo, xi, yi, 32, 4, GUARD)
            down.reorder(yi, xo, xi, yo).unroll(yi).gpu_threads(xi, yo)
            difference.compute_at(down, xo).unroll(y)
        else:
            lanes = self.natural_vector_size(fl.Float(32))
            width = 64
            self.output.tile(x, y, xo, yo, xi, yi, width, self.tile_rows, GUARD).parallel(yo).vectorize(xi, lanes)
            sums.bound_extent(x, width).vectorize(x, lanes)
            accumulate.vectorize(x, lanes)
            padded.vectorize(x, lanes)
            difference.compute_at(sums, search.x).vectorize(x, lanes)
            down.compute_at(sums, search.x).vectorize(x, lanes)
