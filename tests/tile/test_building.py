"""A tile kernel through the build rules, the param files and the interfaces that every generator has."""

import sys

import pytest

from tests.support.project import Project

KERNEL = """
    from typing import Annotated

    import forgeline as fl
    from forgeline import In, Out, Tensor
    from forgeline.lang import tile as tl


    def typed(name, type_):
        return fl.alias(**{name: {"x.type": type_}})


    @typed("row_means_f32", "float32")
    @tl.kernel
    def row_means(x: Annotated[Tensor, In(None, "m n")], out: Annotated[Tensor, Out(float, "m")], scale: float = 2.0):
        offset = tl.register_tunable("offset", tl.IntegerFragment(0, 9))
        for rows in tl.tile(x.shape[0]):
            out[rows] = x[rows, :].mean(1) * scale + offset * rows.block_size
"""
MAIN = r"""
    #include <stdio.h>
    #include "forgeline_runtime.h"
    #include "row_means_f32.h"

    int main(void) {
        float x[2][3] = {{1, 2, 3}, {4, 5, 6}}, out[2];
        fl_buffer_t *in = fl_buffer_wrap(x, FL_FLOAT32, 2, (int32_t[]){3, 2});
        int status = row_means_f32(in, fl_buffer_wrap(out, FL_FLOAT32, 1, (int32_t[]){2}), 1.0f);
        printf("%d %g %g\n", status, out[0], out[1]);
        return 0;
    }
"""
RULES = """
    kernels = env.GeneratorLibraries(srcs=["means.py"])
    env.CcBinary(name="main", srcs=["main.c"], deps=[kernels])
    env.PyExtension(name="kernels", deps=[":row_means_f32"])
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("tiles")).rules(RULES)
    project.write({"means.py": KERNEL, "main.c": MAIN, "row_means_f32.toml": "offset = 5\nblock_sizes = [2]\n"}).scons()
    return project


def test_c_and_python_call_an_alias_with_the_config_of_its_param_file(project):
    assert project.run(project / "build/host/main").out == "0 12 15\n"
    code = (
        "import sys, kernels, numpy as np; out = np.zeros(2, 'f4'); kernels.row_means_f32(np.ones((2, 5), 'f4'), out)"
    )
    shown = project.run(sys.executable, "-c", f"{code}; print(out, 'forgeline' in sys.modules)", folder="build/host")
    assert shown.out == "[12. 12.] False\n"
    assert not list((project / "build/host").glob("row_means.*"))


def test_mistakes_are_refused_at_their_own_lines(project):
    project.edit("row_means_f32.toml", "[2]", "[3]")
    assert "row_means_f32.toml:2: row_means_f32: param 'block_sizes[0]' must be a power of two" in project.refusal()
    project.edit("row_means_f32.toml", "[3]", "[2]")
    project.edit("means.py", "rows.block_size", "rows")
    assert "means.py:17: a Tile can only be an index" in project.refusal()
    project.edit("means.py", "offset * rows\n", "offset * rows.block_size\n")
