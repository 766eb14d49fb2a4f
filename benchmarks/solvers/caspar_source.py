"""Have Caspar write its solver for the factor of generators/bundle, into the folder that the argument names."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import symforce

symforce.set_epsilon_to_number(1e-6)  # It must be set before the rest is imported.

import symforce.symbolic as sf  # noqa: E402
from symforce.caspar import CasparLibrary, memory  # noqa: E402


@dataclass
class Camera:
    pose: sf.Pose3
    calibration: sf.V3


class Point(sf.V3):  # type: ignore[misc]
    pass


class Pixel(sf.V2):  # type: ignore[misc]
    pass


def reprojection(
    camera: Annotated[Camera, memory.TunableShared],
    point: Annotated[Point, memory.TunableShared],
    pixel: Annotated[Pixel, memory.ConstantSequential],
) -> sf.V2:
    focal_length, k1, k2 = camera.calibration
    seen = camera.pose * point
    projected = -sf.V2(seen[:2]) / seen[2]
    radius = projected.squared_norm()
    return focal_length * (1 + radius * (k1 + radius * k2)) * projected - pixel


if __name__ == "__main__":
    library = CasparLibrary()
    library.add_factor(reprojection)
    library.generate(Path(sys.argv[1]), python_bindings=False)
