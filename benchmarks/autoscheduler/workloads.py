"""Arguments for the pipelines that have no schedule. At the usual width and height they match the estimates."""

from collections.abc import Callable

import numpy as np

from benchmarks.workloads import Argument, Workload, aligned, blank, noise, pixels, same_size, scene


def _unscheduled(name: str, arguments: Callable[[int, int], list[Argument]], tolerance: float = 0) -> Workload:
    return Workload(name, "../benchmarks/autoscheduler/pipelines.py", arguments, tolerance)


def _stereo(width: int, height: int) -> list[Argument]:
    left = pixels(scene(width, height), np.uint8)
    return [left, aligned(np.roll(left, 5, axis=1)), blank(np.uint8, height, width)]


def _depthwise(width: int, height: int) -> list[Argument]:
    columns, rows = width * 7 // 96 + (width < 96), height * 7 // 160 + (height < 160)
    weights = [noise(3, 3, 32, seed=1), noise(32, 16, seed=2)]
    return [noise(4, rows, columns, 32), *weights, blank(np.float32, 4, rows, columns, 16)]


def _residual(width: int, height: int) -> list[Argument]:
    shape = 64, max(height * 7 // 320, 3), max(width * 7 // 192, 5)
    return [noise(*shape), aligned(noise(2, 64, 64, 3, 3, seed=1) / 16), blank(np.float32, *shape)]


def _rotate(width: int, height: int) -> list[Argument]:
    image = pixels(scene(width, height, 3), np.uint8)
    return [aligned(image.transpose(1, 2, 0)), blank(np.uint8, width, height)]


def _guided_fit(width: int, height: int) -> list[Argument]:
    guide = scene(width, height)
    return [guide, aligned(np.sqrt(guide[::4, ::4])), blank(np.float32, height, width)]


def _gram(width: int, height: int) -> list[Argument]:
    columns, rows, depth = -(-width * 2 // 3), -(-height * 2 // 5), -(-width // 3)
    return [noise(rows, depth), noise(columns, depth, seed=1), blank(np.float32, rows, columns)]


UNSCHEDULED = (
    _unscheduled("stencils", lambda w, h: same_size(pixels(scene(w, h), np.uint16))),
    _unscheduled("disc_maximum", lambda w, h: same_size(scene(w, h))),
    _unscheduled("stereo", _stereo),
    _unscheduled("histogram", lambda w, h: same_size(pixels(scene(w, h), np.uint8))),
    _unscheduled("stretch", lambda w, h: same_size(scene(w, h)), 1e-6),
    _unscheduled("box_sums", lambda w, h: same_size(pixels(scene(w, h), np.uint8))),
    _unscheduled("softmax", lambda w, h: same_size(scene(w, h)), 1e-5),
    _unscheduled("depthwise", _depthwise, 1e-4),
    _unscheduled("residual", _residual, 1e-4),
    _unscheduled("fft", lambda w, h: same_size(noise(256, -(-w * 8 // 3))), 1e-4),
    _unscheduled("rotate", _rotate),
    _unscheduled("guided_fit", _guided_fit, 1e-3),
    _unscheduled("gram", _gram, 1e-3),
)
