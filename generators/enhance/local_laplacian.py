"""Edge-aware detail and tone manipulation.

Local Laplacian filters are due to Paris, Hasinoff and Kautz (2011). This is the fast form of Aubry and others (2014):
remap the whole image around each of a few brightnesses, and let each coefficient of the result's Laplacian pyramid
interpolate between the pyramids of the two remapped images nearest its own brightness.
"""

from dataclasses import dataclass

import forgeline as fl
from generators.images import (
    GUARD,
    TYPICAL_SIZE,
    block_size,
    c,
    channels_innermost,
    estimate,
    gpu_patches,
    gpu_pixels,
    luma,
    parallel_strips,
    patch_size,
    power_of_two,
    strip_rows,
    vectors,
    x,
    xi,
    xo,
    y,
    yi,
    yo,
)
from generators.pyramids import double, halve

k = fl.Var("k")
STEPS = 256  # Entries of the detail table between two neighbouring reference brightnesses.


@dataclass(frozen=True)
class Level:
    guide: fl.Func  # The Gaussian pyramid of the brightness.
    remapped: fl.Func  # The Gaussian pyramid of each remapped image k.
    remapped_rows: fl.Func  # The vertical pass that `remapped` is made from; undefined at the finest level.


@fl.alias(local_laplacian_shallow={"levels": 4})
@fl.generator(name="local_laplacian")
class LocalLaplacian(fl.Generator):
    levels = fl.GeneratorParam(8)

    input = fl.InputBuffer(fl.UInt(16), 3)
    samples = fl.InputScalar(fl.Int(32))  # How many reference brightnesses; at least 2.
    detail = fl.InputScalar(fl.Float(32))  # Above 0 enhances small differences; below 0 smooths them.
    contrast = fl.InputScalar(fl.Float(32))  # Scales large differences; 1 keeps them.
    output = fl.OutputBuffer(fl.UInt(16), 3)

    def generate(self) -> None:
        self.samples.set_range(2, 64)
        gray, table = fl.Func("gray"), fl.Func("table")
        gray[x, y] = luma(fl.BoundaryConditions.repeat_edge(self.input)) * fl.f32(1 / 65535)
        distance = fl.f32(x) / STEPS
        table[x] = self.detail * distance * fl.exp(-0.5 * distance * distance) / fl.f32(self.samples - 1)

        pyramid = [Level(gray, self._remap(gray, table), fl.Func())]
        for depth in range(1, self.levels):
            guide, _ = halve(pyramid[-1].guide, f"guide_{depth}")
            pyramid.append(Level(guide, *halve(pyramid[-1].remapped, f"remapped_{depth}", k)))
        results = self._collapse(pyramid)

        floor = fl.f32(0.01)  # Keeps the gain finite in black pixels.
        gain = (results[0][x, y] + floor) / (gray[x, y] + floor)
        self.output[x, y, c] = fl.u16(fl.clamp(fl.f32(self.input[x, y, c]) * gain + 0.5, 0.0, 65535.0))

        estimate([self.input, self.output], *TYPICAL_SIZE, 3)
        self.samples.set_estimate(8)
        self.detail.set_estimate(1.0)
        self.contrast.set_estimate(1.0)
        if self.using_autoscheduler():
            return
        channels_innermost(self.output)
        table.compute_root()
        if self.target().has_gpu_feature():
            table.gpu_tile(x, xo, xi, 128)
            self._schedule_gpu(pyramid, results)
        else:
            table.vectorize(x, self.natural_vector_size(fl.Float(32)))
            self._schedule_cpu(pyramid, results)

    def _remap(self, gray: fl.Func, table: fl.Func) -> fl.Func:
        last = self.samples - 1
        reference = fl.f32(k) * (1.0 / fl.f32(last))
        step = fl.clamp(fl.i32(gray[x, y] * fl.f32(last * STEPS) + 0.5), 0, last * STEPS)
        remapped = fl.Func("remapped_0")
        remapped[x, y, k] = reference + self.contrast * (gray[x, y] - reference) + table[step - k * STEPS]
        return remapped

    def _collapse(self, pyramid: list[Level]) -> list[fl.Func]:
        """The Gaussian pyramid of the result, finest first."""
        results: list[fl.Func] = []
        for depth in reversed(range(self.levels)):
            level = pyramid[depth]
            band, result = fl.Func(f"band_{depth}"), fl.Func(f"result_{depth}")
            if results:
                blurred, _ = double(pyramid[depth + 1].remapped, f"blurred_{depth}", k)
                band[x, y, k] = level.remapped[x, y, k] - blurred[x, y, k]
                base = fl.f32(double(results[0], f"base_{depth}")[0][x, y])
            else:
                band[x, y, k] = level.remapped[x, y, k]
                base = fl.f32(0)
            position = level.guide[x, y] * fl.f32(self.samples - 1)
            below = fl.clamp(fl.i32(position), 0, self.samples - 2)
            result[x, y] = base + fl.lerp(band[x, y, below], band[x, y, below + 1], position - fl.f32(below))
            results.insert(0, result)
        return results

    def _schedule_cpu(self, pyramid: list[Level], results: list[fl.Func]) -> None:
        lanes = self.natural_vector_size(fl.Float(32))
        parallel_strips(self.output, strip_rows(64), lanes * vectors())
        results[0].compute_at(self.output, yi).vectorize(x, lanes * vectors(1, "result_vectors"))
        pyramid[0].guide.compute_root().parallel(y, 32).vectorize(x, lanes)
        for depth, level in enumerate(pyramid[1:], 1):
            level.guide.compute_root().vectorize(x, lanes)
            level.remapped.compute_root().reorder(x, k, y).vectorize(x, lanes)
            level.remapped_rows.compute_at(level.remapped, k).vectorize(x, lanes)
            results[depth].vectorize(x, lanes)
            if depth <= 4:
                level.guide.parallel(y, 16, GUARD)
                level.remapped.split(y, yo, yi, power_of_two("pyramid_rows", 8, 4, 32), GUARD).parallel(yo)
            if depth <= 3:
                results[depth].store_at(self.output, yo).compute_at(self.output, yi).fold_storage(y, 4)
            else:
                results[depth].compute_root()
        if len(pyramid) > 1:
            # Neighbouring coarse rows share two fine ones, and each costs a table look-up.
            coarse = pyramid[1].remapped.reorder(x, yi, k, yo)
            remapped = pyramid[0].remapped.clone_in(pyramid[1].remapped_rows)
            remapped.store_at(coarse, k).compute_at(coarse, yi).vectorize(x, lanes)
            pyramid[1].remapped_rows.compute_at(coarse, yi)

    def _schedule_gpu(self, pyramid: list[Level], results: list[fl.Func]) -> None:
        patch, block = patch_size(1, 1), block_size()
        gpu_patches(self.output, *patch, *block)
        gpu_patches(pyramid[0].guide.compute_root(), *patch, *block)
        for depth, level in enumerate(pyramid[1:], 1):
            gpu_pixels(level.guide.compute_root())
            gpu_pixels(results[depth].compute_root())
            level.remapped.compute_root()
            if depth == 1:
                gpu_patches(level.remapped, 1, power_of_two("pyramid_rows", 4, 2, 8)).gpu_blocks(k)
            else:
                gpu_pixels(level.remapped).gpu_blocks(k)
