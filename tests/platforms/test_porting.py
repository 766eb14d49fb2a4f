"""A Halide project, ported as docs/porting.md says, computes what it did with Halide."""

import sys

from tests.support.c_runtime import halide_include
from tests.support.platforms import program
from tests.support.project import REPOSITORY, Project, files_shown

GENERATORS = """
    import halide as hl

    x, y = hl.Var("x"), hl.Var("y")

    @hl.generator(name="box_blur")
    class BoxBlur:
        radius = hl.GeneratorParam(1)
        input = hl.InputBuffer(None, 2)
        output = hl.OutputBuffer(hl.UInt(8), 2)

        def generate(g):
            padded, across = hl.BoundaryConditions.repeat_edge(g.input), hl.Func("across")
            r = hl.RDom([(-g.radius, 2 * g.radius + 1)])
            across[x, y] = hl.sum(hl.u16(padded[x + r.x, y]))
            g.output[x, y] = hl.u8(hl.sum(across[x, y + r.x]) / (2 * g.radius + 1) ** 2)
            g.output.parallel(y).vectorize(x, 16)
            across.compute_at(g.output, y)

    @hl.generator(name="edges")
    class Edges:
        input = hl.InputBuffer(hl.UInt(8), 2)
        gain = hl.InputScalar(hl.Float(32))
        output = hl.OutputBuffer(hl.UInt(8), 2)

        def generate(g):
            padded = hl.BoundaryConditions.mirror_image(g.input)
            g.output[x, y] = hl.u8_sat(hl.absd(padded[x + 1, y], padded[x, y - 1]) * g.gain)
            if g.using_autoscheduler():
                g.output.set_estimates([(0, 1024), (0, 768)])

    if __name__ == "__main__":
        hl.main()
"""
MAIN = """
    #include <cstdio>
    #include "HalideBuffer.h"
    #include "box.h"
    #include "edges.h"

    int main() {
        halide_set_num_threads(2);
        Halide::Runtime::Buffer<uint8_t> image(WIDTH, 20), soft(WIDTH, 20), result(WIDTH, 20);
        image.for_each_element([&](int x, int y) { image(x, y) = x * x + 7 * y; });
        if (box(image, soft) != halide_error_code_success || edges(soft, 1.5f, result)) return 1;
        result.for_each_value([](int value) { std::printf("%d ", value); });
    }
"""
FROM_PYTHON = """
import numpy as np
y, x = np.indices((20, 300))
image = (x * x + 7 * y).astype(np.uint8)
soft, result = np.empty_like(image), np.empty_like(image)
box(image, soft)
edges(soft, 1.5, result)
print(*result.ravel())
"""
WITH_HALIDE = """
import filters, halide as hl
with hl.GeneratorContext(hl.Target("host")):
    box = filters.BoxBlur(generator_params={"radius": "2", "input.type": "uint8"}).compile_to_callable()
    edges = filters.Edges().compile_to_callable()
"""


def test_the_program_and_the_extension_give_halides_pixels(tmp_path):
    program("c++")
    headers = {f"third_party/{path.name}": path.read_bytes() for path in halide_include().glob("Halide[BR]*.h")}
    project = Project(tmp_path).write({"filters.py": GENERATORS, "main.cpp": MAIN, **headers})
    expected = project.run(sys.executable, "-c", WITH_HALIDE + FROM_PYTHON).out.split()
    assert len(expected) == 20 * 300 and len(set(expected)) > 20

    project.write(files_shown((REPOSITORY / "docs/porting.md").read_text(encoding="utf-8")))
    project.edit("filters.py", "import halide", "import forgeline")
    assert "has no halide_set_num_threads; forgeline_runtime.h declares" in project.refusal()
    project.edit("main.cpp", "halide_set_num_threads", "fl_set_num_threads")
    project.edit("main.cpp", '#include "box.h"', '#include "forgeline_runtime.h"\n#include "box.h"')
    project.scons()
    assert project.run("build/host/demo").out.split() == expected
    with_extension = "from photo import box, edges" + FROM_PYTHON
    assert project.run(sys.executable, "-c", with_extension, folder="build/host").out.split() == expected
