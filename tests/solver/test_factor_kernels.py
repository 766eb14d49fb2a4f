import numpy as np
import pytest

from forgeline.lang import element as el
from forgeline.lang import registry
from tests.solver import survey

DATA = survey.random_data(3, 12, 5, 90, 0)


def dense(position, names):
    """One factor's residuals, and its weighted gradient and JᵀJ, with where each class starts in them."""
    rows, _, slope = survey.residuals(DATA)[position]
    ends = np.cumsum([0, *(len(DATA[name]) * size for name, size in survey.VARIABLES.items())])
    moved = [
        [survey.residuals(survey.moved_by(DATA, axis * h))[position][0] for h in (1e-6, -1e-6)]
        for axis in np.eye(ends[-1])
    ]
    jacobian = np.column_stack([(ahead - behind).ravel() / 2e-6 for ahead, behind in moved])
    weighted = jacobian.T * np.repeat(slope((rows**2).sum(1)), rows.shape[1])
    places = {
        name: np.arange(ends[k], ends[k + 1]).reshape(len(DATA[name]), -1) for k, name in enumerate(survey.VARIABLES)
    }
    return rows, weighted @ rows.ravel(), weighted @ jacobian, [places[name] for name in names]


def sighting_arguments():
    pose, beacon, mount = (el.shared_indices(DATA[f"sighting_{name}"]) for name in ("pose", "beacon", "mount_indices"))
    tables = [el.pack(DATA[name]) for name in ("Pose2", "sighting_seen", "Beacon", "sighting_mount", "sighting_weight")]
    return [tables[0], pose, tables[1], tables[2], beacon, tables[3], mount, tables[4]]


CASES = {
    "pair and unique": (
        0,
        ["Pose2", "Scale"],
        lambda: [el.pack(DATA[name]) for name in ("Pose2", "Scale", "step_move")],
    ),
    "shared, with a loss": (1, ["Pose2", "Beacon"], sighting_arguments),
}


@pytest.mark.parametrize(("position", "names", "arguments"), CASES.values(), ids=CASES)
def test_a_factors_kernels_match_central_differences(position, names, arguments):
    factor, (rows, gradient, normal, places) = survey.FACTORS[position], dense(position, names)
    vector, loss = np.random.default_rng(0).normal(size=len(gradient)), survey.residuals(DATA)[position][1]

    def check(kernel, inputs, expected):
        """A unique variable's sums are plain scalars."""
        outputs = [np.zeros(each.shape[1]) if len(each) == 1 else el.pack(np.zeros(each.shape)) for each in expected]
        kernel(*arguments(), *map(el.pack, inputs), *outputs, len(rows))
        for found, each in zip(outputs, expected, strict=True):
            np.testing.assert_allclose(
                found[None] if found.ndim == 1 else el.unpack(found, each.shape[1]), each, atol=1e-6
            )

    with registry.fresh_job():
        check(factor.cost_kernel("total"), [], [np.array([[loss((rows**2).sum(1)).sum() / 2]])])
        assert list(registry.entries()) == ["total"]
    sums = [(gradient[own], normal[own[:, :, None], own[:, None]].reshape(len(own), -1)) for own in places]
    check(factor.linearize_kernel(), [], [rows, *sums[0], *sums[1]])
    check(factor.product_kernel(), [vector[own] for own in places], [(normal @ vector)[own] for own in places])
