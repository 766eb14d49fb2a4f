import re

import numpy as np
import pytest
from PIL import Image

from forgeline.contract.errors import ForgelineError
from forgeline.contract.signature import Argument
from forgeline.run.array_files import read_array, write_array
from tests.support.project import Project

GENERATORS = """
    import forgeline as fl

    x, y, c = fl.Var("x"), fl.Var("y"), fl.Var("c")


    @fl.generator(name="difference")
    class Difference:
        reach = fl.GeneratorParam(1)
        input = fl.InputBuffer(fl.Float(32), 2)
        gain = fl.InputScalar(fl.Float(32))
        output = fl.OutputBuffer(fl.Float(32), 2)

        def generate(self):
            self.output[x, y] = (self.input[x + self.reach, 2 * y] - self.input[x - self.reach, 2 * y]) * self.gain


    @fl.generator(name="turn")
    class Turn:
        input = fl.InputBuffer(fl.Float(32), 2)
        turned = fl.OutputBuffer(fl.Float(32), 2)
        doubled = fl.OutputBuffer(fl.Float(32), 2)

        def generate(self):
            self.turned[x, y] = self.input[self.input.width() - 1 - y, x]
            self.doubled[x, y] = self.input[x // 2 - 1, y]
            self.doubled.vectorize(x, 8)


    @fl.generator(name="invert")
    class Invert:
        input = fl.InputBuffer(fl.UInt(8), 3)
        output = fl.OutputBuffer(fl.UInt(8), 3)
        counts = fl.OutputBuffer(fl.Int(32), 1)

        def generate(self):
            self.output[x, y, c] = 255 - self.input[x, y, c]
            for buffer in (self.input, self.output.output_buffer()):
                buffer.dim(0).set_stride(3).dim(2).set_stride(1).set_bounds(0, 3)
                buffer.set_estimates([(0, 64), (0, 48), (0, 3)])
            pixel = fl.RDom([(0, self.input.width()), (0, self.input.height())])
            self.counts[x] = 0
            self.counts[fl.cast(fl.Int(32), self.input[pixel.x, pixel.y, 0])] += 1
            self.counts.set_estimates([(0, 256)])
"""
RNG = np.random.default_rng(7)
GREY = RNG.random((20, 30), np.float32)
COLOUR = RNG.integers(0, 256, (21, 33, 3), np.uint8)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("run")).write({"a/all.py": GENERATORS})
    np.save(project / "a/grey.npy", GREY)
    Image.fromarray(COLOUR).save(project / "a/colour.png")
    return project.rules("", a='env.GeneratorLibraries(srcs=["all.py"])')


def run(project, words, status=0):
    return project.forgeline("run", "--seconds=0.01", *words.split(), folder="a", status=status)


def test_the_output_is_the_largest_that_the_input_covers_with_a_param_for_this_run(project):
    report = run(project, "//a:difference input=grey.npy output=out.npy gain=2 reach=3").out
    np.testing.assert_array_equal(np.load(project / "a/out.npy"), (GREY[::2, 6:] - GREY[::2, :-6]) * 2)
    assert "output: float32 24x10 from (3, 0), out.npy" in report
    assert re.search(r"time: median [\d.e-]+ ms", report)


def test_outputs_grow_where_the_input_covers_more_than_its_own_shape(project):
    run(project, "//a:turn input=grey.npy turned=turned.npy doubled=doubled.npy")
    np.testing.assert_array_equal(np.load(project / "a/turned.npy"), np.rot90(GREY))
    np.testing.assert_array_equal(np.load(project / "a/doubled.npy"), GREY.repeat(2, axis=1))


def test_a_picture_is_laid_out_as_the_function_asks_and_a_histogram_keeps_its_size(project):
    run(project, "//a:invert input=colour.png output=out.png counts=counts.npy")
    np.testing.assert_array_equal(Image.open(project / "a/out.png"), 255 - COLOUR)
    np.testing.assert_array_equal(np.load(project / "a/counts.npy"), np.bincount(COLOUR[:, :, 0].flat, minlength=256))


