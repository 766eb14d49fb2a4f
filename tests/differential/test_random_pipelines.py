import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.differential.buffers import LAYOUTS, GuardedArray, contents
from tests.differential.programs import program
from tests.differential.shrinking import shrink

ROOT = Path(__file__).parents[2]


def python(*arguments):
    """The runner forks, which the threads of a test process would make unsafe."""
    return subprocess.run([sys.executable, *map(str, arguments)], cwd=ROOT, capture_output=True, text=True, check=False)


def assert_agreement(folder, seeds, *options):
    run = python("-m", "tests.differential", "--out", folder, "--seeds", ",".join(map(str, seeds)), *options)
    assert run.returncode == 0, run.stdout + run.stderr
    passed = int(run.stdout.splitlines()[-1].split()[0])
    assert passed >= 0.75 * len(seeds), f"too few of the programs were legal:\n{run.stdout}"


@pytest.mark.parametrize("seeds", [range(20), range(20, 40)], ids=str)
def test_the_interpreter_and_compiled_code_agree_with_halide(seeds, tmp_path):
    assert_agreement(tmp_path, seeds)


def test_programs_that_once_failed_pass(tmp_path):
    saved = sorted(Path(__file__).with_name("regressions").iterdir())
    backends = ["--backends", "interpreter", "passes", "compiled"]
    run = python("-m", "tests.differential", "--out", tmp_path, *backends, "--replay", *saved)
    assert run.stdout.splitlines()[-1].startswith(f"{len(saved)} passed"), run.stdout + run.stderr


@pytest.mark.gpu
def test_random_cuda_schedules_give_the_unscheduled_answer_on_a_gpu(tmp_path):
    assert_agreement(tmp_path, range(3, 200, 4), "--backends", "compiled", "--gpu-target", "host-cuda")


def test_a_program_whose_answer_depends_on_the_compiler_is_reported(tmp_path):
    pytest.importorskip("halide")
    case = tmp_path / "planted.py"
    case.write_text(
        'GPU, P = False, 0\nMINS, EXTENTS, LAYOUT, INPUTS = [0], [4], "dense", {}\n'
        'x, output = hl.Var("x"), hl.Func("output")\noutput[x] = x + len(hl.__name__)\n'
    )
    run = python("-m", "tests.differential", "--out", tmp_path / "failures", "--replay", case)
    assert run.returncode == 1
    assert "wrong values" in run.stdout


@pytest.mark.parametrize(("layout", "offset"), [("dense", 6), ("leading", -1)])
def test_reading_one_byte_beyond_a_guarded_array_is_fatal(layout, offset):
    script = (
        "import ctypes; from tests.differential.buffers import GuardedArray\n"
        f"array = GuardedArray('uint8', [3, 2], {layout!r}).array\n"
        f"ctypes.string_at(array.ctypes.data, 6); print('inside', flush=True)\n"
        f"print(ctypes.string_at(array.ctypes.data + {offset}, 1))"
    )
    run = python("-c", script)
    assert (run.stdout, run.returncode < 0) == ("inside\n", True)


@pytest.mark.parametrize("layout", sorted(set(LAYOUTS)))
def test_a_guarded_array_gives_back_what_was_put_in_it(layout):
    guarded, values = GuardedArray("int16", [5, 4, 3], layout), contents("in", "int16", [0, 0, 0], [5, 4, 3])
    guarded.array[...] = values
    np.testing.assert_array_equal(guarded.take(), values)


def test_a_write_between_the_rows_of_a_guarded_array_is_noticed():
    guarded = GuardedArray("uint8", [5, 4], "padded")
    np.lib.stride_tricks.as_strided(guarded.array, (6,), (1,))[5] = 0
    assert guarded.take() is None


def test_an_input_has_the_same_values_wherever_its_region_starts():
    whole, part = contents("in", "float32", [-3, 0], [9, 6]), contents("in", "float32", [1, 2], [4, 3])
    np.testing.assert_array_equal(whole[2:5, 4:8], part)


def test_shrinking_keeps_only_what_the_failure_needs():
    text = next(text for text in map(program, range(100)) if text.count(".vectorize(") > 1)
    smaller = shrink(text, lambda candidate: ".vectorize(" in candidate)
    assert smaller.count(".vectorize(") == 1
    assert len(smaller) < len(text) / 2
