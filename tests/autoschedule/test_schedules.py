"""Automatic schedules give the right values at any size, and have the shape that makes each kind of pipeline fast."""

import runpy

import numpy as np
import pytest

import forgeline as fl
from benchmarks.autoscheduler.workloads import UNSCHEDULED
from benchmarks.workloads import largest_difference
from forgeline.lang import registry
from tests.autoschedule import random_pipelines
from tests.autoschedule.test_interface import apply, box_blur, box_sums
from tests.support.lowering import pixels

x, y, c = fl.vars("x y c")
TARGETS = ["host", "host-cuda_emulated"]


def compiled(output, target, **knobs):
    pipeline = fl.Pipeline(output)
    source = apply(pipeline, target, **knobs).schedule_source
    function = pipeline.compile_to_callable(pipeline.infer_arguments(), fl.Target(target))

    def run(*inputs, like):
        result = np.zeros_like(like)
        function(*inputs, result)
        return result

    return run, source


@pytest.mark.parametrize("target", TARGETS)
def test_a_stencil_is_fused_and_needs_no_more_input_at_any_size(target):
    run, source = compiled(box_blur()[1], target)
    assert "across.compute_at(down" in source
    for height, width in [(5, 5), (6, 75), (140, 13)]:
        data = pixels(height, width)
        np.testing.assert_array_equal(run(data, like=box_sums(data)), box_sums(data))


@pytest.mark.parametrize("target", TARGETS)
def test_a_product_is_blocked_and_right_when_it_is_smaller_than_a_block(target):
    a, b = fl.ImageParam(fl.Int(32), 2, "a"), fl.ImageParam(fl.Int(32), 2, "b")
    k, product = fl.RDom([(0, a.width())], "k").x, fl.Func("product")
    product[x, y] += a[k, y] * b[x, k]
    for matrix in (a, product):
        matrix.set_estimates([(0, 1024), (0, 1024)])
    run, source = compiled(product, target)
    assert "product_parts.compute_at(" in source and "unroll(y_copy)" in source
    for rows, depth, columns in [(1, 1, 1), (7, 5, 19), (70, 33, 130)]:
        left, right = pixels(rows, depth), pixels(depth, columns, seed=1)
        np.testing.assert_array_equal(run(left, right, like=left @ right), left @ right)


@pytest.mark.parametrize("features", ["avx2-fma", "avx512_skylake"])
@pytest.mark.parametrize("size", [2048, 4096])
def test_a_product_whose_operands_overflow_the_cache_still_has_its_sums_in_registers(features, size):
    a, b = fl.ImageParam(fl.Float(32), 2, "a"), fl.ImageParam(fl.Float(32), 2, "b")
    k, product = fl.RDom([(0, a.width())], "k").x, fl.Func("product")
    product[x, y] += a[k, y] * b[x, k]
    for matrix in (a, product):
        matrix.set_estimates([(0, size), (0, size)])
    source = apply(fl.Pipeline(product), f"x86-64-linux-{features}").schedule_source
    assert "product_parts.compute_at(" in source and "b_part.compute_at(" in source


def test_a_reduction_over_short_rows_gets_vectors_that_divide_them():
    image, weights = fl.ImageParam(fl.Float(32), 2, "image"), fl.ImageParam(fl.Float(32), 2, "weights")
    k, (sums, output) = fl.RDom([(0, 512)], "k").x, fl.funcs("sums output")
    sums[x, c] += image[x, k] * weights[k, c]
    output[x, c] = sums[x, c]
    pipeline = fl.Pipeline(output.set_estimates([(0, 28), (0, 4096)]))
    source = apply(pipeline, "x86-64-linux-avx512_skylake").schedule_source
    assert "sums.compute_at(output" in source and "split(x, x, x_copy, 28, guard)" in source


