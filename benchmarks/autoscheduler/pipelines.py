"""Pipelines with estimates and no schedule, of kinds that generators/ lacks. They run under both compilers."""

import math
from functools import reduce
from operator import add

import forgeline as fl
from generators.images import TYPICAL_SIZE, c, estimate, x, y

z, n = fl.Var("z"), fl.Var("n")
F32 = fl.Float(32)


@fl.generator(name="stencils")
class Stencils(fl.Generator):
    """A chain of 5 by 5 stencils."""

    stages = fl.GeneratorParam(12)
    input = fl.InputBuffer(fl.UInt(16), 2)
    output = fl.OutputBuffer(fl.UInt(16), 2)

    def generate(self) -> None:
        previous = fl.BoundaryConditions.repeat_edge(self.input)
        for stage in [*(fl.Func(f"stage_{index}") for index in range(self.stages - 1)), self.output]:
            taps = [(i, j) for j in range(-2, 3) for i in range(-2, 3)]
            stage[x, y] = reduce(add, (previous[x + i, y + j] * ((i + 3) * (j + 3)) for i, j in taps))
            previous = stage
        estimate([self.input, self.output], *TYPICAL_SIZE)


@fl.generator(name="disc_maximum")
class DiscMaximum(fl.Generator):
    """The greatest value in a disc, from the maxima of columns whose heights are powers of two."""

    input = fl.InputBuffer(F32, 2)
    output = fl.OutputBuffer(F32, 2)

    def generate(self) -> None:
        radius, levels = 12, 5
        padded = fl.BoundaryConditions.repeat_edge(self.input)
        r = fl.RDom([(-radius, self.input.height() + radius), (1, levels - 1)], "r")
        columns = fl.Func("columns")
        columns[x, y, z] = padded[x, y]
        half = fl.clamp(1 << (r.y - 1), 0, radius)
        columns[x, r.x, r.y] = fl.max(columns[x, r.x, r.y - 1], columns[x, r.x + half, r.y - 1])
        reach, upright = fl.Func("reach"), fl.Func("upright")
        reach[x] = fl.clamp(fl.i32(fl.sqrt(fl.f32(radius * radius - x * x) + 0.5)), 0, radius)
        level = fl.clamp(31 - fl.count_leading_zeros(2 * z + 1), 0, levels - 1)
        last = fl.clamp(z + 1 - (1 << level), -radius, radius)
        upright[x, y, z] = fl.max(columns[x, y - z, level], columns[x, y + last, level])
        across = fl.RDom([(-radius, 2 * radius + 1)], "across").x
        self.output[x, y] = fl.maximum(upright[x + across, y, reach[across]])
        estimate([self.input, self.output], *TYPICAL_SIZE)


@fl.generator(name="stereo")
class Stereo(fl.Generator):
    """The disparity whose window of absolute differences is least."""

    left = fl.InputBuffer(fl.UInt(8), 2)
    right = fl.InputBuffer(fl.UInt(8), 2)
    output = fl.OutputBuffer(fl.UInt(8), 2)

    def generate(self) -> None:
        left, right = (fl.BoundaryConditions.repeat_edge(image) for image in (self.left, self.right))
        cost, down, window = fl.Func("cost"), fl.Func("down"), fl.Func("window")
        cost[x, y, z] = fl.u16(fl.absd(left[x, y], right[x + z, y]))
        r = fl.RDom([(-2, 5)], "r").x
        down[x, y, z] = fl.sum(cost[x, y + r, z])
        window[x, y, z] = fl.sum(down[x + r, y, z])
        self.output[x, y] = fl.u8(fl.argmin(window[x, y, fl.RDom([(0, 16)], "shift").x])[0])
        estimate([self.left, self.right, self.output], *TYPICAL_SIZE)


