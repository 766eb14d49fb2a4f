"""The pipelines of generators/, each with arguments of any size and the agreement expected of its results."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

ROOT = Path(__file__).resolve().parent.parent
WIDTH, HEIGHT = 1536, 2560

Array = NDArray[Any]
Argument = Array | np.generic


@dataclass(frozen=True)
class Workload:
    name: str  # Of the generator or alias.
    source: str
    arguments: Callable[[int, int], list[Argument]]  # From a width and a height; the last is the output.
    tolerance: float = 0  # The largest difference that reordered float arithmetic and approximate maths may make.
    many_registers: bool = False  # Whether its GPU threads need more than the 64 that Halide allows by default.
    operations: float = 0  # On floats, at the usual size, where they and not the bytes set the speed.

    @property
    def path(self) -> Path:
        return ROOT / "generators" / self.source


def noise(*shape: int, seed: int = 0) -> Array:
    """Uniform from -1 to 1."""
    return aligned(np.random.default_rng(seed).random(shape, dtype=np.float32) * 2 - 1)


def scene(width: int, height: int, channels: int | None = None) -> Array:
    """Like a photograph in what matters to tables and gathers: gradients, edges and a little noise, from 0 to 1."""
    x, y = np.arange(width, dtype=np.float32), np.arange(height, dtype=np.float32)[:, None]
    tint = np.arange(channels or 1, dtype=np.float32)[:, None, None]
    gradients = np.sin(x / 53 + tint) * np.cos(y / 71 - tint)
    edges = np.sign(np.sin(x / 17)) * np.sign(np.cos(y / 11))
    image = 0.5 + 0.3 * gradients + 0.15 * edges + 0.04 * noise(channels or 1, height, width)
    return aligned(image if channels else image[0])


def pixels(image: Array, dtype: type[np.unsignedinteger], white: int | None = None) -> Array:
    return aligned((image * (white or np.iinfo(dtype).max)).astype(dtype))


def aligned(array: Array) -> Array:
    """A copy that starts on a cache line, so that neither side depends on NumPy's allocator for its luck."""
    memory = np.empty(array.nbytes + 64, np.uint8)
    start = -memory.ctypes.data % 64
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def blank(dtype: type[np.generic], *shape: int) -> Array:
    return aligned(np.zeros(shape, dtype))


def same_size(image: Array, *scalars: np.generic) -> list[Argument]:
    return [image, *scalars, blank(image.dtype.type, *image.shape)]


def _local_laplacian(width: int, height: int) -> list[Argument]:
    return same_size(pixels(scene(width, height, 3), np.uint16), np.int32(8), np.float32(1), np.float32(0.875))


def _interpolate(width: int, height: int) -> list[Argument]:
    image = scene(width, height, 4)
    image[3] = np.clip(4 * image[3] - 1.5, 0, 1)
    image[3, 0, 0] = 1
    return [image, blank(np.float32, 3, height, width)]


def _camera(width: int, height: int) -> list[Argument]:
    matrix = np.array([[1.625, -0.5, -0.125], [-0.25, 1.5, -0.25], [0, -0.625, 1.625]], np.float32)
    raw = pixels(scene(width, height), np.uint16, white=1023)
    return [raw, matrix, np.int32(16), np.float32(2.25), blank(np.uint8, 3, height, width)]


def _resize(width: int, height: int) -> list[Argument]:
    output = blank(np.uint8, 3, -(-height * 5 // 8), -(-width * 5 // 8))
    return [pixels(scene(width, height, 3), np.uint8), np.float32(5 / 8), output]


def _conv_layer(width: int, height: int) -> list[Argument]:
    columns, rows = max(width // 16, 9), max(height // 40, 3)
    weights = aligned(noise(3, 3, 128, 128, seed=1) / 32)
    return [noise(4, rows + 2, columns + 2, 128), weights, noise(128, seed=2), blank(np.float32, 4, rows, columns, 128)]


def _matmul(width: int, height: int) -> list[Argument]:
    columns, depth = -(-width // 4) * 4, -(-width // 12) * 4
    return [noise(height, depth), noise(depth, columns, seed=1), blank(np.float32, height, columns)]


WORKLOADS = (
    Workload("blur", "blur/blur.py", lambda w, h: same_size(pixels(scene(w, h), np.uint16))),
    Workload(
        "unsharp", "enhance/unsharp.py", lambda w, h: same_size(pixels(scene(w, h, 3), np.uint8), np.float32(1.5)), 1
    ),
    Workload("equalize", "enhance/equalize.py", lambda w, h: same_size(pixels(scene(w, h, 3), np.uint8))),
    Workload("bilateral_grid", "denoise/bilateral_grid.py", lambda w, h: same_size(scene(w, h), np.int32(8)), 1e-5),
    # A brightness that rounds to the next entry of the detail table moves a dark pixel by up to 0.2 %.
    Workload("local_laplacian", "enhance/local_laplacian.py", _local_laplacian, 128),
    Workload("interpolate", "resample/interpolate.py", _interpolate, 1e-5),
    Workload("harris", "features/harris.py", lambda w, h: [scene(w, h, 3), blank(np.float32, h, w)], 1e-6),
    Workload(
        "nl_means",
        "denoise/nl_means.py",
        lambda w, h: same_size(scene(w, h, 3), np.float32(0.125)),
        1e-4,
        # At each of 49 offsets: a distance (8), two box filters (12), an exponential (14) and the sums (7).
        operations=WIDTH * HEIGHT * 49 * 41,
    ),
    Workload("camera", "camera/camera.py", _camera, 1),
    Workload("resize", "resample/resize.py", _resize, 1),
    Workload("iir_blur", "blur/iir_blur.py", lambda w, h: same_size(scene(w, h, 3), np.float32(0.125)), 1e-5),
    Workload("conv_layer", "linear/conv_layer.py", _conv_layer, 1e-4, True, 2 * 4 * 64 * 96 * 9 * 128**2),
    Workload("matmul_aligned", "linear/matmul.py", _matmul, 1e-3, True, 2 * WIDTH * HEIGHT * 512),
)


def bytes_of(arguments: Sequence[Argument]) -> int:
    return sum(argument.nbytes for argument in arguments)


def named(patterns: Sequence[str]) -> list[Workload]:
    """The workloads whose names hold any of `patterns`; a whole name selects only itself; no pattern, all."""
    names = [workload.name for workload in WORKLOADS]
    chosen = set() if patterns else set(names)
    for pattern in patterns:
        matches = [pattern] if pattern in names else [name for name in names if pattern in name]
        if not matches:
            raise LookupError(f"no pipeline is named like {pattern!r}; choose from {', '.join(names)}")
        chosen.update(matches)
    return [workload for workload in WORKLOADS if workload.name in chosen]


def largest_difference(first: Array, second: Array) -> float:
    """Infinite if either holds a NaN."""
    difference = np.abs(np.subtract(first, second, dtype=np.float64)).max()
    return float(np.nan_to_num(difference, nan=np.inf, posinf=np.inf))
