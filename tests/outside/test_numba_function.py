import math
import re
from typing import Annotated

import numpy as np
import pytest

import forgeline as fl
from forgeline.lang import element as el
from forgeline.lang import tile as tl
from tests.support.project import REPOSITORY
from tests.support.tiles import TARGETS, result

pytest.importorskip("numba_cuda")
from numba import cuda

x = fl.Var("x")
WEIGHTS = np.array([3, 5, 7], np.int32)


@cuda.jit(device=True)
def next_term(n):
    return n // 2 if n % 2 == 0 else 3 * n + 1


@cuda.jit(device=True)
def collatz(n, scale):
    steps = 0
    while n > 1:
        n, steps = next_term(n), steps + 1
    return math.sqrt(steps) * scale + WEIGHTS[steps % 3]


def is_square(n):
    return int(math.sqrt(n)) ** 2 == n


def collatz_in_python(n, scale):
    steps = 0
    while n > 1:
        n, steps = next_term.py_func(n), steps + 1
    return math.sqrt(steps) * scale + WEIGHTS[steps % 3]


@pytest.fixture(scope="module")
def functions():
    return fl.numba_function(collatz, "float32(int64, float32)"), fl.numba_function(is_square, "boolean(uint8)")


def pipeline(functions, on_gpu):
    steps, square = functions
    f = fl.Func("f")
    f[x] = fl.select(square(fl.u8(x)), -1.0, steps(x, 0.5))
    return f.gpu_tile(x, fl.Var("block"), fl.Var("thread"), 32) if on_gpu else f.vectorize(x, 4)


@pytest.mark.parametrize("target", ["host", "host-cuda_emulated", pytest.param("host-cuda", marks=pytest.mark.gpu)])
def test_a_pipeline_gets_what_python_computes(functions, target):
    result = pipeline(functions, on_gpu="cuda" in target).realize([100], fl.Target(target))
    np.testing.assert_allclose(result, [-1 if is_square(n) else collatz_in_python(n, 0.5) for n in range(100)], 1e-6)


def test_kernels_are_linked_with_no_gpu_even_for_a_cpu_that_numba_cannot_serve(functions, tmp_path):
    target = fl.Target("riscv-64-linux-cuda-cuda_capability_90-no_runtime")
    pipeline(functions, on_gpu=True).compile_to_object(str(tmp_path / "f.o"), [], "f", target)
    assert b"numba_collatz" in (tmp_path / "f.o").read_bytes()
    with pytest.raises(fl.ForgelineError, match=r"function.py:\d+: numba compiles \w+ only for this machine's CPU"):
        pipeline(functions, on_gpu=False).compile_to_object(str(tmp_path / "f.o"), [], "f", target)


def test_a_function_calls_it_too(functions):
    _, square = functions

    @fl.function(inline=False)
    def squares_below(limit: int) -> int:
        count = 0
        for n in range(limit):
            count += int(square(n))
        return count

    @fl.function
    def outer(limit: int) -> int:
        return squares_below(limit)

    assert outer(50) == 8


@pytest.mark.gpu
def test_a_kernel_under_plain_cuda_jit_calls_an_expression_of_ours():
    blend = fl.numba_device(lambda a, b, weight: fl.sin(a) * weight + b, "float32(float32, uint8)", weight=0.5)

    @cuda.jit
    def kernel(values):
        values[cuda.threadIdx.x] = blend(values[cuda.threadIdx.x], 200)

    values = np.arange(8, dtype=np.float32)
    kernel[1, 8](values)
    np.testing.assert_allclose(values, np.sin(np.arange(8)) / 2 + 200, 1e-6)


def raising(n):
    if n > 3:
        raise ValueError
    return n


@pytest.mark.parametrize(
    ("function", "signature", "message"),
    [
        (raising, "int32(int32)", "needs numba's run-time library"),
        (lambda n: n.nothing, "int32(int32)", "numba cannot compile <lambda>: Unknown attribute 'nothing'"),
        (raising, "int32(int32[:])", "must take integers, float32 and float64"),
        (raising, "void(int32)", "must take integers, float32 and float64"),
        (len, "int32(int32)", "must be a Python function"),
    ],
)
def test_what_cannot_be_called_is_refused(function, signature, message):
    f = fl.Func("f")
    with pytest.raises(fl.ForgelineError, match=rf"test_numba_function.py:\d+: .*{message}"):
        f[x] = fl.numba_function(function, signature)(x)
        f.realize([4])


@pytest.mark.parametrize("target", TARGETS)
def test_tile_and_element_kernels_call_it_too(functions, target):
    steps, square = functions

    @tl.kernel
    def on_tiles(out: result("n")):
        for t in tl.tile(out.shape[0]):
            out[t] = tl.where(square(t.index), -1.0, steps(t.index, 0.5))

    @el.kernel
    def on_elements(x: Annotated[el.Scalar, el.ReadSequential]) -> Annotated[el.Scalar, el.WriteSequential]:
        return el.where(square(x), -1.0, steps(x, 0.5))

    outs = np.zeros((2, 40), np.float32)
    on_tiles.compile_to_callable(target)(outs[0])
    on_elements.compile_to_callable(target)(el.pack(np.arange(40, dtype=np.float32)), outs[1:], 40)
    np.testing.assert_allclose(outs, [[-1 if is_square(n) else collatz_in_python(n, 0.5) for n in range(40)]] * 2, 1e-6)


def test_the_documented_example_runs():
    text = (REPOSITORY / "docs/outside-code.md").read_text(encoding="utf-8")
    [example] = [each for each in re.findall(r"```python\n(.*?)```", text, re.DOTALL) if "fl.numba_function" in each]
    values = np.linspace(0, 1, 9, dtype=np.float32)
    names = {"cuda": cuda, "fl": fl, "x": x, "f": fl.Func(), "image": fl.Buffer(values)}
    exec(example, names)
    np.testing.assert_allclose(names["f"].realize([9]), 3 * values**2 - 2 * values**3, atol=1e-6)
