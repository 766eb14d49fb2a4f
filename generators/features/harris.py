"""The corner response of Harris and Stephens (1988): positive at corners, negative along edges."""

import forgeline as fl
from generators.images import (
    TYPICAL_SIZE,
    block_size,
    estimate,
    gpu_patches,
    in_registers,
    in_shared_memory,
    luma,
    parallel_strips,
    patch_size,
    strip_rows,
    vectors,
    x,
    y,
    yi,
    yo,
)


@fl.generator(name="harris")
class Harris(fl.Generator):
    sensitivity = fl.GeneratorParam(0.04)  # How heavily edges are penalised.

    input = fl.InputBuffer(fl.Float(32), 3)
    output = fl.OutputBuffer(fl.Float(32), 2)

    def generate(self) -> None:
        gray, gradient, tensor_rows = fl.Func("gray"), fl.Func("gradient"), fl.Func("tensor_rows")
        gray[x, y] = luma(fl.BoundaryConditions.repeat_edge(self.input))

        left, right = (gray[x + step, y - 1] + 2.0 * gray[x + step, y] + gray[x + step, y + 1] for step in (-1, 1))
        above, below = (gray[x - 1, y + step] + 2.0 * gray[x, y + step] + gray[x + 1, y + step] for step in (-1, 1))
        gradient[x, y] = ((right - left) * 0.125, (below - above) * 0.125)

        # The three distinct entries of the structure tensor, summed over 3 by 3 pixels.
        window = [gradient[x + step, y] for step in (-1, 0, 1)]
        tensor_rows[x, y] = tuple(
            window[0][i] * window[0][j] + window[1][i] * window[1][j] + window[2][i] * window[2][j]
            for i, j in ((0, 0), (0, 1), (1, 1))
        )
        xx, xy, yy = (tensor_rows[x, y - 1][i] + tensor_rows[x, y][i] + tensor_rows[x, y + 1][i] for i in range(3))
        self.output[x, y] = xx * yy - xy * xy - fl.f32(self.sensitivity) * (xx + yy) * (xx + yy)

        estimate([self.input], *TYPICAL_SIZE, 3)
        estimate([self.output], *TYPICAL_SIZE)
        if self.using_autoscheduler():
            return
        if self.target().has_gpu_feature():
            (columns, rows), (width, height) = patch_size(2, 4), block_size(32, 4)
            gpu_patches(self.output, columns, rows, width, height)
            in_shared_memory(gray, self.output, (columns * width + 4, rows * height + 4), (width, height))
            in_registers(gradient, self.output)
            in_registers(tensor_rows, self.output)
        else:
            lanes = self.natural_vector_size(fl.Float(32))
            parallel_strips(self.output, strip_rows(), lanes * vectors())
            for stage in (gray, gradient, tensor_rows):
                stage.store_at(self.output, yo).compute_at(self.output, yi).vectorize(
                    x, lanes * vectors(1, "stage_vectors")
                )
