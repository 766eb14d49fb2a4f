"""Mistakes in a kernel are refused with their line, and mistakes in a call with the argument's name."""

import functools
import linecache
import re
from typing import Annotated

import numpy as np
import pytest

from forgeline.contract.errors import ForgelineError
from forgeline.lang import element as el
from forgeline.lang import registry

EMULATED, GPU = "host-cuda_emulated", pytest.param("host-cuda", marks=pytest.mark.gpu)
SOURCE = """\
@el.kernel
def f(
    x: {x},
    {name}: {y},
) -> tuple[
    {out0},
    {out1},
]:
    return {result}
"""
GOOD = {
    **{"x": "A[el.V3, el.ReadIndexed]", "name": "y", "y": "A[el.V3, el.ReadShared]", "result": "x, x"},
    **{"out0": "A[el.V3, el.WriteSequential]", "out1": "A[el.V3, el.AddSum]"},
}


@pytest.mark.parametrize(
    ("change", "line", "words"),
    [
        ({"y": "el.V3"}, 4, "y: it has no accessor"),
        ({"out1": "A[el.V3, 'note']"}, 7, "out1: it has no accessor"),
        ({"y": "A[el.ReadShared, el.V3]"}, 4, "type comes first"),
        ({"y": "A[el.V3, el.ReadShared, el.ReadUnique]"}, 4, "several accessors"),
        ({"y": "A[el.V3, el.WriteSum]"}, 4, "an input needs a Read accessor, not WriteSum"),
        ({"y": "A[el.V3, el.TunableShared]"}, 4, "y: TunableShared is for an @el.factor"),
        ({"out0": "A[el.V3, el.ReadSequential]"}, 6, "an output needs a Write or Add accessor"),
        ({"y": "A[el.V3, el.ReadPair]"}, 4, "ReadPair needs a pair"),
        ({"out1": "A[el.V3, el.AddPair]"}, 7, "AddPair needs a pair"),
        ({"y": "A[el.Pair[el.V3], el.ReadSequential]"}, 4, "needs a pair accessor"),
        ({"y": "A[str, el.ReadShared]"}, 4, "str is not a value type"),
        ({"out1": "A[el.V3, el.AddIndexed(reuse_indices_from='z')]"}, 7, "'z' names no input or output"),
        ({"out1": "A[el.V3, el.AddIndexed(reuse_indices_from='y')]"}, 7, "needs plain indices, but y"),
        ({"x": "A[el.V3, el.ReadIndexed(reuse_indices_from='x')]"}, 3, "leads back to itself"),
        ({"out0": "A[el.V3, el.WriteSequential(after='out1')]"}, 6, "after='out1' names no input"),
        ({"y": "A[el.V3, el.ReadSequential(strid=2)]"}, 4, "no option 'strid'; did you mean 'stride'?"),
        ({"y": "A[el.V3, el.ReadSequential(2)]"}, 4, "options by name"),
        ({"y": "A[el.V3, el.ReadSequential(stride=1.5)]"}, 4, "must be an integer"),
        ({"y": "A[el.V3, el.ReadSequential(offset=-1)]"}, 4, "before its array"),
        ({"y": "A[el.V3, el.ReadSequential(dtype='int32')]"}, 4, "float32 or float64"),
        ({"y": "A[el.V3, el.ReadStridedWithDefault(default=[1, 2])]"}, 4, "the default has 2 scalars"),
        ({"out0": "A[el.V3, el.WriteSequential(stride=0)]"}, 6, "every element to one place"),
        ({"name": "n"}, 4, "'n' is already the argument for the number of elements"),
        ({"name": "x_indices"}, 4, "already the argument for the indices of x"),
        ({"result": "x"}, 6, "declares 2 outputs"),
        ({"result": "x, x[:2]"}, 7, "out1: expected a"),
        ({"result": "x, x if x[0] > 0 else y"}, 9, "el.where"),
    ],
)
def test_a_mistake_in_a_kernel_is_refused_with_its_line(change, line, words, monkeypatch):
    text = SOURCE.format(**GOOD | change)
    monkeypatch.setitem(linecache.cache, "bad.py", (len(text), None, text.splitlines(keepends=True), "bad.py"))
    names = {"el": el, "A": Annotated, "__name__": "__main__"}
    with registry.fresh_job(), pytest.raises(ForgelineError, match=rf"^bad\.py:{line}: .*{re.escape(words)}"):
        exec(compile(text, "bad.py", "exec"), names)
        names["f"].compile_to_callable()


def make_kernel():
    @el.kernel(block_size=64)
    def mixed(
        a: Annotated[el.V3, el.ReadIndexed],
        b: Annotated[el.V3, el.ReadShared],
        c: Annotated[el.Pair[el.V3], el.ReadPair],
    ) -> tuple[
        Annotated[el.V3, el.WriteStrided],
        Annotated[el.V3, el.AddSharedSum],
        Annotated[el.V3, el.WriteIndexed],
        Annotated[el.V3, el.WriteBlockSum],
        Annotated[el.V3, el.WriteSum],
    ]:
        return (a + b + c[0] + c[1],) * 5

    return mixed


