"""Values fold to numbers when they are given numbers, so most of this needs no compiler."""

import math
from dataclasses import dataclass

import numpy as np
import pytest

from forgeline.contract.errors import ForgelineError
from forgeline.ir.visit import postorder
from forgeline.lang import element as el
from forgeline.lang.element.values import algebra, type_of_value, value_type

RANDOM = np.random.default_rng(0)
GROUPS = ["Rot2", "Rot3", "Pose2", "Pose3"]


def numbers(value):
    if isinstance(value, list | tuple):
        return np.array([float(each) for each in value])
    return numbers(type_of_value(value).to_storage(value))


def array(matrix):
    return numbers(matrix.to_flat_list()).reshape(matrix.shape)


def symbolic(kind, name="x"):
    kind = value_type(kind)
    return kind.from_storage([el.Scalar._symbol(f"{name}{k}") for k in range(kind.size)])


def at(value, given):
    """A symbolic value, with numbers in the place of its inputs."""
    pairs = (zip(type_of_value(key).to_storage(key), numbers(own), strict=True) for key, own in given)
    exprs = [each._expr for each in type_of_value(value).to_storage(value)]
    found = algebra.substituted(exprs, {key._expr: algebra.number(own) for each in pairs for key, own in each})
    return type_of_value(value).from_storage(list(map(el.Scalar, found)))


def operations(value):
    return sum(bool(node.args) for node in postorder([each._expr for each in value.to_storage()]))


def exponential(generator):
    return sum(np.linalg.matrix_power(generator, k) / math.factorial(k) for k in range(40))


def test_zeros_and_ones_cost_nothing_and_equal_parts_are_shared():
    v, rotation = symbolic(el.V3), symbolic(el.Rot3, "q")
    assert operations(el.Pose3() * v) == operations(el.Matrix.eye(3) * v + 0 * v) == 0
    assert operations(el.V3.unit_z().cross(v)) == 1
    assert operations(el.V2(v.x * v.y + 1, 1 + -v.y * -v.x)) == 2
    forward, backward = rotation.to_rotation_matrix(), rotation.inverse().to_rotation_matrix()
    assert operations(forward.row_join(backward)) == operations(forward)


def test_storage_is_by_columns_and_by_fields():
    @dataclass(frozen=True)
    class Record:
        weight: el.Scalar
        pose: el.Pose3
        block: el.Matrix(2, 3)

    record = value_type(Record).from_storage(list(map(el.Scalar, range(14))))
    assert numbers([record.weight, record.pose.R.q.w, record.pose.t.x, record.block[0, 1]]).tolist() == [0, 4, 5, 10]
    assert (
        numbers(el.Matrix([[1, 2], [3, 4]])).tolist() == numbers(el.Matrix(2, 2, [1, 2, 3, 4])).tolist() == [1, 3, 2, 4]
    )
    assert numbers(el.where(0, record, 7)).tolist() == [7] * 14


def test_vectors_are_sliced_iterated_and_subclassed():
    class Wide(el.Matrix(2, 3)):
        pass

    class Point(el.Vector(3)):
        pass

    point, wide = Point(1, 2, 3), Wide([[1, 2, 3], [4, 5, 6]])
    assert isinstance(point, el.V3) and isinstance(wide, el.Matrix(2, 3)) and type(np.float32(2) * point) is Point
    wide[1, 1:] = point[:2].T
    assert array(wide).tolist() == [[1, 2, 3], [4, 1, 2]]
    assert numbers([*el.V2(point[1:]), point[-1], *(wide * point)]).tolist() == [2, 3, 3, 14, 12]


@pytest.mark.parametrize("size", [1, 2, 3, 4, 6])
def test_matrices_agree_with_numpy(size):
    a, b, m = RANDOM.normal(size=(size, size)), RANDOM.normal(size=(size, 2)), symbolic(el.Matrix(size, size))
    a[0, 0] *= size == 1  # So that elimination must pivot.
    given = [(m, el.Matrix(a))]
    np.testing.assert_allclose(array(at(m.T * el.Matrix(b) / 3 - 1, given)), a.T @ b / 3 - 1)
    np.testing.assert_allclose(array(at(m.inv(), given)), np.linalg.inv(a), atol=1e-9)
    np.testing.assert_allclose(array(at(m.solve(el.Matrix(b)), given)), np.linalg.solve(a, b))
    assert numbers(at(el.V2(m.det(), m.norm()), given)) == pytest.approx([np.linalg.det(a), np.linalg.norm(a)])


