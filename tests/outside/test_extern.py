import ctypes
import math
import subprocess
from typing import Annotated

import numpy as np
import pytest

import forgeline as fl
from forgeline.lang import element as el
from forgeline.lang import tile as tl
from tests.support.tiles import given, result

FLOAT, INT = fl.Float(32), fl.Int(32)
x = fl.Var("x")

SUPPLIER = """
    #include <stdint.h>
    #include <string.h>
    int32_t noted;
    int8_t halved(int8_t value) { return (int8_t)(value / 2); }
    void note(const char *text, int64_t amount) { noted += (int32_t)(strlen(text) * amount); }
"""

GENERATOR = """
    import forgeline as fl

    halved = fl.extern("halved", fl.Int(8), [fl.Int(8)], pure=True)
    cube_root = fl.extern("cbrt", fl.Float(64), [fl.Float(64)], pure=True)

    @fl.generator(name="ramp")
    class Ramp:
        out = fl.OutputBuffer(fl.Int(32), 1)

        def generate(self):
            x = fl.Var("x")
            self.out[x] = halved(fl.i8(-10 * x)) + fl.i32(fl.round(cube_root(fl.f64(1000 * x * x * x))))
"""

MAIN = """
    #include <stdio.h>
    #include "ramp.h"
    #include "forgeline_runtime.h"
    int main(void) {
        int32_t out[3];
        const int status = ramp(fl_buffer_wrap_1d(out, FL_INT32, 3));
        printf("%d %d %d", out[0], out[1], out[2]);
        return status;
    }
"""


def test_a_function_of_the_c_library_is_called_for_each_lane():
    cube_root, f = fl.extern("cbrtf", FLOAT, [FLOAT], pure=True), fl.Func("f")
    f[x] = cube_root(fl.f32(x)) + cube_root(8)
    f.vectorize(x, 8).parallel(x)
    np.testing.assert_allclose(f.realize([37]), np.cbrt(np.arange(37)) + 2, rtol=1e-6)


def test_a_void_function_is_called_for_its_effect(project):
    project.write({"supplier.c": SUPPLIER})
    subprocess.run(["cc", "-shared", "-fPIC", "supplier.c", "-o", "supplier.so"], cwd=project.root, check=True)
    library = ctypes.CDLL(str(project / "supplier.so"), ctypes.RTLD_GLOBAL)
    note, f = fl.extern("note", None, [fl.Handle(), fl.Int(64)]), fl.Func("f")
    f[x] = x + note("abc", x)
    f.vectorize(x, 4)
    assert list(np.asarray(f.realize([8]))) == list(range(8))
    assert ctypes.c_int32.in_dll(library, "noted").value == 3 * sum(range(8))


def test_a_function_calls_c_with_an_array_whether_or_not_it_is_inlined():
    fill = fl.extern("memset", fl.Handle(), [fl.Handle(), INT, fl.UInt(64)])
    seed, draw = fl.extern("srand", None, [fl.UInt(32)]), fl.extern("rand", INT, [])

    @fl.function(inline=False)
    def second_draw(start: int) -> int:
        seed(start)
        draw()
        return draw()

    @fl.function
    def filled(data: Annotated[fl.Tensor, fl.Out(fl.UInt(8), "n")], value: int) -> int:
        fill(data, value, data.shape[0])
        return second_draw(value)

    data, libc = np.zeros(5, np.uint8), ctypes.CDLL(None)
    libc.srand(7)
    expected = [libc.rand(), libc.rand()][1]
    assert filled(data, 7) == expected
    assert list(data) == [7] * 5


def test_the_jit_names_the_declaration_of_a_missing_function():
    absent, line = fl.extern("nowhere_defined", INT, [INT]), fl.lang.sites.user_site().line
    f = fl.Func("f")
    f[x] = absent(x)
    with pytest.raises(fl.ForgelineError, match=f"test_extern.py:{line}: f.* calls the C function nowhere_defined"):
        f.realize([4])


