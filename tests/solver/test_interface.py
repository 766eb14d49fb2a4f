"""Stopping, progress and bad input, on a small curve fit."""

import copy
import subprocess
import sys
import warnings
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pytest

import forgeline as fl
from forgeline.contract.errors import ForgelineError
from forgeline.contract.host import host_target
from forgeline.lang import element as el
from forgeline.lang import registry


@dataclass
class Curve:
    height: el.Scalar
    shift: el.Scalar


@el.factor
def sample(
    curve: Annotated[Curve, el.TunableShared], point: Annotated[el.V2, el.ConstantSequential], *, power: float = 0.5
) -> el.Scalar:
    return curve.height * (point.x + curve.shift) ** power - point.y


with registry.fresh_job():
    FIT = el.solver("fit", [sample])

TARGETS = ["host", "host-cuda-cuda_emulated", pytest.param("host-cuda", marks=pytest.mark.gpu)]
X = np.linspace(1, 5, 50)


def loaded(start=(1.0, 1.0), target="host", y=3 * np.sqrt(X + 0.5)):  # noqa: B008
    solver = FIT(target)
    solver.set_Curve([start])
    solver.set_sample_curve(np.zeros(len(X), int))
    solver.set_sample_point(np.column_stack([X, y]))
    return solver


@pytest.mark.parametrize("target", TARGETS)
def test_it_finds_the_curve_in_float32_and_reports_each_iteration(target):
    solver, heard = loaded(target=target), []
    summary = solver.solve(progress=heard.append)
    assert summary.converged
    np.testing.assert_allclose(solver.get_Curve(), [[3, 0.5]], atol=1e-4)
    assert [now.iteration for now in heard] == list(range(1, summary.iterations + 1))
    assert [now.cost for now in heard] == sorted((now.cost for now in heard), reverse=True)
    assert heard[-1].cost == summary.final_cost < 1e-9 < summary.initial_cost


@pytest.mark.parametrize("target", TARGETS)
def test_a_step_into_nan_stops_and_keeps_the_last_good_state(target):
    solver, states = loaded((1.0, 0.0), target, y=3 * np.sqrt(np.maximum(X - 1.6, 0))), []
    summary = solver.solve(initial_damping=100, progress=lambda now: states.append((now, solver.get_Curve())))
    assert (summary.reason, summary.converged) == ("nan", False)
    (good, before), (bad, _) = states[-2:]
    assert np.isnan(bad.trial_cost) and summary.final_cost == good.cost < summary.initial_cost
    np.testing.assert_array_equal(solver.get_Curve(), before)


@pytest.mark.parametrize(("start", "iterations"), [((1, -2), 0), ((np.inf, 1), 0), ((1, -1), 1)])
def test_nan_in_the_first_cost_or_in_a_derivative_leaves_the_start_alone(start, iterations):
    solver = loaded(start)
    summary = solver.solve()
    assert (summary.reason, summary.iterations) == ("nan", iterations)
    np.testing.assert_array_equal(solver.get_Curve(), [start])
    solver.set_Curve([[1, 1]])
    assert solver.solve().converged


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"max_iterations": 0}, "max_iterations"),
        ({"max_iterations": 2}, "max_iterations"),
        ({"target_cost": 10}, "target_cost"),
        ({"gradient_tolerance": 1}, "gradient_tolerance"),
        ({"step_tolerance": 0.01}, "step_tolerance"),
        ({}, "cost_tolerance"),
        ({"progress": lambda now: now.iteration == 2}, "callback"),
        ({"cost_tolerance": 0, "step_tolerance": 0, "gradient_tolerance": 0}, "no_progress"),
    ],
)
def test_each_option_stops_it_for_its_own_reason(options, reason):
    summary = loaded(y=3 * np.sqrt(X + 0.5) + np.sin(9 * X) / 9).solve(**options)
    assert (summary.reason, summary.iterations) == (reason, options.get("max_iterations", summary.iterations))


