"""The functions and streams in generators/, beside NumPy."""

import itertools
import runpy

import numpy as np
import pytest

import forgeline as fl
from forgeline.driver.compile import compile_definition
from forgeline.lang import registry
from forgeline.lang.target import compiler_target
from tests.support.project import REPOSITORY

TARGETS = ["host", "host-cuda_emulated", pytest.param("host-cuda", marks=pytest.mark.gpu)]


def example(path):
    with registry.fresh_job():
        return runpy.run_path(str(REPOSITORY / "generators" / path), run_name="__main__")


def compiled(generator, target):
    with fl.GeneratorContext(fl.Target(target)):
        return generator().compile_to_callable()


def test_run_length_coding_finds_the_runs_and_is_reversible():
    coder = example("coding/runs.py")
    data = np.repeat(np.array([5, 0, 255, 0, 9], np.uint8), [3, 1, 600, 255, 2])
    assert list(coder["runs"](data)) == [(value, len(list(run))) for value, run in itertools.groupby(data)]
    assert list(coder["runs"](data[:0])) == []
    pairs, restored = np.zeros((20, 2), np.uint8), np.zeros_like(data)
    assert coder["pack_runs"](data, pairs) == 7
    assert coder["unpack_runs"](pairs[:7], restored) == len(data) and np.array_equal(restored, data)


@pytest.mark.parametrize("target", TARGETS)
def test_the_fractal_matches_numpy(target):
    steps = np.zeros((17, 45), np.int32)
    compiled(example("fractal/mandelbrot.py")["Mandelbrot"], target)(-2.0, -1.0, 0.0625, 40, steps)
    imaginary, real = (np.indices(steps.shape) * 0.0625 - [[[1]], [[2]]]).astype(np.float32)
    x, y, expected = np.zeros_like(real), np.zeros_like(real), np.zeros_like(steps)
    for _ in range(40):
        inside = x * x + y * y <= 4
        x, y = np.where(inside, x * x - y * y + real, x), np.where(inside, 2 * x * y + imaginary, y)
        expected += inside
    assert np.array_equal(steps, expected)


@pytest.mark.parametrize("target", TARGETS)
def test_each_pixel_follows_its_own_line(target):
    lines, light = example("raster/lines.py"), np.zeros((19, 43), np.uint8)
    compiled(lines["Shadows"], target)(20, 11, light)
    for y, x in np.ndindex(light.shape):
        pixels = np.array(list(lines["line"].py_func(20, 11, x, y)))
        assert np.abs(pixels - np.linspace((20, 11), (x, y), len(pixels))).max() <= 0.5 + 1e-9
        assert light[y, x] == 1020 // (4 + (pixels % 32 < 8).all(axis=1).sum())


@pytest.mark.parametrize("target", ["host", "host-cuda_emulated"])
def test_strips_give_what_filtering_the_whole_image_does(target):
    stream = example("strips/strips.py")["smooth_strips"]
    smooth = stream.compile_to_callable(target)
    for run, height, rows in [(smooth, 23, 5), (smooth, 8, 4), (smooth, 1, 3), (smooth, 3, 1), (stream.py_func, 7, 3)]:
        image = np.random.default_rng(height).integers(0, 256, (height + 2 * rows, 70), np.uint8)
        padded = np.pad(image[:height].astype(int), 1, "edge")
        columns = padded[:-2] + 2 * padded[1:-1] + padded[2:]
        incoming, outgoing, strips = image[:rows].copy(), np.zeros((rows, 70), np.uint8), []
        for number, ready in enumerate(run(incoming, outgoing, height), 1):
            strips.append(outgoing[:ready].copy())
            incoming[:] = np.resize(image[number * rows :], incoming.shape)
        assert np.array_equal(np.vstack(strips), (columns[:, :-2] + 2 * columns[:, 1:-1] + columns[:, 2:] + 8) >> 4)


@pytest.mark.parametrize("target", ["arm-32-linux", "riscv-64-linux", "wasm-32-wasmrt", "x86-64-windows", "arm-64-osx"])
def test_a_stream_compiles_for_other_platforms(target):
    definition = example("coding/runs.py")["runs"]._fl_entry.define(compiler_target(target, ""))
    assert b"runs_next" in compile_definition(definition, "runs")["object"]
