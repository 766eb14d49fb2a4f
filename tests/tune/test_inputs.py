"""What the tuner runs candidates on, and how it tells right outputs from wrong ones."""

import numpy as np
import pytest

from forgeline.contract.errors import ForgelineError
from forgeline.contract.host import host_target
from forgeline.contract.knobs import Example, Space
from forgeline.contract.signature import Argument, Signature
from forgeline.tune.arguments import Arguments, find_regions
from forgeline.tune.cases import make_cases
from forgeline.tune.comparison import difference, tolerance_for

PIPELINE = Signature(
    (
        Argument("input", "input", "uint8", 2),
        Argument("gain", "scalar", "float32"),
        Argument("out", "output", "uint8", 2),
    )
)
GATHER = Signature(
    (
        Argument("ids", "input", "int64", 1),
        Argument("table", "input", "bfloat16", 2),
        Argument("count", "scalar", "int32"),
        Argument("out", "output", "float32", 2),
    )
)
EXAMPLES = {
    "ids": Example(["n"], below="rows"),
    "table": Example(["rows", "width"]),
    "count": Example(value="n"),
    "out": Example(["(n + 3) // 4", "width"]),
}


@pytest.fixture
def cases(tmp_path):
    def make(signature, words):
        space = Space(examples=EXAMPLES, sizes={"width": 8}) if signature is GATHER else Space()
        return make_cases(words.split(), signature, space, tmp_path, tmp_path / "below")

    (tmp_path / "below").mkdir()
    return make


def arrays_of(inputs):
    arguments = Arguments(GATHER, inputs, find_regions(GATHER, inputs, None), host_target())
    return [np.asarray(each) for each in arguments.in_order(arguments.written())]


@pytest.mark.parametrize("words", ["n=1001 rows=5", "ids=1001 table=5x8", "count=1001 table=5,8"])
def test_named_sizes_give_every_shape_and_valid_indices(cases, words):
    [case] = cases(GATHER, words)
    ids, table, count, out = arrays_of(case.inputs)
    assert (ids.shape, table.shape, count, out.shape) == ((1001,), (5, 8), 1001, (251, 8))
    assert set(ids) == set(range(5))


def test_a_file_or_a_range_gives_the_contents(cases, tmp_path):
    np.save(tmp_path / "below/ids.npy", [4, 0, 4])
    [case] = cases(GATHER, "ids=ids.npy rows=5")
    assert list(arrays_of(case.inputs)[0]) == [4, 0, 4]
    assert case.given == ["ids=below/ids.npy", "rows=5"]
    [case] = cases(GATHER, "n=600000 rows=5 ids=1..3")
    assert set(arrays_of(case.inputs)[0]) == {1, 2}


@pytest.mark.parametrize("words", ["input=64x32,640x320 gain=2", "input=64x32 gain=2 input=640x320"])
def test_several_values_give_several_cases(cases, words):
    found = [(case.inputs.extents["input"], case.inputs.scalars["gain"]) for case in cases(PIPELINE, words)]
    assert found == [([64, 32], 2.0), ([640, 320], 2.0)]


@pytest.mark.parametrize(
    ("signature", "words", "message"),
    [
        (PIPELINE, "gain=1", "out has no estimate of its size; .* out=1024x1024"),
        (PIPELINE, "input=8x8", "gain has no estimate or default"),
        (PIPELINE, "inptu=8x8", "did you mean 'input'"),
        (PIPELINE, "input=8x8x3", "input needs 2 extents"),
        (PIPELINE, "input=8x0", "input needs 2 extents from 1"),
        (PIPELINE, "input=2000000x2000000", "too many"),
        (PIPELINE, "input=gone.png", "cannot read input"),
        (PIPELINE, "input=1x1,2x2,3x3 gain=1,2", "gain has 2 values for 3 shapes"),
        (PIPELINE, "input", "expected name=value"),
        (GATHER, "", "no estimate of n, rows; .* n=1024 rows=1024"),
        (GATHER, "n=4 ids=5", "n is given as both 4 and 5"),
        (GATHER, "n=-4", "whole number"),
        (GATHER, "ids=3..3", "empty range"),
    ],
)
def test_bad_words_and_missing_estimates_are_refused(cases, signature, words, message):
    with pytest.raises(ForgelineError, match=message):
        cases(signature, words)


def changed(array, index, value):
    other = array.copy()
    other[index] = value
    return other


def test_a_sum_in_another_order_passes_and_one_wrong_element_does_not():
    random, tolerance = np.random.default_rng(0), tolerance_for('"float32"')
    a, b = random.uniform(-1, 1, (2, 300, 300)).astype(np.float32)
    right = changed(a @ b, (0, 0), np.nan)
    assert not difference("c", changed(a[:, ::-1] @ b[::-1], (0, 0), np.nan), right, tolerance)
    for value in (right[299, 7] + 0.05, np.nan, np.inf):
        assert difference("c", changed(right, (299, 7), value), right, tolerance).startswith("c[299, 7] is ")
    assert difference("c", right, changed(right, (1, 1), np.inf), tolerance)


def test_integers_may_round_the_other_way_only_now_and_then_and_only_if_floats_made_them():
    right, floats, exact = np.arange(1000) % 200, tolerance_for('"float32"'), tolerance_for('"uint8"')
    assert not difference("o", changed(right, 5, 6), right, floats)
    assert difference("o", changed(right, 5, 7), right, floats)
    assert difference("o", right + 1, right, floats).endswith("1,000 of 1,000 elements differ")
    assert (
        difference("o", changed(right, 5, 6), right, exact) == "o[5] is 6 and should be 5; 1 of 1,000 elements differ"
    )
