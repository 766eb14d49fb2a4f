"""Problems in the text format of "Bundle Adjustment in the Large", and made-up ones like them."""

from __future__ import annotations

import bz2
import codecs
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
_CAMERA, _POINT, _OBSERVATION = 9, 3, 4  # The numbers that a file has for each.


class Problem(NamedTuple):
    cameras: Array  # A quaternion (x, y, z, w), a translation, the focal length, k1 and k2.
    points: Array
    camera_indices: Array  # These three have a row for each observation.
    point_indices: Array
    pixels: Array

    def load_into(self, solver: Any) -> None:
        solver.set_Camera(self.cameras)
        solver.set_Point(self.points)
        solver.set_reprojection_camera(self.camera_indices)
        solver.set_reprojection_point(self.point_indices)
        solver.set_reprojection_pixel(self.pixels)


def with_quaternions(cameras: Array) -> Array:
    """A file has each rotation as its axis times its angle."""
    angles = np.linalg.norm(cameras[:, :3], axis=1, keepdims=True)
    return np.hstack([cameras[:, :3] * np.sinc(angles / (2 * np.pi)) / 2, np.cos(angles / 2), cameras[:, 3:]])


def _ends_short(numbers: list[bytes]) -> bool:
    """Part of a number is a number too. But the published files give all of their variables one width."""
    widths = [len(number.removeprefix(b"-")) for number in numbers]
    return len(set(widths[:-1])) == 1 and widths[-1] < widths[0]


def read(path: str | Path) -> Problem:
    """The file may be compressed with bzip2. Raises ValueError if it is cut short or is anything else."""
    data = Path(path).read_bytes()
    try:
        data = bz2.decompress(data) if data.startswith(b"BZh") else data
    except (OSError, ValueError):
        raise ValueError(f"{path}: its bzip2 data is truncated or damaged") from None
    words = data.removeprefix(codecs.BOM_UTF8).split()
    if len(words) < 3 or not all(word.isdigit() for word in words[:3]):
        raise ValueError(f"{path}: a BAL file starts with the numbers of cameras, points and observations")
    cameras, points, observations = map(int, words[:3])
    sizes = [observations * _OBSERVATION, cameras * _CAMERA, points * _POINT]
    if len(words) - 3 != sum(sizes):
        fault = "is truncated" if len(words) - 3 < sum(sizes) else "is too long"
        raise ValueError(
            f"{path}: it {fault}: its first line promises {sum(sizes)} numbers, and {len(words) - 3} follow"
        )
    if not data[-1:].isspace() and _ends_short(words[3 + sizes[0] :]):
        raise ValueError(f"{path}: it is truncated: its last number is cut short")
    try:
        seen, poses, places = np.split(np.array(words[3:], dtype=float), np.cumsum(sizes[:2]))
    except ValueError:
        raise ValueError(f"{path}: it holds something that is not a number") from None
    seen = seen.reshape(-1, _OBSERVATION)
    indices = seen[:, :2]
    if (wrong := np.flatnonzero(~((indices >= 0) & (indices < (cameras, points)) & (indices % 1 == 0)).all(1))).size:
        raise ValueError(f"{path}: observation {wrong[0]} names a camera or a point that the file does not have")
    by_camera, by_point = indices.T.astype(np.uint32, order="C")
    poses = with_quaternions(poses.reshape(-1, _CAMERA))
    return Problem(poses, places.reshape(-1, _POINT), by_camera, by_point, seen[:, 2:].copy())


def project(cameras: Array, points: Array) -> Array:
    """The pixel of each point in the camera of the same row."""
    twice = 2 * np.cross(cameras[:, :3], points)
    seen = points + cameras[:, 3:4] * twice + np.cross(cameras[:, :3], twice) + cameras[:, 4:7]
    projected = -seen[:, :2] / seen[:, 2:]
    radius = (projected**2).sum(1, keepdims=True)
    return np.asarray(cameras[:, 7:8] * (1 + radius * (cameras[:, 8:9] + radius * cameras[:, 9:])) * projected)


def synthetic(camera_count: int = 24, point_count: int = 2000, sightings: int = 5, seed: int = 0) -> Problem:
    """Cameras in a ring look at a cloud, and neighbours share points. Pixels are off by 0.5, and the start by more."""
    random = np.random.default_rng(seed)
    cameras = np.zeros((camera_count, _CAMERA)) + np.array([0, 0, 0, 0, 0, -6, 500, -0.1, 0.01])
    cameras[:, 1] = np.linspace(-np.pi, np.pi, camera_count, endpoint=False)
    points = random.uniform(-2, 2, (point_count, _POINT))
    gaps = random.integers(1, max(camera_count // (4 * sightings), 1) + 1, (point_count, sightings))
    by_camera = ((random.integers(camera_count, size=(point_count, 1)) + gaps.cumsum(1)) % camera_count).ravel()
    by_point = np.repeat(np.arange(point_count), sightings)
    pixels = project(with_quaternions(cameras)[by_camera], points[by_point]) + random.normal(0, 0.5, (len(by_point), 2))
    cameras[:, :6] += random.normal(0, 0.02, (camera_count, 6))
    points += random.normal(0, 0.05, points.shape)
    return Problem(with_quaternions(cameras), points, by_camera.astype(np.uint32), by_point.astype(np.uint32), pixels)
