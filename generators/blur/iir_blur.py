"""A blur whose cost does not depend on its width: a one-pole recursive filter run both ways along each axis."""

import forgeline as fl
from generators.images import GUARD, TYPICAL_SIZE, c, estimate, power_of_two, x, xi, xo, y, yi, yo


@fl.generator(name="iir_blur")
class IirBlur(fl.Generator):
    input = fl.InputBuffer(fl.Float(32), 3)
    alpha = fl.InputScalar(fl.Float(32))  # The weight of each new sample; smaller is blurrier.
    output = fl.OutputBuffer(fl.Float(32), 3)

    def generate(self) -> None:
        for dimension in range(2):
            self.input.dim(dimension).set_min(0)
        width, height = self.input.width(), self.input.height()
        source, turned = fl.Func("source"), fl.Func("turned")
        source[x, y, c] = self.input[x, y, c]
        self._smooth_columns_and_transpose(source, turned, width, height)
        self._smooth_columns_and_transpose(turned, self.output, height, width)
        self.output.bound(x, 0, width).bound(y, 0, height)

        estimate([self.input, self.output], *TYPICAL_SIZE, 3)
        self.alpha.set_estimate(0.125)
        if not self.using_autoscheduler() and not self.target().has_gpu_feature():
            turned.compute_at(self.output, c)

    def _smooth_columns_and_transpose(self, source: fl.Func, result: fl.Func, width: fl.Expr, height: fl.Expr) -> None:
        column = fl.min(fl.likely(x), width - 1)
        row = fl.RDom([(1, height - 1)], "row").x
        smooth = fl.Func(f"{result.name()}_columns")
        smooth[x, y, c] = fl.undef(fl.Float(32))
        smooth[x, 0, c] = source[column, 0, c]
        smooth[x, row, c] = fl.lerp(smooth[x, row - 1, c], source[column, row, c], self.alpha)
        above = height - 1 - row
        smooth[x, above, c] = fl.lerp(smooth[x, above + 1, c], smooth[x, above, c], self.alpha)
        result[x, y, c] = smooth[y, x, c]

        if self.using_autoscheduler():
            return
        if self.target().has_gpu_feature():
            self._schedule_gpu(smooth, result, row)
        else:
            self._schedule_cpu(smooth, result, row)

    def _schedule_cpu(self, smooth: fl.Func, result: fl.Func, row: fl.RVar) -> None:
        lanes = self.natural_vector_size(fl.Float(32))
        strip = lanes * power_of_two("strip_vectors", 4, 1, 16)  # Recurrences in flight hide each other's latency.
        result.tile(x, y, xo, yo, xi, yi, lanes, strip, GUARD).vectorize(xi).parallel(yo)
        smooth.compute_at(result, yo).bound_extent(x, strip)
        smooth.update(0).vectorize(x, lanes)
        for scan in (smooth.update(1), smooth.update(2)):
            scan.reorder(x, row).vectorize(x, lanes).unroll(x)

    @staticmethod
    def _schedule_gpu(smooth: fl.Func, result: fl.Func, row: fl.RVar) -> None:
        smooth.compute_root()
        for index in range(3):
            smooth.update(index).gpu_tile(x, xo, xi, power_of_two("block_width", 32, 8, 128)).gpu_blocks(c)
        for scan in (smooth.update(1), smooth.update(2)):
            scan.unroll(row, power_of_two("unrolled_rows", 8, 2, 64))
        # The transpose goes through shared memory, so that both its reads and its writes are coalesced.
        result.compute_root().tile(x, y, xo, yo, xi, yi, 32, 32, GUARD).gpu_blocks(xo, yo, c)
        result.split(yi, yi, y, 4).unroll(y).gpu_threads(xi, yi)
        tile = smooth.in_().compute_at(result, xo).bound_extent(x, 32).bound_extent(y, 32).align_storage(x, 33)
        tile.split(y, y, yi, 4).unroll(yi).gpu_threads(x, y)
