"""Bundle adjustment with the camera model of "Bundle Adjustment in the Large"."""

from dataclasses import dataclass
from typing import Annotated

from forgeline.lang import element as el


@dataclass
class Camera:
    pose: el.Pose3  # From the world to the camera, which looks along -z.
    calibration: el.V3  # The focal length, and two coefficients of radial distortion.


class Point(el.V3):
    pass


@el.factor
def reprojection(
    camera: Annotated[Camera, el.TunableShared],
    point: Annotated[Point, el.TunableShared],
    pixel: Annotated[el.V2, el.ConstantSequential],
) -> el.V2:
    focal_length, k1, k2 = camera.calibration
    seen = camera.pose * point
    projected = -seen[:2] / seen.z
    radius = projected.squared_norm()
    return el.V2(focal_length * (1 + radius * (k1 + radius * k2)) * projected - pixel)


bundle = el.solver("bundle", [reprojection], dtype="float64", doc="Move cameras and points to fit what was seen.")