def test_with_no_factors_or_no_free_variables_nothing_moves():
    solver = loaded()
    solver.fix_Curve(np.array([True]))
    assert solver.solve().converged
    solver.fix_Curve([])
    solver.set_sample_curve([])
    solver.set_sample_point([])
    assert solver.solve().final_cost == 0
    np.testing.assert_array_equal(solver.get_Curve(), [[1, 1]])


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda s: s.set_sample_curve([0] * 49 + [1]), "Index 49 of sample_curve is 1, but there are only 1 of Curve"),
        (lambda s: s.set_sample_curve([0] * 49), "curve has 49 and point has 50"),
        (lambda s: s.set_sample_curve([-1]), "index -1"),
        (lambda s: s.set_sample_curve([2**32]), "index 4294967296"),
        (lambda s: s.set_sample_curve([0.5]), "needs integers"),
        (lambda s: s.set_Curve(np.ones((1, 3))), r"shape \(count, 2\), not \(1, 3\)"),
        (lambda s: s.set_Curve([]), "there are only 0 of Curve"),
        (lambda s: s.fix_Curve([3]), "Index 0 of fix_Curve is 3"),
        (lambda s: s.solve(initial_damping=np.nan), "initial_damping must be at least 0"),
        (lambda s: s.solve(progress=lambda _: s.set_Curve([[1, 1]])), "Cannot call set_Curve during a solve"),
        (lambda s: s.solve(progress=lambda _: s.solve()), "Cannot call solve during a solve"),
        (lambda s: s.solve(progress=lambda _: s.destroy()), "Cannot call destroy during a solve"),
        (lambda s: s.destroy(), "was destroyed"),
        (lambda s: FIT().solve(), "Call set_Curve before solving"),
    ],
)
def test_bad_arrays_and_calls_are_errors(misuse, message):
    solver = loaded()
    with pytest.raises(ForgelineError, match=f"^fit: .*{message}"):
        misuse(solver)
        solver.solve()


def test_python_mistakes_raise_type_errors():
    with pytest.raises(TypeError, match="did you mean 'max_iterations'"):
        loaded().solve(max_iteration=1)
    with pytest.raises(TypeError, match="cannot be copied"):
        copy.copy(loaded())


def test_a_factors_param_is_a_param_of_its_solver():
    entry = FIT._fl_entry
    assert [param.name for param in entry.params] == ["dtype", "power"]
    assert entry.define(host_target(), {"power": 2}).identity != entry.define(host_target()).identity
    with pytest.raises(ForgelineError, match="did you mean 'power'"):
        entry.define(host_target(), {"powr": 2})


REFUSED = {
    "x: el.V2": "x: it has no accessor; .*TunableShared",
    "x: Annotated[el.V2, el.ReadShared]": "x: an argument of a factor is TunableShared",
    "x: Annotated[el.V2, el.TunablePair]": "x: TunablePair needs a pair",
    "x: Annotated[el.Pair[el.V2], el.TunableShared]": "needs TunablePair",
    "x: Annotated[int, el.TunableShared]": "int is not a value type",
    "x: Annotated[el.V2, el.ConstantShared]": "nothing to optimise",
    "x: Annotated[el.Rot3, el.TunableShared]": "a residual cannot be a Rot3",
    "x: Annotated[el.V3, el.TunableShared]": "declared as a V2, but has 3",
    "x: Annotated[el.Vector(200), el.TunableShared]": "at most 128 degrees of freedom",
}


@pytest.mark.parametrize(("parameter", "message"), REFUSED.items())
def test_a_bad_factor_is_refused_at_its_line(parameter, message, tmp_path):
    path = tmp_path / "bad.py"
    path.write_text(f"\n@el.factor\ndef f({parameter}) -> el.V2:\n    return x\nel.solver('s', [f])()\n")
    with registry.fresh_job(), pytest.raises(ForgelineError, match=message) as raised:
        exec(compile(path.read_text(), str(path), "exec"), {"el": el, "Annotated": Annotated, "__name__": "bad"})
    assert raised.value.site.file == str(path) and raised.value.site.line in (2, 3)


def test_a_factor_calls_a_kernel_as_its_plain_function():
    @el.kernel
    def predict(
        line: Annotated[el.V2, el.ReadUnique], x: Annotated[el.Scalar, el.ReadSequential]
    ) -> Annotated[el.Scalar, el.WriteSequential]:
        return line[0] * x + line[1]

    @el.factor
    def miss(line: Annotated[el.V2, el.TunableUnique], seen: Annotated[el.V2, el.ConstantSequential]):
        return predict(line, x=seen[0]) - seen[1]

    cost = np.zeros(1)
    miss.cost_kernel()(el.pack([[2.0, 1]]), el.pack([[1.0, 0], [2, 1]]), cost, 2)
    assert cost == (3**2 + 4**2) / 2