@functools.cache
def compiled(target):
    return make_kernel().compile_to_callable(target)


@pytest.mark.parametrize(
    ("params", "words"),
    [
        ({"block_size": 48}, "a power of two from 32 to 1024"),
        ({"block_size": 2048}, "a power of two from 32 to 1024"),
        ({"dtype": "float16"}, "float32 or float64"),
        ({"blocksize": 64}, "did you mean 'block_size'"),
    ],
)
def test_a_bad_param_is_refused(params, words):
    with pytest.raises(ForgelineError, match=words):
        make_kernel().compile_to_callable("host", params)


def ones(capacity, rows=4):
    return np.ones((rows, capacity), np.float32)


def numbers(last=69):
    return np.array([*range(69), last], np.uint32)


def arguments():
    return {
        **{"a": ones(70), "a_indices": numbers(), "b": ones(70), "b_indices": el.shared_indices(numbers(), 64)},
        **{"c": ones(71), "out0": ones(70), "out0_offset": 0, "out0_stride": 1, "out1": ones(70)},
        **{"out1_indices": el.shared_indices(numbers(), 64), "out2": ones(70), "out2_indices": numbers()},
        **{"out3": ones(2), "out4": np.ones(3, np.float32), "n": 70},
    }


@pytest.mark.parametrize("target", ["host", EMULATED])
@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"c": ones(70)}, "c has a capacity of 70, but n = 70 reaches its elements 0 to 70"),
        ({"a": ones(0)}, "a has a capacity of 0"),
        ({"out0_stride": 2}, "out0 has a capacity of 70"),
        ({"out0_stride": 2**31 - 1}, "out0 has a capacity of 70"),
        ({"out0_offset": -1}, "elements -1 to 68"),
        ({"out0_stride": 0}, "out0_stride is 0"),
        ({"out3": ones(1)}, "out3 has a capacity of 1"),
        ({"out4": np.ones(2, np.float32)}, "out4 holds 2 scalars"),
        ({"a": ones(70, rows=3)}, "packed in shape (4, capacity)"),
        ({"a": ones(140)[:, ::2]}, "a must be contiguous"),
        ({"a": ones(140)[:, :70]}, "a must be contiguous"),
        ({"a": np.ones((4, 70))}, "float64"),
        ({"a_indices": numbers()[:69]}, "a_indices holds 69 indices"),
        ({"b_indices": el.shared_indices(numbers()[:69], 64)}, "b_indices has shape (70, 2)"),
        ({"n": -1}, "at least 0"),
    ],
)
def test_a_bad_argument_is_refused_before_anything_is_written(target, change, words):
    given = arguments() | change
    with pytest.raises(ForgelineError, match=re.escape(words)):
        compiled(target)(**given)
    assert all((given[f"out{at}"] == 1).all() for at in range(5))


def test_an_output_may_overlap_an_input_only_with_after():
    given = arguments()
    with pytest.raises(ForgelineError, match="overlaps"):
        compiled("host")(**given | {"out0": given["a"]})


@pytest.mark.parametrize("target", ["host", EMULATED, GPU])
@pytest.mark.parametrize("index", [70, 2**31, 2**32 - 1])
@pytest.mark.parametrize("name", ["a_indices", "b_indices", "out1_indices", "out2_indices"])
def test_an_index_out_of_range_is_an_error(target, name, index):
    given = arguments()
    given[name] = el.shared_indices(numbers(index), 64) if given[name].ndim == 2 else numbers(index)
    with pytest.raises(ForgelineError, match=f"{name} has the index" if target == "host" else "out of range"):
        compiled(target)(**given)
    compiled(target)(**arguments())


@pytest.mark.parametrize("target", ["host", EMULATED, GPU])
@pytest.mark.parametrize("name", ["b_indices", "out1_indices"])
def test_shared_indices_for_another_block_size_are_an_error(target, name):
    with pytest.raises(ForgelineError, match="block size"):
        compiled(target)(**arguments() | {name: el.shared_indices(numbers(), 128)})


@pytest.mark.parametrize("target", ["host", EMULATED, GPU])
def test_damaged_shared_indices_stay_inside_the_arrays(target):
    for seed in range(20):
        given, memory = arguments(), np.ones(3 * 280, np.float32)
        for name in ("b_indices", "out1_indices"):
            generator = np.random.default_rng(seed)
            given[name][:70, 0] = generator.choice([*range(70), 2**32 - 1], 70)
            given[name][:70, 1] = generator.integers(0, 2**32, 70)
        try:
            compiled(target)(**given | {"out1": memory[280:560].reshape(4, 70)})
        except ForgelineError as error:
            assert "has the index" in str(error)
        assert (memory[:280] == 1).all() and (memory[560:] == 1).all()
