import functools
import runpy

import numpy as np
import pytest

import forgeline as fl
from benchmarks import workloads
from benchmarks.workloads import WORKLOADS, Workload, largest_difference, pixels, same_size, scene
from forgeline.lang import registry
from tests.apps import references

ODD_SIZES = [(131, 77), (19, 9)]
TINY_SIZES = [(2, 3), (1, 1)]
PYRAMIDS = ("local_laplacian", "interpolate")  # The slowest to compile.
# These need a whole tile, and the product's is 32 columns wide with AVX-512.
LARGER_SIZES = {"camera": ODD_SIZES, "matmul_aligned": [(131, 77), (35, 9)]}


def like(original, alias, arguments=None):
    [workload] = workloads.named([original])
    return Workload(alias, workload.source, arguments or workload.arguments, workload.tolerance)


def unaligned_matrices(width, height):
    return [workloads.noise(height, 7), workloads.noise(7, width, seed=1), np.zeros((height, width), np.float32)]


def pointwise_layer(width, height):
    activations, weights, bias, output = workloads.named(["conv_layer"])[0].arguments(width, height)
    return [workloads.aligned(activations[:, 2:, 2:]), workloads.aligned(weights[:1, :1]), bias, output]


REFERENCES = {workload: getattr(references, workload.name.removesuffix("_aligned")) for workload in WORKLOADS}
ALIASES = {
    like("blur", "blur_5x5"): functools.partial(references.blur, radius=2),
    like("blur", "blur_rgb8", lambda w, h: same_size(pixels(scene(w, h, 3), np.uint8))): functools.partial(
        references.blur, radius=3
    ),
    like("unsharp", "unsharp_wide"): functools.partial(references.unsharp, sigma=3.0),
    like("equalize", "equalize_gently"): functools.partial(references.equalize, strength=0.5),
    like("bilateral_grid", "bilateral_grid_coarse"): functools.partial(references.bilateral_grid, cell=16),
    like("local_laplacian", "local_laplacian_shallow"): functools.partial(references.local_laplacian, levels=4),
    like("nl_means", "nl_means_quick"): functools.partial(references.nl_means, patch_radius=1, search_radius=2),
    like("resize", "resize_lanczos2"): functools.partial(references.resize, lobes=2),
    like("conv_layer", "conv_layer_1x1", pointwise_layer): references.conv_layer,
    like("matmul_aligned", "matmul", unaligned_matrices): references.matmul,
}


def compile_generator(workload, target, **params):
    with registry.fresh_job(()):
        runpy.run_path(str(workload.path))
        return fl.create_callable_from_generator(fl.Target(target), workload.name, params)


def assert_matches(function, workload, reference, size):
    *inputs, output = (a.item() if isinstance(a, np.generic) else a for a in workload.arguments(*size))
    function(*inputs, output)
    assert largest_difference(output, reference(*inputs, output.shape)) <= workload.tolerance, f"at {size}"


def each(cases):
    return pytest.mark.parametrize(("workload", "reference"), cases.items(), ids=[case.name for case in cases])


@each(REFERENCES)
def test_the_cpu_schedule_matches_numpy_at_odd_and_tiny_sizes(workload, reference):
    function = compile_generator(workload, "host")
    for size in LARGER_SIZES.get(workload.name, ODD_SIZES + TINY_SIZES):
        assert_matches(function, workload, reference, size)


@pytest.mark.parametrize("target", ["host", "host-cuda_emulated"])
@each({case: reference for case, reference in REFERENCES.items() if case.name not in PYRAMIDS})
def test_the_automatic_schedule_matches_numpy(workload, reference, target):
    assert_matches(compile_generator(workload, target, autoscheduler="auto"), workload, reference, ODD_SIZES[1])


@each(ALIASES)
def test_an_alias_matches_numpy_with_its_params(workload, reference):
    assert_matches(compile_generator(workload, "host"), workload, reference, ODD_SIZES[0])


@each(REFERENCES)
def test_the_cuda_schedule_matches_numpy_when_emulated(workload, reference):
    function = compile_generator(workload, "host-cuda_emulated")
    for size in [(70, 37), (19, 9)]:
        assert_matches(function, workload, reference, size)


@pytest.mark.gpu
@each(REFERENCES | ALIASES)
def test_the_cuda_schedule_matches_numpy_on_a_gpu(workload, reference):
    function = compile_generator(workload, "host-cuda")
    for size in ODD_SIZES:
        assert_matches(function, workload, reference, size)


def test_every_pipeline_and_alias_in_these_folders_has_a_reference():
    with registry.fresh_job(()):
        for source in sorted({file for workload in WORKLOADS for file in workload.path.parent.glob("*.py")}):
            runpy.run_path(str(source))
        assert set(registry.entries()) == {workload.name for workload in REFERENCES | ALIASES}