@fl.generator(name="histogram")
class Histogram(fl.Generator):
    """Equalisation as it is usually written: one histogram of the whole image."""

    input = fl.InputBuffer(fl.UInt(8), 2)
    output = fl.OutputBuffer(fl.UInt(8), 2)

    def generate(self) -> None:
        pixel = fl.RDom([(0, self.input.width()), (0, self.input.height())], "pixel")
        counts, cumulative = fl.Func("counts"), fl.Func("cumulative")
        counts[x] = 0
        counts[fl.i32(self.input[pixel.x, pixel.y])] += 1
        level = fl.RDom([(1, 255)], "level").x
        cumulative[x] = counts[0]
        cumulative[level] = cumulative[level - 1] + counts[level]
        area = self.input.width() * self.input.height()
        self.output[x, y] = fl.u8(cumulative[fl.i32(self.input[x, y])] / (area / 255 + 1))
        estimate([self.input, self.output], *TYPICAL_SIZE)


@fl.generator(name="stretch")
class Stretch(fl.Generator):
    """Scale an image by its least and greatest values."""

    input = fl.InputBuffer(F32, 2)
    output = fl.OutputBuffer(F32, 2)

    def generate(self) -> None:
        pixel = fl.RDom([(0, self.input.width()), (0, self.input.height())], "pixel")
        low, high = fl.minimum(self.input[pixel.x, pixel.y]), fl.maximum(self.input[pixel.x, pixel.y])
        self.output[x, y] = (self.input[x, y] - low) / (high - low)
        estimate([self.input, self.output], *TYPICAL_SIZE)


@fl.generator(name="box_sums")
class BoxSums(fl.Generator):
    """Sums of 17 by 17 boxes from a summed-area table."""

    input = fl.InputBuffer(fl.UInt(8), 2)
    output = fl.OutputBuffer(fl.UInt(8), 2)

    def generate(self) -> None:
        width, height = self.input.width(), self.input.height()
        table = fl.Func("table")
        table[x, y] = fl.u32(self.input[x, y])
        column, row = fl.RDom([(1, width - 1)], "column").x, fl.RDom([(1, height - 1)], "row").x
        table[column, y] += table[column - 1, y]
        table[x, row] += table[x, row - 1]
        sums = fl.BoundaryConditions.repeat_edge(table, [(0, width), (0, height)])
        total = sums[x + 8, y + 8] - sums[x - 9, y + 8] - sums[x + 8, y - 9] + sums[x - 9, y - 9]
        self.output[x, y] = fl.u8(total / 289)
        estimate([self.input, self.output], *TYPICAL_SIZE)


@fl.generator(name="softmax")
class Softmax(fl.Generator):
    input = fl.InputBuffer(F32, 2)
    output = fl.OutputBuffer(F32, 2)

    def generate(self) -> None:
        r = fl.RDom([(0, self.input.width())], "r").x
        peak, raised, total = fl.Func("peak"), fl.Func("raised"), fl.Func("total")
        peak[y] = fl.maximum(self.input[r, y])
        raised[x, y] = fl.fast_exp(self.input[x, y] - peak[y])
        total[y] = fl.sum(raised[r, y])
        self.output[x, y] = raised[x, y] / total[y]
        estimate([self.input, self.output], *TYPICAL_SIZE)


@fl.generator(name="depthwise")
class Depthwise(fl.Generator):
    """A 3 by 3 filter of each channel, and then a mix of the channels, which are innermost."""

    input = fl.InputBuffer(F32, 4)
    taps = fl.InputBuffer(F32, 3)
    mix = fl.InputBuffer(F32, 2)
    output = fl.OutputBuffer(F32, 4)

    def generate(self) -> None:
        sides = [(0, self.input.dim(axis).extent()) for axis in range(3)]
        padded = fl.BoundaryConditions.constant_exterior(self.input, 0.0, sides)
        filtered, mixed = fl.Func("filtered"), fl.Func("mixed")
        r = fl.RDom([(0, 3), (0, 3)], "r")
        filtered[c, x, y, n] = 0.0
        filtered[c, x, y, n] += self.taps[c, r.x, r.y] * padded[c, x + r.x - 1, y + r.y - 1, n]
        k = fl.RDom([(0, self.input.dim(0).extent())], "k").x
        mixed[c, x, y, n] = 0.0
        mixed[c, x, y, n] += self.mix[c, k] * filtered[k, x, y, n]
        self.output[c, x, y, n] = fl.max(mixed[c, x, y, n], 0.0)
        estimate([self.input], 32, 112, 112, 4)
        estimate([self.taps], 32, 3, 3)
        estimate([self.mix], 16, 32)
        estimate([self.output], 16, 112, 112, 4)


