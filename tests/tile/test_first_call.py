"""A direct call compiles only the GPU kernels that it launches."""

import dataclasses

import numpy as np
import pytest

import forgeline as fl
from forgeline.contract.target import Target
from forgeline.ir import stmt as s
from forgeline.ir.interpreter import CallFailed, run_module
from forgeline.lang import hook
from forgeline.lang import tile as tl
from forgeline.lang.definition import Definition
from forgeline.lang.tile.first_call import Placement, for_one_call
from forgeline.lower.passes import run_passes
from generators.tiles import products, rows
from tests.support.tiles import define, given, numbers, result, strided, unset, updated

DEVICES = pytest.mark.parametrize("target", ["host-cuda_emulated", pytest.param("host-cuda", marks=pytest.mark.gpu)])
H100 = "x86-64-linux-cuda-cuda_capability_90"


@pytest.fixture
def compiled(monkeypatch, target):
    """The names of the kernels of each compilation so far."""
    made, jit = [], hook.jit

    def recording(definition, name):
        made.append([kernel.name for kernel in definition.lower(name).kernels])
        return jit(definition, name)

    monkeypatch.setenv("HL_JIT_TARGET", str(Target.parse(target)))
    monkeypatch.setattr(hook, "jit", recording)
    return made


@DEVICES
def test_a_call_that_needs_another_kernel_compiles_the_rest_and_runs_once(compiled):
    @tl.kernel(config={"num_warps": 2, "block_sizes": [2, 64, 1]})
    def kernel(x: updated("m n"), y: given("m k"), out: result("m")):
        for row, column in tl.tile(x.shape):
            x[row, column] = x[row, column] + 1
        for row in tl.tile(y.shape[0]):
            out[row] = y[row, :].sum(-1)

    x, counts = np.zeros((3, 8), np.float32), []
    for calls, y in enumerate([numbers(3, 64), numbers(3, 32), numbers(3, 61), strided(numbers(3, 5000))], 1):
        kernel(x, y, out := unset(3))
        np.testing.assert_allclose(out, y.astype(float).sum(-1), atol=1e-3)
        assert (x == calls).all()
        counts.append(len(compiled))
    assert counts == [1, 1, 2, 2]
    assert len(compiled[0]) == 2 < len(compiled[1])


@DEVICES
def test_a_fault_of_the_callers_compiles_nothing_more(compiled):
    @tl.kernel
    def kernel(x: given("n"), out: updated("n"), first: int):
        for tile in tl.tile(first + 1, x.shape[0]):
            out[tile] = x[tile]

    kernel(x := numbers(64), out := np.zeros(64, np.float32), 3)
    np.testing.assert_array_equal(out, np.where(np.arange(64) > 3, x, 0))
    with pytest.raises(fl.ForgelineError, match="must have size 64"):
        kernel(x, unset(60), 3)
    assert [len(each) for each in compiled] == [1]
    kernel(x, out, 1)
    np.testing.assert_array_equal(out, np.where(np.arange(64) > 1, x, 0))


def placed(arrays):
    return {name: Placement(a.shape, [step // a.itemsize for step in a.strides]) for name, a in arrays.items()}


def launched(module, arrays):
    """The name of the kernel that a call runs."""
    named = [
        dataclasses.replace(kernel, body=(s.Print((f"{kernel.name} ",)),), threads=None) for kernel in module.kernels
    ]
    return run_module(run_passes(dataclasses.replace(module, kernels=tuple(named))), arrays).printed.split()[0]


def half(*shape):
    return np.zeros(shape, np.float16)


ROWS = [{"x": half(2, n), "out": half(2, n)} for n in (8, 1024, 4096, 1023, 4099)]
PRODUCTS = [
    {"a": half(8, 16), "b": b, "out": half(8, 24), "scale": 1.0}
    for b in (half(16, 24), half(24, 16).T, half(16, 48)[:, ::2])
]


@pytest.mark.parametrize(
    ("kernel", "config", "calls"),
    [
        (rows.softmax, {"num_warps": 2}, ROWS),
        (products.matmul, {"block_sizes": [64, 32, 32], "num_warps": 4}, PRODUCTS),
    ],
)
def test_the_one_kernel_is_the_whole_librarys_choice_and_refuses_other_calls(kernel, config, calls):
    arrays = [{name: each for name, each in call.items() if isinstance(each, np.ndarray)} for call in calls]
    definition = define(kernel, H100, **config, **{f"{name}.type": "float16" for name in arrays[0]})
    whole = definition.lower("subject")
    chosen = [launched(whole, call) for call in calls]
    assert sorted(chosen) == sorted(each.name for each in whole.kernels)
    for name, call, foreseen in zip(chosen, calls, arrays, strict=True):
        part = Definition.loads(*for_one_call(definition, placed(foreseen)).dumps()).lower("subject")
        assert part.kernels == tuple(each for each in whole.kernels if each.name == name)
        assert launched(part, call) == name
        for other in (each for each in calls if each is not call):
            with pytest.raises(CallFailed, match="need a kernel that was not compiled"):
                launched(part, other)
