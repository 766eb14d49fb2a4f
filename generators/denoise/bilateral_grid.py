"""An edge-preserving blur on the bilateral grid of Chen, Paris and Durand (2007).

Pixels are summed into a coarse grid over position and brightness, the grid is blurred, and each pixel reads it back.
"""

from collections.abc import Callable

import forgeline as fl
from generators.images import (
    GUARD,
    TYPICAL_SIZE,
    block_size,
    c,
    estimate,
    gpu_patches,
    gpu_pixels,
    parallel_strips,
    patch_size,
    power_of_two,
    strip_rows,
    vectors,
    x,
    xo,
    y,
    yi,
    yo,
)

z = fl.Var("z")


def binomial(sample: Callable[[int], fl.FuncRef]) -> fl.Expr:
    """Left unscaled: the sums and the weights grow alike."""
    return fl.f32(sample(-2) + sample(2) + 4.0 * (sample(-1) + sample(1)) + 6.0 * sample(0))


@fl.alias(bilateral_grid_coarse={"cell": 16})
@fl.generator(name="bilateral_grid")
class BilateralGrid(fl.Generator):
    cell = fl.GeneratorParam(8)  # The side of a grid cell, in pixels.

    input = fl.InputBuffer(fl.Float(32), 2)  # From 0 to 1.
    bins = fl.InputScalar(fl.Int(32))  # Steps of brightness; differences of more than about one step count as edges.
    output = fl.OutputBuffer(fl.Float(32), 2)

    def generate(self) -> None:
        self.bins.set_range(1, 32)
        cell = self.cell
        padded = fl.BoundaryConditions.repeat_edge(self.input)

        # Channel 0 sums brightness, and channel 1 counts pixels.
        within = fl.RDom([(0, cell), (0, cell)], "within")
        value = fl.clamp(padded[x * cell + within.x - cell // 2, y * cell + within.y - cell // 2], 0.0, 1.0)
        grid = fl.Func("grid")
        grid[x, y, z, c] = 0.0
        grid[x, y, fl.clamp(fl.i32(value * self.bins + 0.5), 0, self.bins), c] += fl.mux(c, [value, 1.0])

        blur_z, blur_y, blur_x = fl.Func("blur_z"), fl.Func("blur_y"), fl.Func("blur_x")
        blur_z[x, y, z, c] = binomial(lambda offset: grid[x, y, z + offset, c])
        blur_y[x, y, z, c] = binomial(lambda offset: blur_z[x, y + offset, z, c])
        blur_x[x, y, z, c] = binomial(lambda offset: blur_y[x + offset, y, z, c])

        # Interpolating in y first does that part once for each cell of a row instead of once for each pixel.
        row = fl.Func("row")
        row[x, y, z, c] = fl.lerp(blur_x[x, y // cell, z, c], blur_x[x, y // cell + 1, z, c], fl.f32(y % cell) / cell)
        depth = fl.clamp(self.input[x, y], 0.0, 1.0) * self.bins
        below = fl.clamp(fl.i32(depth), 0, self.bins - 1)
        near, far = (
            fl.lerp(row[x // cell, y, plane, c], row[x // cell + 1, y, plane, c], fl.f32(x % cell) / cell)
            for plane in (below, below + 1)
        )
        sliced = fl.Func("sliced")
        sliced[x, y, c] = fl.lerp(near, far, depth - fl.f32(below))
        self.output[x, y] = sliced[x, y, 0] / sliced[x, y, 1]

        estimate([self.input, self.output], *TYPICAL_SIZE)
        self.bins.set_estimate(10)
        if self.using_autoscheduler():
            return
        for stage in (blur_z, blur_x):
            stage.compute_root().bound(c, 0, 2)
        if self.target().has_gpu_feature():
            gpu_patches(self.output, *patch_size(1, 1), *block_size())
            cells = power_of_two("grid_width", 16, 4, 32), power_of_two("grid_height", 4, 1, 8)
            gpu_pixels(blur_z.reorder(c, z, x, y).unroll(c), *cells)
            grid.compute_at(blur_z, xo).reorder(c, z, x, y).unroll(c).gpu_threads(x, y)
            grid.update().reorder(c, within.x, within.y, x, y).unroll(c).unroll(within.x).gpu_threads(x, y)
            gpu_pixels(blur_x.reorder(c, x, y, z).unroll(c)).gpu_blocks(z)
        else:
            lanes = self.natural_vector_size(fl.Float(32))
            parallel_strips(self.output, strip_rows(), lanes * vectors())
            row.compute_at(self.output, yi).hoist_storage(self.output, yo).vectorize(x, lanes)
            for stage in (blur_z, blur_x):
                stage.reorder(x, z, c, y).vectorize(x, lanes).parallel(y, power_of_two("grid_rows", 4, 1, 8), GUARD)
            grid.compute_at(blur_z, y).vectorize(x, lanes)
            grid.update().reorder(c, within.x, x, within.y, y).unroll(c)
            blur_y.compute_at(blur_x, z).hoist_storage(blur_x, y).vectorize(x, lanes)
