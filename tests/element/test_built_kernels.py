"""Element kernels through the build rules: params, aliases, headers, an extension, and the example program."""

import importlib.util
import shutil

import numpy as np
import pytest

from forgeline.contract.errors import ForgelineError
from forgeline.contract.jobs import DispatchJob
from forgeline.contract.target import Target
from forgeline.driver.compile import compile_definition
from forgeline.driver.compile_jobs import compile_dispatch
from forgeline.lang import element as el
from tests.element.formulas import Case, Use, every_accessor
from tests.support.project import REPOSITORY, Project

GATHER = """
    from typing import Annotated

    import forgeline as fl
    from forgeline.lang import element as el


    @fl.alias(gather_doubles={"dtype": "float64"})
    @el.kernel(name="gather")
    def function(x: Annotated[el.V3, el.ReadShared], *, scale=1) -> Annotated[el.V3, el.WriteSequential]:
        return x * scale
"""
RULES = """
    env.Packages("splat")
    env.GeneratorLibrary(name="gather_doubles", srcs=["gather.py"])
    env.PyExtension(name="gathering", deps=[":gather_doubles"])
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("elements")).rules(RULES)
    shutil.copytree(REPOSITORY / "generators/splat", project / "splat")
    project.write({"gather.py": GATHER, "gather_doubles.toml": "block_size = 64\nscale = 3\n"}).scons()
    return project


def test_an_extension_has_the_kernel_its_block_size_and_the_layout(project):
    assert "#define gather_doubles_block_size 64\n" in (project / "build/host/gather_doubles.h").read_text()
    assert "def shared_indices(" in (project / "build/host/gathering.pyi").read_text()
    spec = importlib.util.spec_from_file_location("gathering", project / "build/host/gathering.abi3.so")
    module = importlib.util.module_from_spec(spec)
    x, indices, out = np.arange(30.0).reshape(10, 3), np.arange(200) % 7, np.zeros((3, 200))
    shared = module.shared_indices(indices, module.gather_doubles_block_size)
    module.gather_doubles(module.pack(x), shared, out, 200)
    np.testing.assert_array_equal(module.unpack(out, 3), 3 * x[indices])
    np.testing.assert_array_equal(shared, el.shared_indices(indices, 64))
    np.testing.assert_array_equal(module.pack(x.astype(np.float32)), el.pack(x.astype(np.float32)))
    with pytest.raises(module.Error, match="block size of 1024"):
        module.gather_doubles(module.pack(x), module.shared_indices(indices), out, 200)
    with pytest.raises(module.Error, match="must be integers"):
        module.shared_indices([-1])


def test_the_example_draws_a_cloud_from_a_file(project):
    project.write({"cloud.xyz": "\ufeff# corners\r\n-1 -1 0 255 0 0\n\n1 1 0 0 0 255\n", "bad.xyz": "0 0 0\n1 2\n"})
    program = project / "build/host/splat/draw_particles"
    assert project.run(program, "galaxy.ppm").out == "200000 particles, of total weight 200000\n"
    project.run(program, "cloud.ppm", "cloud.xyz")
    picture = np.frombuffer((project / "cloud.ppm").read_bytes()[-3 * 512 * 512 :], np.uint8).reshape(512, 512, 3)
    for channel, side in ((0, -1), (2, 1)):
        first = int((side / 2.1 + 0.5) * 512)
        assert np.argwhere(picture[..., channel]).tolist() == [[first + y, first + x] for y in (0, 1) for x in (0, 1)]
    assert "bad.xyz:2: expected 3 or 6" in project.run(program, "bad.ppm", "bad.xyz", status=1).err


def definition_of(case, target, **params):
    return case.kernel()._fl_entry.define(target, case.params | params)


def test_variants_must_agree_on_a_block_size_that_callers_depend_on():
    def dispatch(accessor):
        case = Case([Use("ReadSequential", 1)], [Use(accessor, 1, {}, [[(1, 0, 0)]])], {})
        targets = {64: Target.parse("x86-64-linux-avx2"), 128: Target.parse("x86-64-linux")}
        texts = [definition_of(case, target, block_size=size).dumps()[0] for size, target in targets.items()]
        return compile_dispatch(DispatchJob(name="f", namespace="", definitions=texts, symbols=["f_0", "f_1"]))

    assert dispatch("WriteSum")
    with pytest.raises(ForgelineError, match="callers of f depend on its block_size, but it is 64"):
        dispatch("WriteBlockSum")


@pytest.mark.parametrize("target", ["arm-32-linux", "wasm-32-wasmrt", "x86-64-linux-avx512_skylake"])
def test_every_accessor_compiles_for_other_vector_widths(target):
    definition = definition_of(every_accessor(3, dtype="float32", block_size=32), Target.parse(target))
    assert b"fl_rt_parallel_for" in compile_definition(definition, "f")["object"]
