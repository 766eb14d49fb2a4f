"""A problem with every kind of argument, as factors and again in plain NumPy."""

from typing import Annotated

import numpy as np

from forgeline.lang import element as el


class Beacon(el.V2):
    pass


class Scale(el.Scalar):
    pass


class Profile(el.Vector(18)):
    """Too large to be preconditioned whole."""


@el.factor
def step(
    poses: Annotated[el.Pair[el.Pose2], el.TunablePair],
    scale: Annotated[Scale, el.TunableUnique],
    move: Annotated[el.V3, el.ConstantSequential],
):
    relative = poses[0].between(poses[1])
    return relative.R.to_angle() - move[0], relative.t * scale - move[1:]


@el.factor(loss=el.Cauchy(0.7))
def sighting(
    pose: Annotated[el.Pose2, el.TunableShared],
    seen: Annotated[el.V2, el.ConstantSequential],
    beacon: Annotated[Beacon, el.TunableShared],
    mount: Annotated[el.V2, el.ConstantShared],
    weight: Annotated[el.Scalar, el.ConstantUnique],
) -> el.V2:
    return (pose.inverse() * beacon - mount - seen) * weight


@el.factor(loss=el.Huber(0.3))
def tie(
    a: Annotated[el.Pose2, el.TunableShared],
    b: Annotated[el.Pose2, el.TunableShared],
    length: Annotated[el.Scalar, el.ConstantIndexed],
) -> el.Scalar:
    return (a.t - b.t).norm() - length


@el.factor
def smooth(profile: Annotated[Profile, el.TunableUnique], scale: Annotated[Scale, el.TunableUnique]):
    return profile[1:] - profile[:-1], profile[0] - scale, scale - 1


FACTORS = [step, sighting, tie, smooth]
VARIABLES = {"Pose2": 3, "Scale": 1, "Beacon": 2, "Profile": 18}


def plane(array):
    return array[:, 0] + 1j * array[:, 1]


def flat(numbers):
    return np.column_stack([numbers.real, numbers.imag])


def residuals(data):
    """For each factor: its residuals, and the loss and its slope as functions of their squared norms."""
    turn, place, scale = plane(data["Pose2"]), plane(data["Pose2"][:, 2:]), data["Scale"][0, 0]
    count, at, profile = len(data["step_move"]), data["sighting_pose"], data["Profile"][0]
    moved = np.column_stack([np.angle(turn[1:] / turn[:-1]), flat(np.diff(place) / turn[:-1] * scale)])
    seen = flat((plane(data["Beacon"])[data["sighting_beacon"]] - place[at]) / turn[at])
    seen -= data["sighting_mount"][data["sighting_mount_indices"]] + data["sighting_seen"]
    tied = abs(place[data["tie_a"]] - place[data["tie_b"]])[:, None] - data["tie_length"][data["tie_length_indices"]]
    plain = (lambda s: s, np.ones_like)
    cauchy = (lambda s: 0.49 * np.log1p(s / 0.49), lambda s: 1 / (1 + s / 0.49))
    huber = (lambda s: np.where(s < 0.09, s, 0.6 * s**0.5 - 0.09), lambda s: 0.3 / np.maximum(s**0.5, 0.3))
    return [
        (moved[:count] - data["step_move"], *plain),
        (seen * data["sighting_weight"][0, 0], *cauchy),
        (tied, *huber),
        (np.array([[*np.diff(profile), profile[0] - scale, scale - 1]]), *plain),
    ]


def cost(data):
    return sum(loss((rows**2).sum(1)).sum() for rows, loss, _ in residuals(data)) / 2


def moved_by(data, step):
    ends = np.cumsum([len(data[name]) * size for name, size in VARIABLES.items()])
    parts = {
        name: part.reshape(-1, VARIABLES[name]) for name, part in zip(VARIABLES, np.split(step, ends), strict=False)
    }
    poses, own = data["Pose2"], parts.pop("Pose2")
    poses = np.hstack([flat(plane(poses) * np.exp(1j * own[:, 0])), poses[:, 2:] + own[:, 1:]])
    return data | {"Pose2": poses} | {name: data[name] + part for name, part in parts.items()}


def damped_step(data, damping, fixed):
    """One exact step of Levenberg-Marquardt, from central differences and a dense matrix."""
    roots = [slope((rows**2).sum(1, keepdims=True)) ** 0.5 for rows, _, slope in residuals(data)]

    def weighted(step):
        found = residuals(moved_by(data, step))
        return np.concatenate([(rows * root).ravel() for (rows, *_), root in zip(found, roots, strict=True)])

    is_free = [np.repeat(~np.isin(range(len(data[name])), fixed.get(name, [])), n) for name, n in VARIABLES.items()]
    axes = np.eye(sum(map(len, is_free)))[np.concatenate(is_free)]
    jacobian = np.column_stack([(weighted(axis * 1e-6) - weighted(axis * -1e-6)) / 2e-6 for axis in axes])
    normal = jacobian.T @ jacobian
    normal += np.diag(damping * np.maximum(np.diag(normal), 1e-6))
    return moved_by(data, np.linalg.solve(normal, -jacobian.T @ weighted(axes[0] * 0)) @ axes)


def random_data(seed, poses, beacons, sightings, ties):
    """The first pose and the first beacon are in half of the sightings, and the last beacon is in none."""
    random = np.random.default_rng(seed)
    angles, first = np.cumsum(random.normal(0, 0.3, poses)), random.integers(poses, size=ties)

    def skewed(limit):
        return random.integers(limit, size=sightings) * random.integers(2, size=sightings)

    data = {
        "Pose2": np.hstack([flat(np.exp(1j * angles)), random.normal(0, 1, (poses, 2)).cumsum(0)]),
        "Scale": np.array([[1.1]]),
        "Beacon": random.normal(0, 3, (beacons, 2)),
        "Profile": random.normal(1, 0.1, (1, 18)),
        "step_move": np.zeros((poses - 1, 3)),
        "sighting_pose": skewed(poses),
        "sighting_beacon": skewed(max(beacons - 1, 1)),
        "sighting_seen": np.zeros((sightings, 2)),
        "sighting_mount": random.normal(0, 0.2, (3, 2)),
        "sighting_mount_indices": skewed(3),
        "sighting_weight": np.array([[1.0]]),
        "tie_a": first,
        "tie_b": (first + random.choice([1, -1, 3], ties)) % poses,
        "tie_length": np.zeros((ties, 1)),
        "tie_length_indices": np.arange(ties),
    }
    for name, (rows, *_) in zip(("step_move", "sighting_seen", "tie_length"), residuals(data), strict=False):
        data[name] = random.normal(rows, 0.25)
    order = random.permutation(ties)
    return data | {
        "tie_length": data["tie_length"][order],
        "tie_length_indices": np.argsort(order),
        "sighting_weight": np.array([[1.5]]),
    }


def load(solver, data, fixed=None):
    for name, array in data.items():
        getattr(solver, f"set_{name}")(array)
    for name in VARIABLES:
        getattr(solver, f"fix_{name}")((fixed or {}).get(name, []))
    return solver


def values(solver):
    return {name: getattr(solver, f"get_{name}")() for name in VARIABLES}
