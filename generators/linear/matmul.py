"""The product of two row-major matrices, blocked for registers and caches as in Goto and van de Geijn (2008)."""

import forgeline as fl
from generators.images import GUARD, TYPICAL_SIZE, estimate, gpu_pixels, integer, power_of_two, x, xi, xo, y, yi, yo
from generators.linear.layout import require_aligned_rows


@fl.alias(matmul_aligned={"aligned": True})
@fl.generator(name="matmul")
class Matmul(fl.Generator):
    aligned = fl.GeneratorParam(False)  # Whether all rows are 16-byte aligned and a multiple of 4 long.

    a = fl.InputBuffer(fl.Float(32), 2)
    b = fl.InputBuffer(fl.Float(32), 2)
    output = fl.OutputBuffer(fl.Float(32), 2)

    def generate(self) -> None:
        depth = self.a.width() // 4 * 4 if self.aligned else self.a.width()
        k = fl.RDom([(0, depth)], "k").x
        sums = fl.Func("sums")
        sums[x, y] = 0.0
        sums[x, y] += self.a[k, y] * self.b[x, k]
        self.output[x, y] = sums[x, y]

        self.b.dim(1).set_bounds(0, self.a.width())
        for matrix in (self.a, self.b, self.output.output_buffer()):
            matrix.dim(0).set_min(0)
            if self.aligned:
                matrix.dim(0).set_extent(matrix.dim(0).extent() // 4 * 4)
                require_aligned_rows(matrix)
        columns, rows = TYPICAL_SIZE
        estimate([self.a], 512, rows)
        estimate([self.b], columns, 512)
        estimate([self.output], columns, rows)
        tile_vectors = integer(
            "tile_vectors", 2, 1, 4
        )  # The param file sets it for some targets, whatever the schedule.
        if self.using_autoscheduler():
            return
        if self.target().has_gpu_feature():
            self._schedule_gpu(sums, k)
        else:
            self._schedule_cpu(sums, k, tile_vectors)

    def _schedule_cpu(self, sums: fl.Func, k: fl.RVar, tile_vectors: int) -> None:
        """A task packs a narrow panel of b, and runs down a block of rows with it. A tile stays in registers."""
        lanes = self.natural_vector_size(fl.Float(32))
        block, task = fl.Var("block"), fl.Var("task")
        self.output.tile(x, y, xo, yo, xi, yi, lanes * tile_vectors, integer("tile_rows", 6, 2, 8))
        self.output.vectorize(xi, lanes).unroll(xi).unroll(yi)
        self.output.split(
            yo, block, yo, fl.register_tunable("block_tiles", fl.EnumFragment((12, 24, 48, 96), 48)), GUARD
        ).reorder(xi, yi, yo, xo, block).fuse(xo, block, task).parallel(task)
        self.b.in_().compute_at(self.output, task).vectorize(fl._0, lanes).unroll(fl._0)
        sums.compute_at(self.output, yo).vectorize(x, lanes).unroll(x).unroll(y)
        sums.update().reorder(x, y, k).vectorize(x, lanes).unroll(x).unroll(y)
        if (unrolled := power_of_two("unrolled", 1, 1, 4)) > 1:
            sums.update().unroll(k, unrolled)

    def _schedule_gpu(self, sums: fl.Func, k: fl.RVar) -> None:
        """A thread sums 4 columns of several rows, four steps of k at a time."""
        column, row = fl.Var("column"), fl.Var("row")
        self.output.tile(x, y, column, row, 4, integer("thread_rows", 8, 4, 16)).vectorize(column).unroll(row)
        gpu_pixels(self.output, power_of_two("block_width", 16, 8, 64), power_of_two("block_height", 8, 2, 16))
        outer, inner = fl.RVar("outer"), fl.RVar("inner")
        sums.compute_at(self.output, xi).vectorize(x).unroll(y)
        sums.update().split(k, outer, inner, 4).reorder(x, y, inner, outer).vectorize(x).unroll(y).unroll(inner)
        if self.aligned:
            self.a.in_().compute_at(sums, outer).vectorize(fl._0).unroll(fl._1)
