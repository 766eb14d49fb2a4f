"""Fill the transparent parts of an RGBA image from its opaque parts, at every scale.

This is the pull-push method of Gortler and others (1996): average the premultiplied image down a pyramid, then
composite each level over the enlarged level below it.
"""

import forgeline as fl
from generators.images import (
    TYPICAL_SIZE,
    block_size,
    c,
    channels_innermost,
    estimate,
    gpu_patches,
    gpu_pixels,
    parallel_strips,
    patch_size,
    power_of_two,
    strip_rows,
    vectors,
    x,
    y,
    yi,
    yo,
)
from generators.pyramids import double, halve

ALPHA = 3
LARGE_LEVELS = 4  # Coarser levels hold too few pixels to repay vectors, threads or code for their edges.


@fl.generator(name="interpolate")
class Interpolate(fl.Generator):
    levels = fl.GeneratorParam(10)

    input = fl.InputBuffer(fl.Float(32), 3)
    output = fl.OutputBuffer(fl.Float(32), 3)

    def generate(self) -> None:
        self.input.dim(0).set_min(0)
        self.input.dim(1).set_min(0)
        self.input.dim(2).set_bounds(0, 4)
        premultiplied = fl.Func("premultiplied")
        alpha = self.input[x, y, ALPHA]
        premultiplied[x, y, c] = fl.select(c == ALPHA, alpha, self.input[x, y, c] * alpha)

        pulled, vertical_passes = [premultiplied], []
        for depth in range(1, self.levels):
            mean, rows = halve(self._padded(pulled[-1], depth - 1), f"mean_{depth}", c)
            coarse = fl.Func(f"pulled_{depth}")
            # One opaque pixel of four is enough to make a coarse pixel opaque.
            coarse[x, y, c] = mean[x, y, c] * (1.0 / fl.max(mean[x, y, ALPHA], 0.25))
            pulled.append(coarse)
            vertical_passes.append(rows)

        pushed = [pulled[-1]]
        for depth in reversed(range(self.levels - 1)):
            below, _ = double(self._padded(pushed[0], depth + 1), f"below_{depth}", c)
            composite = fl.Func(f"pushed_{depth}")
            composite[x, y, c] = pulled[depth][x, y, c] + (1.0 - pulled[depth][x, y, ALPHA]) * below[x, y, c]
            pushed.insert(0, composite)
        self.output[x, y, c] = pushed[0][x, y, c] * (1.0 / fl.max(pushed[0][x, y, ALPHA], fl.f32(1e-20)))

        estimate([self.input], *TYPICAL_SIZE, 4)
        estimate([self.output], *TYPICAL_SIZE, 3)
        if self.using_autoscheduler():
            return
        channels_innermost(self.output)
        if self.target().has_gpu_feature():
            gpu_patches(self.output, *patch_size(1, 2), *block_size())
            for stage in pulled[1:] + pushed[1:-1]:
                gpu_pixels(channels_innermost(stage.compute_root(), 4)).never_partition_all()
        else:
            self._schedule_cpu(pulled[1:], vertical_passes, pushed[1:-1])

    def _padded(self, level: fl.Func, depth: int) -> fl.Func:
        extents = (self.input.width(), self.input.height())
        return fl.BoundaryConditions.repeat_edge(level, [(0, ((extent - 1) >> depth) + 1) for extent in extents])

    def _schedule_cpu(self, pulled: list[fl.Func], vertical_passes: list[fl.Func], pushed: list[fl.Func]) -> None:
        lanes = self.natural_vector_size(fl.Float(32))
        parallel_strips(self.output, strip_rows(), lanes * vectors())
        for depth, (stage, rows) in enumerate(zip(pulled, vertical_passes, strict=True), 1):
            stage.compute_root().bound(c, 0, 4).never_partition_all()
            if depth <= LARGE_LEVELS:
                channels_innermost(stage, 4).vectorize(x, lanes).parallel(y, power_of_two("pyramid_rows", 8, 4, 32))
                channels_innermost(rows.compute_at(stage, y), 4).vectorize(x, lanes)
        for depth, stage in enumerate(pushed, 1):
            stage.compute_root().bound(c, 0, 4)
            if depth <= LARGE_LEVELS:
                channels_innermost(stage, 4).vectorize(x, lanes).never_partition([y])
            else:
                stage.never_partition_all()
            if depth == 1:
                stage.store_at(self.output, yo).compute_at(self.output, yi).fold_storage(y, 4)
            elif depth <= LARGE_LEVELS:
                stage.parallel(y, 8)
