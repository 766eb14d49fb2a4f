"""Correct the drift of a path: `python -m generators.pose_chain.track [log.txt]`.

Each line of a log is one move: the turn in radians, the distance ahead and the distance to the left; and then, where
there was a fix after that move, its x and y. The path starts at the origin, heading along x.
"""

import argparse
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from generators.pose_chain.pose_chain import pose_chain

Array = NDArray[Any]
MOVE_ERRORS, FIX_ERROR = np.array([0.005, 0.02, 0.02]), 0.5  # Standard deviations.


class Log(NamedTuple):
    moves: Array
    fixed_poses: Array
    fixes: Array


def as_poses(angles: Array, positions: Array) -> Array:
    return np.column_stack([np.cos(angles), np.sin(angles), positions])


def dead_reckoning(moves: Array) -> Array:
    headings = np.concatenate([[0], moves[:, 0].cumsum()])
    places = np.concatenate([[0], (np.exp(1j * headings[:-1]) * (moves[:, 1] + 1j * moves[:, 2])).cumsum()])
    return as_poses(headings, np.column_stack([places.real, places.imag]))


def synthetic(count: int = 2000, seed: int = 0) -> tuple[Log, Array]:
    """And the true poses."""
    random = np.random.default_rng(seed)
    moves = np.column_stack([0.03 * np.sin(np.arange(count) / 60), np.ones(count), np.zeros(count)])
    truth, fixed = dead_reckoning(moves), np.arange(25, count + 1, 25)
    return Log(random.normal(moves, MOVE_ERRORS), fixed, random.normal(truth[fixed, 2:], FIX_ERROR)), truth


def read(path: str) -> Log:
    rows = []
    for number, line in enumerate(Path(path).read_text("utf-8-sig", "replace").splitlines(), 1):
        try:
            rows += [[float(word) for word in line.split()]] if line.strip() else []
        except ValueError as error:
            raise ValueError(f"{path}:{number}: {error}") from None
        if len(line.split()) not in (0, 3, 5):
            raise ValueError(f"{path}:{number}: a move is 3 numbers, or 5 with a fix")
    fixed = np.array([pose for pose, row in enumerate(rows, 1) if len(row) == 5], int)
    return Log(np.reshape([row[:3] for row in rows], (-1, 3)), fixed, np.array([rows[pose - 1][3:] for pose in fixed]))


def correct(log: Log, solver: Any) -> tuple[Any, Array]:
    solver.set_Pose2(dead_reckoning(log.moves))
    solver.fix_Pose2([0])
    solver.set_odometry_motion(as_poses(log.moves[:, 0], log.moves[:, 1:]))
    solver.set_odometry_weights(1 / MOVE_ERRORS)
    solver.set_fix_pose(log.fixed_poses)
    solver.set_fix_position(log.fixes)
    solver.set_fix_weight(1 / FIX_ERROR)
    return solver.solve(), solver.get_Pose2()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", nargs="?", help="without one, a log is made up")
    parser.add_argument("--target", default="host", help="such as host-cuda")
    options = parser.parse_args()
    try:
        log = read(options.file) if options.file else synthetic()[0]
        summary, poses = correct(log, pose_chain(options.target))
    except (OSError, ValueError, RuntimeError) as error:
        sys.exit(str(error))
    costs = f"from {summary.initial_cost:.2f} to {summary.final_cost:.2f}"
    print(f"The cost went {costs} in {summary.iterations} iterations; stopped by {summary.reason}.")
    print(
        f"The path ends at {poses[-1, 2:].round(2)}; odometry alone says {dead_reckoning(log.moves)[-1, 2:].round(2)}."
    )
    sys.exit(summary.reason == "nan")


if __name__ == "__main__":
    main()
