"""A chain of 3 by 3 stencils of any length, for measuring how compile time grows."""

from functools import reduce
from operator import add

import forgeline as fl


@fl.generator(name="stencil_chain")
class StencilChain(fl.Generator):
    stages = fl.GeneratorParam(20)
    group = fl.GeneratorParam(4)  # Stages that slide down a strip together before one is stored whole.

    input = fl.InputBuffer(fl.UInt(16), 2)
    output = fl.OutputBuffer(fl.UInt(16), 2)

    def generate(self) -> None:
        x, y, strip, row = fl.Var("x"), fl.Var("y"), fl.Var("strip"), fl.Var("row")
        chain = [fl.Func(f"stage_{index}") for index in range(self.stages - 1)] + [self.output]
        previous = fl.BoundaryConditions.repeat_edge(self.input)
        for index, stage in enumerate(chain):
            taps = (previous[x + tap % 3 - 1, y + tap // 3 - 1] * (1 + (tap + index) % 7) for tap in range(9))
            stage[x, y] = reduce(add, taps) >> 5
            previous = stage

        lanes = self.natural_vector_size(fl.UInt(16))
        for start in range(0, len(chain), self.group):
            *sliding, last = chain[start : start + self.group]
            last.compute_root().split(y, strip, row, 32).parallel(strip).vectorize(x, lanes)
            for stage in sliding:
                stage.store_at(last, strip).compute_at(last, row).vectorize(x, lanes)
