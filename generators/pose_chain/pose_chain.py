"""A vehicle's path over the ground, from its odometry and from occasional fixes of its position."""

from typing import Annotated

from forgeline.lang import element as el


@el.factor
def odometry(
    poses: Annotated[el.Pair[el.Pose2], el.TunablePair],
    motion: Annotated[el.Pose2, el.ConstantSequential],
    weights: Annotated[el.V3, el.ConstantUnique],
) -> el.V3:
    before, after = poses
    return el.V3(motion.local_coordinates(before.between(after))).multiply_elementwise(weights)


@el.factor(loss=el.Huber(2.0))
def fix(
    pose: Annotated[el.Pose2, el.TunableShared],
    position: Annotated[el.V2, el.ConstantSequential],
    weight: Annotated[el.Scalar, el.ConstantUnique],
) -> el.V2:
    return el.V2((pose.t - position) * weight)


pose_chain = el.solver("pose_chain", [odometry, fix], dtype="float64", doc="Fit a path to its odometry and its fixes.")