@fl.generator(name="residual")
class Residual(fl.Generator):
    """Two padded 3 by 3 convolutions and a skip connection, with planar channels."""

    input = fl.InputBuffer(F32, 3)
    weights = fl.InputBuffer(F32, 5)
    output = fl.OutputBuffer(F32, 3)

    def generate(self) -> None:
        r = fl.RDom([(0, 3), (0, 3), (0, 64)], "r")
        sides = [(0, self.input.width()), (0, self.input.height())]
        layer = fl.Func("source")
        layer[x, y, c] = self.input[x, y, c]
        for index in range(2):
            padded = fl.BoundaryConditions.constant_exterior(layer, 0.0, sides)
            sums, layer = fl.Func(f"sums_{index}"), fl.Func(f"layer_{index}")
            sums[x, y, c] = 0.0
            sums[x, y, c] += self.weights[r.x, r.y, r.z, c, index] * padded[x + r.x - 1, y + r.y - 1, r.z]
            layer[x, y, c] = fl.max(sums[x, y, c] + (self.input[x, y, c] if index else 0.0), 0.0)
        self.output[x, y, c] = layer[x, y, c]
        estimate([self.input, self.output], 56, 56, 64)
        estimate([self.weights], 3, 3, 64, 64, 2)


@fl.generator(name="fft")
class Fft(fl.Generator):
    """The power spectrum of each column of 256 samples, by Stockham's radix-2 steps."""

    input = fl.InputBuffer(F32, 2)
    output = fl.OutputBuffer(F32, 2)

    def generate(self) -> None:
        size = 256
        turn, step = fl.Func("turn"), fl.Func("step_0")
        angle = fl.f32(x) * fl.f32(-2 * math.pi / size)
        turn[x] = (fl.cos(angle), fl.sin(angle))
        step[x, y] = (self.input[x, y], fl.f32(0))
        for span in (1 << power for power in range(8)):
            source = y // (2 * span) * span + y % span
            even, odd, w = step[x, source], step[x, source + size // 2], turn[y % (2 * span) * (size // (2 * span))]
            step = fl.Func(f"step_{span}")
            step[x, y] = (even[0] + w[0] * odd[0] - w[1] * odd[1], even[1] + w[0] * odd[1] + w[1] * odd[0])
        self.output[x, y] = (step[x, y][0] * step[x, y][0] + step[x, y][1] * step[x, y][1]) / size
        self.output.output_buffer().dim(1).set_bounds(0, size)
        estimate([self.input, self.output], 4096, size)


@fl.generator(name="rotate")
class Rotate(fl.Generator):
    """A quarter turn of interleaved pixels' brightness, after a 3 by 3 median."""

    input = fl.InputBuffer(fl.UInt(8), 3)
    output = fl.OutputBuffer(fl.UInt(8), 2)

    def generate(self) -> None:
        def middle(a: fl.Expr, b: fl.Expr, d: fl.Expr) -> fl.Expr:
            return fl.max(fl.min(fl.max(a, b), d), fl.min(a, b))

        self.input.dim(0).set_bounds(0, 3).dim(1).set_stride(3)
        padded = fl.BoundaryConditions.repeat_edge(self.input)
        gray, ranked, median = fl.Func("gray"), fl.Func("ranked"), fl.Func("median")
        gray[x, y] = fl.u8((fl.u16(padded[0, x, y]) + 2 * fl.u16(padded[1, x, y]) + padded[2, x, y]) >> 2)
        a, b, d = (fl.u8(gray[x, y + step]) for step in (-1, 0, 1))
        ranked[x, y] = (fl.min(fl.min(a, b), d), middle(a, b, d), fl.max(fl.max(a, b), d))
        low, mid, high = ([fl.u8(ranked[x + step, y][rank]) for step in (-1, 0, 1)] for rank in range(3))
        median[x, y] = middle(reduce(fl.max, low), middle(*mid), reduce(fl.min, high))
        self.output[x, y] = median[y, self.input.dim(2).extent() - 1 - x]
        estimate([self.input], 3, *TYPICAL_SIZE)
        estimate([self.output], *TYPICAL_SIZE[::-1])


@fl.generator(name="guided_fit")
class GuidedFit(fl.Generator):
    """Fit a line from a guide to a target in each cell of a bilateral grid, and apply it to a larger guide."""

    guide = fl.InputBuffer(F32, 2)
    wanted = fl.InputBuffer(F32, 2)
    output = fl.OutputBuffer(F32, 2)

    def generate(self) -> None:
        cell, bins = 32, 8
        guide, wanted = (fl.BoundaryConditions.repeat_edge(image) for image in (self.guide, self.wanted))
        r = fl.RDom([(0, 8), (0, 8)], "r")
        u, v = fl.clamp(guide[4 * (8 * x + r.x), 4 * (8 * y + r.y)], 0.0, 1.0), wanted[8 * x + r.x, 8 * y + r.y]
        moments = fl.Func("moments")
        moments[x, y, z, c] = 0.0
        moments[x, y, fl.clamp(fl.i32(u * bins + 0.5), 0, bins), c] += fl.mux(c, [1.0, u, v, u * u, u * v])
        for axis in range(3):
            moved = ([index + step * (axis == own) for own, index in enumerate((x, y, z))] for step in range(-3, 4))
            taps = [moments[*point, c] * fl.f32(1 / (1 + abs(step - 3)) ** 3) for step, point in enumerate(moved)]
            moments = fl.Func(f"blurred_{axis}")
            moments[x, y, z, c] = reduce(add, taps)
        count, su, sv, suu, suv = (moments[x, y, z, index] + 0.5 for index in range(5))
        slope = (count * suv - su * sv) / (count * (suu + 0.5) - su * su)
        line, row, column = fl.Func("line"), fl.Func("row"), fl.Func("column")
        line[x, y, z, c] = fl.mux(c, [slope, (sv - slope * su) / count])
        row[x, y, z, c] = fl.lerp(line[x, y // cell, z, c], line[x, y // cell + 1, z, c], fl.f32(y % cell) / cell)
        column[x, y, z, c] = fl.lerp(row[x // cell, y, z, c], row[x // cell + 1, y, z, c], fl.f32(x % cell) / cell)
        depth = fl.clamp(self.guide[x, y], 0.0, 1.0) * bins
        below = fl.clamp(fl.i32(depth), 0, bins - 1)
        a, b = (fl.lerp(column[x, y, below, k], column[x, y, below + 1, k], depth - fl.f32(below)) for k in range(2))
        self.output[x, y] = a * self.guide[x, y] + b
        estimate([self.guide, self.output], *TYPICAL_SIZE)
        estimate([self.wanted], *(side // 4 for side in TYPICAL_SIZE))


@fl.generator(name="gram")
class Gram(fl.Generator):
    """The product of one matrix with another's transpose, summed straight into the output."""

    a = fl.InputBuffer(F32, 2)
    b = fl.InputBuffer(F32, 2)
    output = fl.OutputBuffer(F32, 2)

    def generate(self) -> None:
        k = fl.RDom([(0, self.a.width())], "k").x
        self.output[x, y] = 0.0
        self.output[x, y] += self.a[k, y] * self.b[k, x]
        estimate([self.a, self.b], 512, 1024)
        estimate([self.output], 1024, 1024)