@pytest.mark.parametrize("target", TARGETS)
def test_a_histogram_is_counted_in_parts(target):
    image, counts = fl.ImageParam(fl.UInt(8), 2, "image"), fl.Func("counts")
    r = fl.RDom(image)
    counts[fl.i32(image[r.x, r.y])] += 1
    image.set_estimates([(0, 2000), (0, 2000)])
    run, source = compiled(counts.set_estimates([(0, 256)]), target)
    assert ".rfactor(" in source and (".atomic()" in source) == ("cuda" in target)
    data = pixels(150, 301, dtype=np.uint8)
    expected = np.bincount(data.ravel(), minlength=256).astype(np.int32)
    np.testing.assert_array_equal(run(data, like=expected), expected)


def test_what_depends_on_the_order_of_a_reduction_keeps_it():
    image, output = fl.ImageParam(fl.Float(32), 1, "image"), fl.Func("output")
    r = fl.RDom([(0, 1 << 18)]).x
    total = fl.Func("total")
    total[()] = 0.0
    total[()] = fl.strict_float(total[()] + image[r])
    output[x] = fl.select(x == 0, total[()], fl.f32(fl.argmax(image[r])[0]))
    run, _ = compiled(output.set_estimates([(0, 2)]), "host")
    data = pixels(1 << 18, dtype=np.float32) / 7
    expected = np.array([np.cumsum(data)[-1], data.argmax()], np.float32)
    np.testing.assert_array_equal(run(data, like=expected), expected)


@pytest.mark.parametrize("target", TARGETS)
def test_channels_are_unrolled_and_any_other_number_still_works(target):
    image, (gain, output) = fl.ImageParam(fl.Float(32), 3, "image"), fl.funcs("gain output")
    gain[x, y] = fl.sqrt(image[x, y, 0] + image[x + 1, y, 0]) / fl.sqrt(image[x, y, 0] + 1)
    output[x, y, c] = image[x, y, c] * gain[x, y]
    run, source = compiled(output.set_estimates([(0, 2000), (0, 2000), (0, 3)]), target)
    assert "unroll(c_copy)" in source
    for channels in (1, 3, 7):
        data = pixels(channels, 9, 38, dtype=np.float32)
        expected = data[..., :-1] * np.sqrt(data[0, :, :-1] + data[0, :, 1:]) / np.sqrt(data[0, :, :-1] + 1)
        np.testing.assert_allclose(run(data, like=expected), expected, rtol=1e-5)


@pytest.mark.parametrize("target", TARGETS)
def test_funcs_that_cannot_be_stored_are_not(target):
    """One gives coordinates, and one is read at places that have no bounds."""
    image, (source, squares, output) = fl.ImageParam(fl.Int(32), 1, "image"), fl.funcs("source squares output")
    source[x] = fl.i32(fl.sqrt(fl.f32(x * 4)))
    squares[x] = x * x + x * 3 + x % 7
    output[x] = image[source[x]] + image[source[x + 1]] + squares[image[x]]
    run, _ = compiled(output.set_estimates([(0, 100000)]), target, inlining=-4, **{"source.compute": "root"})
    data, at = pixels(50), np.sqrt(np.arange(51) * 4).astype(int)
    expected = data[at[:-1]] + data[at[1:]] + data * data + 3 * data + data % 7
    np.testing.assert_array_equal(run(data, like=expected), expected)


def softmax(data):
    raised = np.exp(data - data.max(1, keepdims=True))
    return raised / raised.sum(1, keepdims=True)


REFERENCES = {
    "softmax": softmax,
    "fft": lambda data: np.abs(np.fft.fft(data, axis=0)) ** 2 / 256,
    "gram": lambda a, b: a @ b.T,
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("workload", [each for each in UNSCHEDULED if each.name in REFERENCES], ids=lambda w: w.name)
def test_the_benchmarks_pipelines_match_numpy(workload, target):
    with registry.fresh_job(()):
        runpy.run_path(str(workload.path))
        function = fl.create_callable_from_generator(fl.Target(target), workload.name, {"autoscheduler": "auto"})
    *inputs, output = workload.arguments(131, 77)
    function(*inputs, output)
    assert largest_difference(output, REFERENCES[workload.name](*inputs)) <= workload.tolerance


@pytest.mark.parametrize("seed", range(8))
def test_a_random_pipeline_gives_the_same_values_from_the_same_input(seed):
    assert random_pipelines.judge(seed) is None
