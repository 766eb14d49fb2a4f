"""A convolution layer with bias and ReLU. In NumPy's order, activations are NHWC and weights are HWIO."""

import forgeline as fl
from generators.images import GUARD, c, estimate, integer, power_of_two, vectors, x, xi, xo, y, yi, yo
from generators.linear.layout import require_aligned_rows, require_dense

n, co, ci = fl.Var("n"), fl.Var("co"), fl.Var("ci")


@fl.alias(conv_layer_1x1={"window": 1})
@fl.generator(name="conv_layer")
class ConvLayer(fl.Generator):
    window = fl.GeneratorParam(3)
    channels_in = fl.GeneratorParam(128)  # A multiple of 4.
    channels_out = fl.GeneratorParam(128)  # A multiple of 64.

    input = fl.InputBuffer(fl.Float(32), 4)  # Larger than the output by window - 1 in x and y.
    weights = fl.InputBuffer(fl.Float(32), 4)
    bias = fl.InputBuffer(fl.Float(32), 1)
    output = fl.OutputBuffer(fl.Float(32), 4)

    def generate(self) -> None:
        r = fl.RDom([(0, self.channels_in), (0, self.window), (0, self.window)], "r")
        sums = fl.Func("sums")
        sums[c, x, y, n] = self.bias[c]
        sums[c, x, y, n] += self.weights[c, r.x, r.y, r.z] * self.input[r.x, x + r.y, y + r.z, n]
        self.output[c, x, y, n] = fl.max(sums[c, x, y, n], 0.0)

        require_dense(self.input, self.channels_in)
        require_dense(self.weights, self.channels_out, self.channels_in, self.window, self.window)
        require_dense(self.bias, self.channels_out)
        require_dense(self.output.output_buffer(), self.channels_out)
        estimate([self.input], self.channels_in, 95 + self.window, 63 + self.window, 4)
        estimate([self.weights], self.channels_out, self.channels_in, self.window, self.window)
        estimate([self.bias], self.channels_out)
        estimate([self.output], self.channels_out, 96, 64, 4)
        tile_vectors = vectors(
            2, "tile_vectors"
        )  # The param file sets it for some targets, whichever schedule they use.
        if self.using_autoscheduler():
            return
        if self.target().has_gpu_feature():
            self._schedule_gpu(sums, r)
        else:
            self._schedule_cpu(sums, r, tile_vectors)

    def _schedule_cpu(self, sums: fl.Func, r: fl.RDom, tile_vectors: int) -> None:
        """The tile of sums that stays in registers is some vectors of channels by some pixels of a row."""
        lanes = self.natural_vector_size(fl.Float(32))
        task = fl.Var("task")
        self.output.tile(c, x, co, xo, ci, xi, lanes * tile_vectors, integer("tile_pixels", 6, 2, 8))
        self.output.reorder(ci, xi, xo, co, y, n).vectorize(ci, lanes).unroll(ci).unroll(xi)
        self.output.fuse(y, n, task).parallel(task)
        sums.compute_at(self.output, xo).vectorize(c, lanes).unroll(c).unroll(x)
        sums.update().reorder(c, x, r.x, r.y, r.z).vectorize(c, lanes).unroll(c).unroll(x).unroll(
            r.x, power_of_two("unrolled", 2, 1, 4)
        )

    def _schedule_gpu(self, sums: fl.Func, r: fl.RDom) -> None:
        """A thread sums 4 channels of several pixels, and a warp shares its pixels."""
        channel, pixel, task = fl.Var("channel"), fl.Var("pixel"), fl.Var("task")
        self.output.tile(c, x, channel, pixel, 4, integer("thread_pixels", 8, 4, 16)).vectorize(channel).unroll(pixel)
        width, height = power_of_two("block_width", 32, 8, 32), power_of_two("block_height", 4, 1, 16)
        self.output.split(c, co, ci, min(width, self.channels_out // 4), GUARD).split(y, yo, yi, height, GUARD)
        self.output.reorder(channel, pixel, ci, yi, co, x, yo, n).fuse(yo, n, task)
        self.output.gpu_threads(ci, yi).gpu_blocks(co, x, task)
        outer, inner = fl.RVar("outer"), fl.RVar("inner")
        sums.compute_at(self.output, ci).vectorize(c).unroll(x)
        sums.update().split(r.x, outer, inner, 4).reorder(c, x, inner, outer, r.y, r.z).vectorize(c).unroll(x).unroll(
            inner
        )
        self.input.in_().compute_at(sums, outer).vectorize(fl._0).unroll(fl._1)
        require_aligned_rows(self.input, 2)
        require_aligned_rows(self.weights, 4)
        require_aligned_rows(self.output.output_buffer(), 2)
