"""A solver with every kind of argument, beside dense linear algebra."""

import numpy as np
import pytest

from forgeline.contract.host import host_target
from forgeline.ir.verifier import verify
from forgeline.lang import element as el
from forgeline.lang import registry
from forgeline.lang.definition import Definition
from forgeline.run.runtime_library import runtime
from tests.solver import survey

with registry.fresh_job():
    SURVEY = el.solver("survey", survey.FACTORS, dtype="float64")

EMULATED = "host-cuda-cuda_emulated"
TARGETS = ["host", EMULATED, pytest.param("host-cuda", marks=pytest.mark.gpu)]
SIZES = [(2, 1, 1, 0), (5, 0, 0, 2), (8, 4, 31, 5), (9, 40, 130, 9), (37, 9, 7000, 20)]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("sizes", SIZES, ids=str)
def test_one_step_is_that_of_the_dense_normal_equations(target, sizes):
    data = survey.random_data(sum(sizes), *sizes)
    fixed = {"Pose2": [1, sizes[0] // 2], "Beacon": [2]} if sizes[1] > 2 else {}
    expected = survey.damped_step(data, 0.05, fixed)
    solver = survey.load(SURVEY(target), data, fixed)

    summary = solver.solve(max_iterations=1, initial_damping=0.05, linear_tolerance=1e-9)

    assert summary.initial_cost == pytest.approx(survey.cost(data), rel=1e-12)
    assert summary.final_cost == pytest.approx(survey.cost(expected), rel=1e-6)
    for name, found in survey.values(solver).items():
        np.testing.assert_allclose(found, expected[name], atol=1e-6, err_msg=name)
        np.testing.assert_array_equal(found[fixed.get(name, [])], data[name][fixed.get(name, [])])


def test_it_converges_to_where_an_exact_step_gains_nothing():
    data, fixed = survey.random_data(0, 30, 12, 200, 10), {"Pose2": [0]}
    solver = survey.load(SURVEY(), data, fixed)
    summary = solver.solve(cost_tolerance=1e-12)
    best = data | survey.values(solver)
    assert summary.converged
    assert summary.final_cost == pytest.approx(survey.cost(best), rel=1e-12)
    assert summary.final_cost == pytest.approx(survey.cost(survey.damped_step(best, 1e-6, fixed)), rel=1e-9)


def test_the_result_is_the_same_on_any_number_of_threads_and_after_other_problems():
    data, solver, results = survey.random_data(1, 700, 900, 9000, 300), SURVEY(), []
    for threads in (1, 3):
        survey.load(solver, survey.random_data(threads, 5 * threads, 3, 40, 2), {"Pose2": [2]}).solve()
        previous = runtime().fl_set_num_threads(threads)
        summary = survey.load(solver, data).solve(max_iterations=3)
        runtime().fl_set_num_threads(previous)
        results.append((summary, solver.get_Pose2().tobytes(), solver.get_Beacon().tobytes()))
    assert results[0] == results[1]


@pytest.mark.parametrize("target", ["cuda-cuda_emulated", ""])
def test_its_definition_survives_a_file_and_lowers_to_sound_ir(target):
    definition = SURVEY._fl_entry.define(host_target().with_features(*filter(None, target.split("-"))))
    read = Definition.loads(*definition.dumps())
    assert read.signature == definition.signature
    assert [(pool.name, pool.is_eliminated, pool.is_chained) for pool in read.body.pools] == [
        ("Pose2", False, True),
        ("Scale", True, False),
        ("Beacon", True, False),
        ("Profile", False, False),
    ]
    verify(read.lower("survey"))


def test_a_long_chain_with_a_few_loops_does_not_stall():
    data = survey.random_data(2, 1500, 0, 0, 12)
    data["tie_b"] = (data["tie_a"] + 40) % 1500
    data["tie_length"] = np.zeros((12, 1))
    data["tie_length_indices"] = np.arange(12)
    data["step_move"] += survey.residuals(data)[0][0]
    data["tie_length"] += survey.residuals(data)[2][0]
    start = survey.moved_by(data, np.random.default_rng(0).normal(0, 0.02, 1500 * 3 + 19))
    summary = survey.load(SURVEY(), start | {"Scale": data["Scale"]}, {"Pose2": [0], "Scale": [0]}).solve(
        max_iterations=30
    )
    assert summary.converged and summary.linear_iterations < 1000