@pytest.mark.parametrize("angle", [0, 1e-9, 0.4, 3.1])
@pytest.mark.parametrize("axis", np.vstack([np.eye(3), [0.6, 0, -0.8]]), ids=str)
def test_a_rotation_is_the_exponential_of_its_tangent_and_comes_back_from_each_form(angle, axis):
    rotation = el.Rot3.from_tangent(axis * angle)
    matrix = rotation.to_rotation_matrix()
    np.testing.assert_allclose(array(matrix), exponential(np.cross(np.eye(3), axis * angle)), atol=1e-12)
    forms = [el.Rot3.from_rotation_matrix(matrix), el.Rot3.from_yaw_pitch_roll(*rotation.to_yaw_pitch_roll())]
    for form in (*forms, el.Rot3.from_storage(-numbers(rotation))):
        np.testing.assert_allclose(numbers(form.to_tangent()), axis * angle, atol=1e-13)
    for other in (matrix * el.V3(axis[::-1]), -el.V3(axis)):
        np.testing.assert_allclose(
            numbers(el.Rot3.from_two_unit_vectors(el.V3(axis), other) * el.V3(axis)), numbers(other), atol=1e-9
        )


@pytest.mark.parametrize("group", [el.Pose2, el.Pose3])
def test_poses_compose_as_their_matrices_do(group):
    a, b = (group.from_tangent(RANDOM.normal(size=group.tangent_dim())) for _ in "ab")
    first, second = array(a.to_homogenous_matrix()), array(b.to_homogenous_matrix())
    np.testing.assert_allclose(
        array((a * b.inverse()).to_homogenous_matrix()), first @ np.linalg.inv(second), atol=1e-12
    )
    np.testing.assert_allclose(array(a.between(b).to_homogenous_matrix()), np.linalg.solve(first, second), atol=1e-12)
    np.testing.assert_allclose(array(a.retract(a.local_coordinates(b)).to_homogenous_matrix()), second, atol=1e-12)


def test_vectors_compare_entry_by_entry_but_are_equal_as_a_whole():
    v, w = symbolic(el.V3), symbolic(el.V3, "w")
    given = [(v, el.V3(-1, 2, 5)), (w, el.V3(-1, 2, 5))]
    assert numbers(at(el.where((v > 0) & ~(v >= 5), v, 9), given)).tolist() == [9, 2, 9]
    assert numbers(at(el.V3(v == w, v != w, v == abs(w)), given)).tolist() == [1, 0, 0]


def test_numpy_arrays_stand_for_matrices():
    values, turn = np.array([1.0, 2.0]), el.Rot2.from_angle(np.pi / 2)
    found = [*(values * el.Scalar(3)), *(el.Scalar(1) - values), *(turn * values)]
    assert numbers(found) == pytest.approx([3, 6, 0, -1, -2, 1])
    assert numbers(np.array([[el.Scalar(1), 2], [3, 4]])).tolist() == [1, 3, 2, 4]


def test_a_symmetric_matrix_is_mirrored_and_factored():
    a = RANDOM.normal(size=(4, 4))
    a = a @ a.T
    lower, diagonal = map(array, el.Matrix(np.triu(a)).symmetric_copy(el.Matrix.Triangle.UPPER).LDL())
    np.testing.assert_allclose(lower @ diagonal**0.5, np.linalg.cholesky(a), atol=1e-12)


def test_quaternions_and_complex_numbers_have_their_arithmetic():
    z, q = el.Complex(1, 2), el.Quaternion.from_storage([1, 2, 3, 4])
    assert complex(*numbers((2 * z * z - z.inverse() / 4).to_storage())) == pytest.approx(-6.05 + 8.1j)
    assert numbers((q * q.inverse() + -q).to_storage()) == pytest.approx([-1, -2, -3, -3])


@pytest.mark.parametrize("x", [-0.7, -1e-12, 0, 1e-12, 0.3, 8])
def test_the_functions_that_are_built_of_others_keep_their_digits(x):
    names = ["log1p", "expm1", "exp2", "cbrt"]
    found = [*(getattr(el, name)(x) for name in names), el.log(x + 2, 3)]
    expected = [*(getattr(np, name)(x) for name in names), math.log(x + 2, 3)]
    np.testing.assert_allclose(numbers(at(el.V5(found), [])), expected, rtol=1e-14)