def test_a_c_function_is_refused_in_a_kernel():
    f = fl.Func("f")
    f[x] = fl.extern("abs", INT, [INT], pure=True)(x)
    f.gpu_tile(x, fl.Var("block"), fl.Var("thread"), 8)
    with pytest.raises(
        fl.ForgelineError, match=r"test_extern.py:\d+: the C function abs cannot be called inside a GPU"
    ):
        f.realize([8], fl.Target("host-cuda_emulated"))


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: fl.extern('f"()', INT, []), "is not the name of a C function"),
        (lambda: fl.extern("f", INT, INT), "must be a list of types"),
        (lambda: fl.extern("f", fl.Float(16), []), "Pass its bits"),
        (lambda: fl.extern("f", None, [], pure=True), "cannot be pure"),
        (lambda: fl.extern("f", INT, [INT])(1, 2), "takes 1 arguments, but is given 2"),
        (lambda: fl.extern("f", INT, [INT])(math.pi), "must be int32"),
        (lambda: fl.extern("f", INT, [fl.UInt(8)])(300), "must be uint8"),
        (lambda: fl.extern("f", INT, [fl.Int(16)])(x), "Use an explicit cast"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*floating-point")
def test_misuse_is_refused_at_its_line(misuse, message):
    with pytest.raises(fl.ForgelineError, match=f"test_extern.py:{misuse.__code__.co_firstlineno}: .*{message}"):
        misuse()


def test_links_take_externs_from_deps_and_name_what_is_missing_or_doubled(project):
    project.write({"ramp.py": GENERATOR, "supplier.c": SUPPLIER, "main.c": MAIN, "rival.c": "int ramp_argv;\n"})
    project.rules("""
        env.GeneratorLibrary(name="ramp", srcs=["ramp.py"])
        env.CcLibrary(name="supplier", srcs=["supplier.c"])
        env.CcBinary(name="main", srcs=["main.c"], deps=[":ramp"])
        env.PyExtension(name="module", deps=[":ramp"])
        env.CcLibrary(name="rival", srcs=["rival.c"])
        env.CcBinary(name="doubled", srcs=["main.c"], deps=[":ramp", ":rival"], tags=["manual"])
        env.GeneratorLibrary(name="other", srcs=["ramp.py"], generator="ramp", function_name="ramp_metadata", tags=["manual"])
        env.CcBinary(name="companion", srcs=["main.c"], deps=[":ramp", ":other"], tags=["manual"])
        env.CcSharedLibrary(name="holder", deps=[":ramp"], tags=["manual"])
        env.CcBinary(name="both_ways", srcs=["main.c"], deps=[":ramp", ":holder"], tags=["manual"])
    """)  # noqa: E501
    errors = project.refusal("-k")
    for product in ("main", "module"):
        assert f"ramp.py:3: //:ramp calls the C function halved, which nothing in the link of //:{product}" in errors
    assert "cbrt" not in errors

    project.edit("SConstruct", 'srcs=["ramp.py"])', 'srcs=["ramp.py"], deps=[":supplier"])')
    project.scons("//:main", "//:module", "//:both_ways")
    assert project.run(project / "build/host/main").out == "0 5 10"
    assert "SConstruct:10: //:ramp and //:rival both define the function 'ramp_argv'" in project.refusal("//:doubled")
    assert "//:ramp and //:other both define the function 'ramp_metadata'" in project.refusal("//:companion")


def test_tile_and_element_kernels_call_c_on_a_cpu_and_are_refused_on_a_gpu():
    scaled = fl.extern("ldexpf", FLOAT, [FLOAT, INT])

    @tl.kernel
    def on_tiles(values: given("n"), out: result("n")):
        for t in tl.tile(values.shape[0]):
            out[t] = scaled(values[t], 3)

    @el.kernel
    def on_elements(value: Annotated[el.Scalar, el.ReadSequential]) -> Annotated[el.Scalar, el.WriteSequential]:
        return scaled(value, 3)

    values, outs = np.arange(37, dtype=np.float32), np.zeros((3, 37), np.float32)
    on_tiles(values, outs[0])
    on_tiles.ref(values, outs[1])
    on_elements(values[None], outs[2:], 37)
    np.testing.assert_array_equal(outs, [values * 8] * 3)
    for kernel in (on_tiles, on_elements):
        with pytest.raises(fl.ForgelineError, match="ldexpf cannot be called inside a GPU kernel"):
            kernel.compile_to_callable("host-cuda_emulated")
