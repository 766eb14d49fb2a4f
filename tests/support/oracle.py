"""Running one program under Forgeline and under the Halide wheel."""

import numpy as np
import pytest

import forgeline


def halide():
    return pytest.importorskip("halide", reason="the Halide wheel is the oracle here")


def as_plain(result):
    """Buffers as arrays, in lists of any depth."""
    if isinstance(result, tuple | list):
        return [as_plain(item) for item in result]
    return np.array(result) if hasattr(result, "number_of_elements") else result


def assert_same(ours, theirs, tolerance=0.0):
    if isinstance(theirs, list):
        assert len(ours) == len(theirs)
        for mine, other in zip(ours, theirs, strict=True):
            assert_same(mine, other, tolerance)
    elif isinstance(theirs, np.ndarray):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if theirs.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(ours, theirs)
    else:
        assert ours == theirs, f"Forgeline gives {ours!r}, and Halide {theirs!r}"


def assert_agrees_with_halide(program, tolerance=1e-5):
    """`program` takes the module to use as `hl`."""
    expected = as_plain(program(halide()))
    assert_same(as_plain(program(forgeline)), expected, tolerance)
