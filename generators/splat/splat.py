"""Draw a cloud of coloured particles: project each one, share its colour among four pixels, and set the exposure."""

from typing import Annotated

from forgeline.lang import element as el


@el.kernel
def project_particles(
    view: Annotated[el.Pose3, el.ReadUnique], position: Annotated[el.V3, el.ReadSequential]
) -> Annotated[el.V2, el.WriteSequential]:
    """Where a camera sees each particle, on a plane at a distance of 1."""
    seen = view.inverse() * position
    depth = el.max(seen[2], el.epsilon())
    return el.V2(seen[0] / depth, seen[1] / depth)


@el.kernel
def splat(
    point: Annotated[el.V3, el.ReadShared],
    weight: Annotated[el.Scalar, el.ReadSequential],
) -> tuple[Annotated[el.V3, el.AddSharedSum], Annotated[el.Scalar, el.WriteSum]]:
    """Add weighted points to cells, and total the weights. Many elements may name one point, or one cell."""
    return point * weight, weight


@el.kernel
def expose(
    light: Annotated[el.V3, el.ReadSequential], total: Annotated[el.Scalar, el.ReadUnique], *, gain: float = 60000.0
) -> Annotated[el.V3, el.WriteSequential(after="light")]:
    """From sums of colours to brightnesses below 1, in place. `total` is the weight of all the particles."""
    return el.V3(*(el.sqrt(1 - el.exp(-channel * (gain / total))) for channel in light))
