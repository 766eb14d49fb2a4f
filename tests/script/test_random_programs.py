"""Seeded random programs give what Python gives, and fail where it fails. FL_SCRIPT_SEEDS=first:end tries others."""

import os

import numpy as np
import pytest

import forgeline as fl
from tests.support.scripts import RandomProgram, load

SEEDS = range(*map(int, os.environ.get("FL_SCRIPT_SEEDS", "0:8").split(":")))
DATA = np.array([7, -3, 250, 0, 19], np.int32)
INPUTS = [(a, b) for a in (-40, -1, 0, 2, 13, 77) for b in (-5, 0, 1, 30)]


def both(seed, kind):
    """The compiled program, and the same one with nothing compiled."""
    source = RandomProgram(seed, kind).source
    return load(source).main, load(source.replace("@fl.stream\n", "").replace("@fl.function\n", "")).main, source


def outcome(run, *arguments):
    found = []
    try:
        result = run(*arguments)
        found.extend([result] if isinstance(result, int) else result)
    except ZeroDivisionError:
        found.append("zero")
    except IndexError:
        found.append("index")
    except fl.ForgelineError as error:
        found.append(
            "zero" if "division by zero" in error.message else "index" if "out of range" in error.message else error
        )
    return found


@pytest.mark.parametrize("kind", ["function", "stream"])
@pytest.mark.parametrize("seed", SEEDS)
def test_a_program_does_what_python_does(seed, kind):
    compiled, plain, source = both(seed, kind)
    for a, b in INPUTS:
        data = DATA[::-1] if a % 2 else DATA
        assert outcome(compiled, a, b, data) == outcome(plain, a, b, data), f"{source}\n{a=} {b=}"


def check_in_pipeline(seed, target):
    compiled, plain, source = both(seed, "scalars")
    x, y, xi, yi = fl.vars("x y xi yi")
    f = fl.Func("f")
    f[x, y] = compiled(7 * x - 40, y - 2)
    if "cuda" in target:
        f.gpu_tile(x, y, xi, yi, 4, 2, fl.TailStrategy.GuardWithIf)
    else:
        f.vectorize(x, 8, fl.TailStrategy.GuardWithIf)
    result = np.asarray(f.realize([19, 5], fl.Target(target)))
    assert result.tolist() == [[plain(7 * x - 40, y - 2) for x in range(19)] for y in range(5)], source


@pytest.mark.parametrize("seed", SEEDS)
def test_a_program_does_the_same_in_the_lanes_and_threads_of_a_pipeline(seed):
    check_in_pipeline(seed, "host" if seed % 3 else "host-cuda_emulated")


@pytest.mark.gpu
@pytest.mark.parametrize("seed", SEEDS)
def test_a_program_does_the_same_on_a_gpu(seed):
    check_in_pipeline(seed, "host-cuda")