def test_random_input_is_seeded_and_as_large_as_the_output_needs(project):
    for name in ("first", "second"):
        report = run(project, f"//a:difference gain=1 output={name}.npy --size output=8x4").out
    assert "input: float32 10x7 from (-1, 0), random" in report
    assert np.load(project / "a/first.npy").any()
    assert (project / "a/first.npy").read_bytes() == (project / "a/second.npy").read_bytes()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("//a:diference", "did you mean"),
        ("//a:difference", "give it as gain=VALUE"),
        ("//a:difference gain=1 inptu=grey.npy", "did you mean 'input'"),
        ("//a:difference gain=1 input=grey.npy output=./grey.npy", "would replace input"),
        ("//a:difference gain=1 input=grey.npy --size output=99x99", "but the function reads 101x197 from (-1, 0)"),
    ],
)
def test_a_bad_request_gets_a_message(project, words, message):
    error = run(project, words, status=1).err
    assert message in error and "Traceback" not in error


def buffer(type_, dimensions, *extents):
    return Argument("input", "input", type_, dimensions, shape_estimates=tuple((0, extent) for extent in extents))


def test_a_picture_is_scaled_to_the_arguments_type_and_channels(tmp_path):
    path = tmp_path / "picture.png"
    Image.fromarray(COLOUR).save(path)
    planar = COLOUR.transpose(2, 0, 1)
    np.testing.assert_array_equal(read_array(path, buffer("uint16", 3)), planar.astype(int) * 257)
    np.testing.assert_allclose(read_array(path, buffer("float32", 3)), planar / 255, 1e-6)
    np.testing.assert_array_equal(read_array(path, buffer("int32", 3, 3, 99, 99)), COLOUR)
    np.testing.assert_allclose(read_array(path, buffer("uint8", 2)), COLOUR @ [0.299, 0.587, 0.114], atol=0.51)
    assert (read_array(path, buffer("uint8", 3, 99, 99, 4))[3] == 255).all()


def test_sixteen_bit_grey_survives_a_png(tmp_path):
    deep = (GREY * 65535).astype(np.uint16)
    write_array(tmp_path / "deep.png", deep)
    np.testing.assert_array_equal(read_array(tmp_path / "deep.png", buffer("uint16", 2)), deep)


@pytest.mark.parametrize(
    ("name", "argument", "message"),
    [
        ("grey.npy", buffer("uint8", 2), "cannot hold this array's float32 exactly"),
        ("grey.npy", buffer("float32", 3), "has 3 dimensions, but this array has 2"),
        ("cut.png", buffer("uint8", 3), "cannot read input"),
        ("cut.npy", buffer("float32", 2), "cannot read input"),
        ("absent.jpg", buffer("uint8", 3), "No such file"),
        ("grey.txt", buffer("uint8", 3), "unknown kind of file"),
    ],
)
def test_a_file_that_does_not_fit_is_refused_by_name(tmp_path, name, argument, message):
    np.save(tmp_path / "grey.npy", GREY)
    Image.fromarray(COLOUR).save(tmp_path / "whole.png")
    for whole, cut in (("whole.png", "cut.png"), ("grey.npy", "cut.npy")):
        (tmp_path / cut).write_bytes((tmp_path / whole).read_bytes()[:300])
    with pytest.raises(ForgelineError, match=f"{name}: .*{message}"):
        read_array(tmp_path / name, argument)


def test_passes_lists_every_step_and_shows_the_ir_that_is_asked_for(project):
    report = project.forgeline("passes", "//a:turn", "--show", "simplify", "--show", "vectorize loops").out
    before, after = report.split("# After: vectorize loops")
    assert "vectorized(0, 8)" in before
    assert "vectorized(" not in after
    assert re.search(r"^partition loops +[\d.]+ +\d+ +\d+$", after, re.MULTILINE)
    assert "did you mean 'simplify'" in project.forgeline("passes", "//a:turn", "--show", "simplfy", status=1).err


def test_a_tile_kernel_gets_named_sizes_and_valid_indices(tmp_path):
    project = Project(tmp_path).rules('env.GeneratorLibrary(name="pick", srcs=["pick.py"])')
    source = """
        from typing import Annotated
        import forgeline as fl
        from forgeline.lang import tile as tl

        @tl.kernel
        def pick(
            ids: Annotated[fl.Tensor, fl.In(fl.Int(32), "count")],
            table: Annotated[fl.Tensor, fl.In(fl.Float(32), "rows")],
            out: Annotated[fl.Tensor, fl.Out(fl.Float(32), "count")],
        ) -> None:
            for items in tl.tile(out.shape[0]):
                out[items] = table[ids[items]]
    """
    np.save(project.write({"pick.py": source}) / "table.npy", np.float32([2, 3, 5]))
    project.forgeline("run", "//:pick", "count=99", "table=table.npy", "out=out.npy", "--seconds=0")
    picked = np.load(project / "out.npy")
    assert (picked.shape, set(picked)) == ((99,), {2, 3, 5})