def test_listing_a_solver_shows_its_variables_and_warns_of_old_names(tmp_path):
    (tmp_path / "mean.py").write_text(
        "from typing import Annotated\nfrom forgeline.lang import element as el\n@el.factor\n"
        "def prior(x: Annotated[el.V2, el.Tunable]):\n    return x\nel.solver('mean', iter([prior]))\n"
    )
    command = [sys.executable, "-m", "forgeline", "list", tmp_path / "mean.py"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "mean.py:4: DeprecationWarning: Tunable is deprecated" in done.stderr
    assert [line.split()[1] for line in done.stdout.splitlines()[1:]] == ["dtype", "V2"]


def test_a_solver_takes_the_params_of_a_kernel():
    with registry.fresh_job():
        entry = el.solver("tolerant", [sample])._fl_entry
    plain, given = (entry.define(host_target(), each) for each in ({}, {"block_size": 64, "deterministic": True}))
    assert given.body == plain.body
    with pytest.raises(ForgelineError, match="power of two"):
        entry.define(host_target(), {"block_size": 65})


def test_the_old_names_of_two_accessors_work_and_warn():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")

        @el.factor
        def prior(x: Annotated[el.V2, el.Tunable], mean: Annotated[el.V2, el.Constant]) -> el.V2:
            return x - mean

    assert [(each.category, str(each.message), each.filename) for each in caught] == [
        (DeprecationWarning, "Tunable is deprecated; use TunableShared", __file__),
        (DeprecationWarning, "Constant is deprecated; use ConstantSequential", __file__),
    ]
    with registry.fresh_job():
        el.solver("mean", [prior], dtype="float64")
        solver = fl.create_callable_from_generator(fl.Target("host"), "mean")()
    solver.set_V2([[0, 0]])
    solver.set_prior_x([0, 0])
    solver.set_prior_mean([[1, 2], [3, 6]])
    solver.solve()
    np.testing.assert_allclose(solver.get_V2(), [[2, 4]], rtol=1e-6)


class Lens(el.V3):
    pass


class Point(el.V3):
    pass


@el.factor
def pixel(
    lens: Annotated[Lens, el.TunableShared],
    pose: Annotated[el.Pose3, el.TunableShared],
    point: Annotated[Point, el.TunableShared],
) -> el.V2:
    seen = pose * point
    return seen[:2] / seen.z * lens.x + lens[1:]


@pytest.mark.parametrize(("wanted", "expected"), [(None, ["Point"]), ([Lens], ["Lens"]), ([], [])])
def test_landmarks_are_eliminated_unless_the_user_says_otherwise(wanted, expected):
    with registry.fresh_job():
        pools = el.solver("s", [pixel], eliminate=wanted)._fl_entry.define(host_target()).body.pools
    assert [pool.name for pool in pools if pool.is_eliminated] == expected


@pytest.mark.parametrize(
    ("factors", "options", "message"),
    [
        ([], {}, "at least one factor"),
        ([pixel, pixel], {}, "two of these factors are named pixel"),
        ([loaded], {}, "marked with @el.factor"),
        ([pixel], {"eliminate": ["Pont"]}, "did you mean 'Point'"),
        ([pixel], {"eliminate": [Lens, Point]}, "cannot eliminate Lens: pixel would join"),
        ([pixel], {"dtype": "int8"}, "float32 or float64"),
    ],
)
def test_a_bad_solver_is_refused(factors, options, message):
    with registry.fresh_job(), pytest.raises(ForgelineError, match=message) as raised:
        el.solver("s", factors, **options)()
    assert raised.value.site.file == __file__


def test_a_solver_has_a_descriptor_that_finds_it():
    descriptor = FIT.descriptor
    assert (descriptor.module, descriptor.qualified_name, descriptor.argument_names) == (__name__, "fit", ("Curve",))
    assert descriptor.lookup_function() is FIT


def test_an_exact_fit_in_float32_stops_when_only_rounding_is_left():
    solver, heard = loaded(y=2.3 * np.sqrt(X + 0.7)), []
    assert solver.solve(progress=heard.append).converged
    np.testing.assert_allclose(solver.get_Curve(), [[2.3, 0.7]], atol=1e-5)
    assert sum(not now.is_accepted for now in heard if now.cost < 1e-10) <= 2
