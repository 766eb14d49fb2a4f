"""One generator of each kind, whose headers are pinned."""

from collections.abc import Iterator
from typing import Annotated

import forgeline as fl
from forgeline.lang import element as el


def one_of_each():
    @fl.generator(name="pipeline")
    class Pipeline:
        gain = fl.InputScalar(fl.Float(32))
        out = fl.OutputBuffer(fl.Float(32), 1)

        def generate(self):
            self.out[fl.Var()] = self.gain

    @fl.function(name="function")
    def function(a: int, b: float) -> tuple[float, bool]:
        return a * b, a < b

    @fl.stream(name="stream")
    def stream(n: int) -> Iterator[int]:
        yield n

    @el.kernel(name="element")
    def element(x: Annotated[el.V2, el.ReadIndexed]) -> Annotated[el.V2, el.WriteStrided]:
        return x

    @el.factor
    def near(point: Annotated[el.V2, el.TunableShared], goal: Annotated[el.V2, el.ConstantSequential]):
        return point - goal

    el.solver("solver", [near])
