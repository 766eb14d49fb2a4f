"""Develop a 10-bit RGGB Bayer mosaic: hot-pixel removal, demosaicking, a colour matrix and a tone curve.

The demosaicking is the gradient-corrected linear interpolation of Malvar, He and Cutler (2004). Stages before the
output work on 2 by 2 quads of the mosaic, with a plane for each of the quad's four sites.
"""

import forgeline as fl
from generators.images import (
    GUARD,
    TYPICAL_SIZE,
    block_size,
    c,
    channels_innermost,
    estimate,
    gpu_pixels,
    in_shared_memory,
    strip_rows,
    vectors,
    x,
    xi,
    xo,
    y,
    yi,
    yo,
)

WHITE = 1023
SITES = ((0, 0), (1, 0), (0, 1), (1, 1))  # Red, green, green, blue.
site = fl.Var("site")


def demosaic(planes: fl.Func, column: int, row: int) -> list[fl.Expr]:
    """Red, green and blue at one site of the quad (x, y). Every sum fits in 16 bits."""

    def at(right: int, down: int) -> fl.FuncRef:
        quad_x, site_x = divmod(column + right, 2)
        quad_y, site_y = divmod(row + down, 2)
        return planes[x + quad_x, y + quad_y, SITES.index((site_x, site_y))]

    here = fl.i16(at(0, 0))
    near_x, far_x = at(-1, 0) + at(1, 0), at(-2, 0) + at(2, 0)
    near_y, far_y = at(0, -1) + at(0, 1), at(0, -2) + at(0, 2)
    corners = at(-1, -1) + at(1, -1) + at(-1, 1) + at(1, 1)
    if column == row:
        green = (4 * here + 2 * (near_x + near_y) - far_x - far_y + 4) >> 3
        opposite = (12 * here + 4 * corners - 3 * (far_x + far_y) + 8) >> 4
        return [here, green, opposite] if row == 0 else [opposite, green, here]
    beside = (10 * here + 8 * near_x - 2 * (corners + far_x) + far_y + 8) >> 4
    above = (10 * here + 8 * near_y - 2 * (corners + far_y) + far_x + 8) >> 4
    return [beside, here, above] if row == 0 else [above, here, beside]


@fl.generator(name="camera")
class Camera(fl.Generator):
    raw = fl.InputBuffer(fl.UInt(16), 2)
    matrix = fl.InputBuffer(fl.Float(32), 2)  # 3 by 3, from sensor colour (dimension 0) to output colour.
    black = fl.InputScalar(fl.Int(32))
    gamma = fl.InputScalar(fl.Float(32))
    output = fl.OutputBuffer(fl.UInt(8), 3)

    def generate(self) -> None:
        for dimension in range(2):
            self.raw.dim(dimension).set_min(0)
            self.matrix.dim(dimension).set_bounds(0, 3)
        quads, mosaic, clean = fl.Func("quads"), fl.Func("mosaic"), fl.Func("clean")
        quads[x, y, site] = fl.i16(fl.min(self.raw[2 * x + site % 2, 2 * y + site // 2], WHITE))
        whole_quads = [(0, self.raw.width() // 2), (0, self.raw.height() // 2)]
        mosaic[x, y, site] = fl.BoundaryConditions.repeat_edge(quads, whole_quads)[x, y, site]
        beside = fl.max(mosaic[x - 1, y, site], mosaic[x + 1, y, site])
        above = fl.max(mosaic[x, y - 1, site], mosaic[x, y + 1, site])
        clean[x, y, site] = fl.min(mosaic[x, y, site], fl.max(beside, above))

        fixed, curve = fl.Func("fixed"), fl.Func("curve")
        fixed[x, y] = fl.i16(fl.round(self.matrix[x, y] * 256.0))
        exposure = fl.f32(fl.max(x - self.black, 0)) / fl.f32(WHITE - self.black)
        curve[x] = fl.u8(fl.min(fl.pow(exposure, 1.0 / self.gamma) * 255.0 + 0.5, 255.0))

        corrected = fl.Func("corrected")
        colours = [demosaic(clean, column, row) for column, row in SITES]
        red, green, blue = (fl.i32(fl.mux(site, [colour[channel] for colour in colours])) for channel in range(3))
        mixed = red * fixed[0, c] + green * fixed[1, c] + blue * fixed[2, c]
        corrected[x, y, site, c] = fl.u16(fl.clamp(mixed >> 8, 0, WHITE))
        even, odd = (fl.i32(corrected[x // 2, y // 2, 2 * (y % 2) + column, c]) for column in range(2))
        self.output[x, y, c] = curve[fl.min(fl.select(x % 2 == 0, even, odd), WHITE)]
        for dimension in range(2):
            self.output.output_buffer().dim(dimension).set_min(0)

        estimate([self.raw], *TYPICAL_SIZE)
        estimate([self.matrix], 3, 3)
        estimate([self.output], *TYPICAL_SIZE, 3)
        self.black.set_estimate(16)
        self.gamma.set_estimate(2.25)
        if self.using_autoscheduler():
            return
        channels_innermost(self.output)
        fixed.compute_root()
        curve.compute_root()
        corrected.bound(c, 0, 3).bound(site, 0, 4).reorder(c, site, x, y).unroll(c).unroll(site)
        for stage in (mosaic, clean):
            stage.bound(site, 0, 4).reorder(site, x, y).unroll(site)
        if self.target().has_gpu_feature():
            fixed.gpu_single_thread()
            curve.gpu_tile(x, xo, xi, 128)
            column, row = fl.Var("column"), fl.Var("row")
            width, height = block_size()
            gpu_pixels(self.output.tile(x, y, column, row, 2, 2, GUARD).unroll(column).unroll(row), width, height)
            corrected.compute_at(self.output, xi).bound_extent(x, 1).bound_extent(y, 1)
            in_shared_memory(mosaic, self.output, (width + 4, height + 4), (width, height))
            in_shared_memory(clean, self.output, (width + 2, height + 2), (width, height))
        else:
            lanes = self.natural_vector_size(fl.Int(16))
            row = fl.Var("row")
            self.output.split(y, y, row, 2, GUARD).split(y, yo, yi, strip_rows(), GUARD).parallel(yo)  # Rows of quads.
            self.output.vectorize(x, vectors(2) * lanes, GUARD)
            corrected.compute_at(self.output, yi).vectorize(x, lanes)
            for stage in (mosaic, clean):
                stage.store_at(self.output, yo).compute_at(self.output, yi).vectorize(
                    x, lanes * vectors(1, "stage_vectors")
                )