UNARY = ["sqrt", "exp", "log", "erf", "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh"]
UNARY += ["atanh", "abs", "floor", "log2", "rsqrt", "wrap_angle", "log1p", "expm1", "exp2", "cbrt"]
FUNCTIONS = {
    **{name: lambda p, v, name=name: getattr(el, name)(v.x * v.y) for name in UNARY},
    "two operands": lambda p, v: el.V4(el.atan2(v.x, -v.y), v.x**v.z, el.acosh(1 + v.y), v.x**-2.5 % v.z),
    "choices": lambda p, v: el.V3(el.min(*v), el.max(v.x, v.y) ** 2, el.clamp(v.z / v.x, 0, 9)),
    "an infinite slope that is not taken": lambda p, v: el.where(v.x > 9, el.sqrt(v.y - 9), v.squared_norm()),
    "projection": lambda p, v: (p * v)[:2] / (p * v).z,
    "relative pose": lambda p, v: p.inverse() * el.Pose3(el.Rot3.from_tangent(v), v.normalized()),
    "logarithm": lambda p, v: el.V6((p * p).local_coordinates(el.Pose3.from_tangent([*v, *v]))),
    "planar": lambda p, v: el.Pose2.from_tangent(v) * el.Pose2(el.Rot2.from_angle(p.R.to_yaw_pitch_roll()[0]), p.t[:2]),
}


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_jacobians_match_central_differences_on_the_tangent_spaces(function):
    inputs = [symbolic(el.Pose3, "p"), symbolic(el.V3, "v")]
    given = [el.Pose3.from_tangent([0.3, -0.5, 0.4, 1, 2, 3]), el.V3(0.7, 0.45, 0.6)]
    middle = function(*given)

    def change(which, step):
        moved = function(*(each.retract(step) if each is given[which] else each for each in given))
        return numbers(moved - middle if isinstance(moved, el.Scalar) else middle.local_coordinates(moved))

    for which, argument in enumerate(inputs):
        steps = np.eye(argument.tangent_dim()) * 1e-6
        expected = np.column_stack([(change(which, step) - change(which, -step)) / 2e-6 for step in steps])
        found = at(el.jacobian(function(*inputs), argument), zip(inputs, given, strict=True))
        np.testing.assert_allclose(array(found), expected, atol=1e-7)


def test_derivatives_are_finite_at_the_identity_and_at_zero():
    rotation, v = symbolic(el.Rot3, "q"), symbolic(el.V3)
    given = [(rotation, el.Rot3()), (v, el.V3())]
    np.testing.assert_allclose(array(at(el.jacobian(el.V3(rotation.to_tangent()), rotation), given)), np.eye(3))
    np.testing.assert_allclose(array(at(el.jacobian(el.Rot3.from_tangent(v), v), given)), np.eye(3))
    assert not array(at(el.jacobian(v.norm(), v), given)).any()


@pytest.mark.parametrize("s", [0, 1e-7, 0.003, 1, 3.9, 4.1, 100])
def test_losses_follow_their_formulas(s):
    expected = {
        el.Huber: s if s < 4 else 4 * s**0.5 - 4,
        el.SoftL1: 8 * np.expm1(np.log1p(s / 4) / 2),
        el.Cauchy: 4 * np.log1p(s / 4),
        el.Tukey: 4 / 3 * (1 - max(1 - s / 4, 0) ** 3),
    }
    assert [float(loss(2)(s)) for loss in expected] == pytest.approx(list(expected.values()), rel=1e-7)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda v: 1 if v.x > 0 else 2, "Use el.where"),
        (lambda v: 1 if v > 0 else 2, "Use el.where"),
        (lambda v: 1 if v == -v else 2, "Use el.where"),
        (lambda v: math.sqrt(v.x), "use el.sqrt"),
        (lambda v: v * v, "use dot or multiply_elementwise"),
        (lambda v: v + v[:2], "shapes differ: 3 and 2"),
        (lambda v: el.V2(v), "V2 takes 2 entries, not 3"),
        (lambda v: v[3], "V3 has no entry 3"),
        (lambda v: v[v.x], "known at build time"),
        (lambda v: el.Rot2() * v, "or a V2"),
        (lambda v: el.jacobian(v, v * 2), "by an input"),
        (lambda v: el.Huber(0), "positive number"),
    ],
)
def test_a_misused_value_is_an_error_at_the_users_line(misuse, message):
    with pytest.raises(ForgelineError, match=message) as raised:
        misuse(symbolic(el.V3))
    assert raised.value.site == (__file__, misuse.__code__.co_firstlineno)


@pytest.mark.parametrize("name", GROUPS)
def test_the_conventions_are_symforces(name):
    sf = pytest.importorskip("symforce.symbolic")
    from symforce.jacobian_helpers import tangent_jacobians

    steps = RANDOM.normal(size=(3, getattr(el, name).tangent_dim())).tolist()

    def facts(group):
        a, b = map(group.from_tangent, steps[:2])
        values = [a * b, a.inverse(), a.retract(steps[2]), a.between(b), a.storage_D_tangent(), a.tangent_D_storage()]
        return numbers([*(each for value in values for each in value.to_storage()), *a.local_coordinates(b)])

    np.testing.assert_allclose(facts(getattr(el, name)), facts(getattr(sf, name)), atol=1e-12)
    ours, theirs = symbolic(getattr(el, name)), getattr(sf, name).symbolic("x")
    [expected] = tangent_jacobians(theirs.inverse() * theirs.from_tangent(steps[1]), [theirs])
    found = at(el.jacobian(ours.inverse() * ours.from_tangent(steps[1]), ours), [(ours, ours.from_tangent(steps[0]))])
    np.testing.assert_allclose(
        array(found), expected.subs(theirs, theirs.from_tangent(steps[0])).to_numpy(), atol=1e-12
    )
