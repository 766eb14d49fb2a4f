"""A convolution layer with bias and ReLU. In NumPy's order, activations are NHWC and weights are HWIO."""

import forgeline as fl
from generators.images import GUARD, c, estimate, x, xi, xo, y, yi, yo
from generators.linear.layout import require_aligned_rows, require_dense

n, co, ci = fl.Var("n"), fl.Var("co"), fl.Var("ci")


@fl.alias(conv_layer_1x1={"window": 1})
@fl.generator(name="conv_layer")
class ConvLayer(fl.Generator):
    window = fl.GeneratorParam(3)
    channels_in = fl.GeneratorParam(128)  # A multiple of 4.
    channels_out = fl.GeneratorParam(128)  # A multiple of 64.
    tile_vectors = fl.GeneratorParam(2)  # The tile of sums that stays in registers: vectors of channels...
    tile_pixels = fl.GeneratorParam(6)  # ... by pixels of a row.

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
        if self.using_autoscheduler():
            return
        if self.target().has_gpu_feature():
            self._schedule_gpu(sums, r)
        else:
            self._schedule_cpu(sums, r)

    def _schedule_cpu(self, sums: fl.Func, r: fl.RDom) -> None:
        lanes = self.natural_vector_size(fl.Float(32))
        task = fl.Var("task")
        self.output.tile(c, x, co, xo, ci, xi, lanes * self.tile_vectors, self.tile_pixels)
        self.output.reorder(ci, xi, xo, co, y, n).vectorize(ci, lanes).unroll(ci).unroll(xi)
        self.output.fuse(y, n, task).parallel(task)
        sums.compute_at(self.output, xo).vectorize(c, lanes).unroll(c).unroll(x)
        sums.update().reorder(c, x, r.x, r.y, r.z).vectorize(c, lanes).unroll(c).unroll(x).unroll(r.x, 2)

    def _schedule_gpu(self, sums: fl.Func, r: fl.RDom) -> None:
        """A thread sums 4 channels of 8 pixels, and a warp shares its pixels."""
        channel, pixel, task = fl.Var("channel"), fl.Var("pixel"), fl.Var("task")
        self.output.tile(c, x, channel, pixel, 4, 8).vectorize(channel).unroll(pixel)
        self.output.split(c, co, ci, min(32, self.channels_out // 4), GUARD).split(y, yo, yi, 4, GUARD)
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
