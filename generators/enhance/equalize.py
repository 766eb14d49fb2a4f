"""Histogram equalisation: remap brightness through its own cumulative distribution, and keep the colours."""

import forgeline as fl
from generators.images import (
    GUARD,
    TYPICAL_SIZE,
    block_size,
    c,
    channels_innermost,
    estimate,
    gpu_patches,
    parallel_strips,
    patch_size,
    power_of_two,
    strip_rows,
    vectors,
    x,
    y,
)

level, band = fl.Var("level"), fl.Var("band")


@fl.alias(equalize_gently={"strength": 0.5})
@fl.generator(name="equalize")
class Equalize(fl.Generator):
    strength = fl.GeneratorParam(1.0)  # 0 leaves the image alone.

    input = fl.InputBuffer(fl.UInt(8), 3)
    output = fl.OutputBuffer(fl.UInt(8), 3)

    def generate(self) -> None:
        band_rows = power_of_two("band_rows", 16, 4, 64)  # Each band of rows is counted on its own, in parallel.
        columns, rows = self.input.dim(0), self.input.dim(1)
        gray = fl.Func("gray")
        red, green, blue = (fl.u16(self.input[x, y, channel]) for channel in range(3))
        gray[x, y] = fl.u8((77 * red + 150 * green + 29 * blue + 128) >> 8)

        pixel = fl.RDom([(columns.min(), columns.extent()), (0, band_rows)], "pixel")
        row = rows.min() + band * band_rows + pixel.y
        pixel.where(row <= rows.max())
        counts = fl.Func("counts")
        counts[level, band] = 0
        counts[fl.i32(gray[pixel.x, fl.min(row, rows.max())]), band] += 1

        bands = fl.RDom([(0, (rows.extent() + band_rows - 1) // band_rows)], "bands")
        histogram = fl.Func("histogram")
        histogram[level] = 0
        histogram[level] += counts[level, bands.x]

        brighter = fl.RDom([(1, 255)], "brighter")
        cumulative = fl.Func("cumulative")
        cumulative[level] = histogram[level]
        cumulative[brighter.x] = cumulative[brighter.x - 1] + cumulative[brighter.x]

        # Integer division keeps the table the same on every target.
        area = fl.i64(columns.extent()) * rows.extent()
        equalized = fl.i32((fl.i64(cumulative[level]) * 255 + area // 2) // area)
        shift = fl.Func("shift")
        shift[level] = fl.i16(((equalized - level) * round(256 * self.strength) + 128) >> 8)
        self.output[x, y, c] = fl.u8_sat(fl.i16(self.input[x, y, c]) + shift[fl.i32(gray[x, y])])

        estimate([self.input, self.output], *TYPICAL_SIZE, 3)
        if self.using_autoscheduler():
            return
        channels_innermost(self.output)
        histogram.compute_root()
        shift.compute_root().bound(level, 0, 256)
        if self.target().has_gpu_feature():
            self._count_on_gpu(counts, pixel, histogram, bands)
            block, thread = fl.Var("block"), fl.Var("thread")
            shift.gpu_tile(level, block, thread, 256)
            cumulative.compute_at(shift, block).gpu_threads(level).update().unroll(brighter.x, 15)
            gpu_patches(self.output, *patch_size(1, 4), *block_size(64, 4))
        else:
            lanes = self.natural_vector_size(fl.Int(32))
            counts.compute_root().vectorize(level, lanes).update().parallel(band)
            gray.in_(counts).compute_at(counts, pixel.y).vectorize(x, lanes * vectors(4, "gray_vectors"), GUARD)
            histogram.vectorize(level, lanes).update().reorder(level, bands.x).vectorize(level, lanes)
            cumulative.compute_root()
            parallel_strips(self.output, strip_rows(), lanes * vectors(2))

    @staticmethod
    def _count_on_gpu(counts: fl.Func, pixel: fl.RDom, histogram: fl.Func, bands: fl.RDom) -> None:
        """A block counts a band with atomics in shared memory; atomics in global memory then add up the bands."""
        outer, inner = fl.RVar("outer"), fl.RVar("inner")
        stored = counts.in_().compute_root().gpu_blocks(band).gpu_threads(level)
        counts.compute_at(stored, band).store_in(fl.MemoryType.GPUShared).gpu_threads(level)
        count = counts.update().atomic().split(pixel.x, outer, inner, 256)
        count.reorder(pixel.y, outer, inner).unroll(pixel.y, 4).gpu_threads(inner)

        block, thread = fl.Var("block"), fl.Var("thread")
        histogram.gpu_tile(level, block, thread, 256)
        total = histogram.update().atomic().split(bands.x, outer, inner, 8)
        total.reorder(inner, level, outer).gpu_blocks(outer).gpu_threads(level)
