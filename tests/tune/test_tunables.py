from typing import Annotated

import numpy as np
import pytest

import forgeline as fl
from forgeline import In, Tensor
from forgeline.contract.errors import Site
from forgeline.contract.host import host_target
from forgeline.lang import registry, tunables
from forgeline.lang.fragments import PermutationFragment


@pytest.fixture(autouse=True)
def own_registry():
    with registry.fresh_job():
        yield


def constant(declare, name="constant"):
    """A generator whose output is what `declare` returns."""

    @fl.generator(name=name)
    class Constant:
        gain = fl.GeneratorParam(1)
        output = fl.OutputScalar(fl.Float(32))

        def generate(self):
            self.output[()] = fl.f32(float(declare()))

    return Constant


def define(declare, params=None, suggested=None):
    sites = dict.fromkeys(params or {}, Site("a.toml", 7))
    return constant(declare)._fl_entry.define(host_target(), params, sites, suggested)


def test_a_param_sets_a_tunable_and_reaches_the_code():
    constant(lambda: fl.register_tunable("rows", fl.PowerOfTwoFragment(4, 64, 16)))
    for params, expected in (({}, 16), ({"rows": "32"}, 32)):
        output = np.zeros((), np.float32)
        fl.create_callable_from_generator(fl.Target("host"), "constant", params)(output)
        assert output == expected


@pytest.mark.parametrize(
    ("fragment", "given", "value", "default", "choices"),
    [
        (fl.PowerOfTwoFragment(2, 16), "8", 8, 2, [2, 4, 8, 16]),
        (fl.IntegerFragment(-1, 2, default=0), 2.0, 2, 0, [-1, 0, 1, 2]),
        (fl.EnumFragment((2.0, 0.5)), "0.5", 0.5, 2.0, [0.5, 2.0]),
        (fl.EnumFragment([4.0, 1.0]), 1, 1.0, 4.0, [1.0, 4.0]),
        (fl.BooleanFragment(), "True", True, False, [False, True]),
    ],
)
def test_each_fragment_keeps_its_type_and_declares_its_choices(fragment, given, value, default, choices):
    definition = define(lambda: fl.register_tunable("k", fragment), {"k": given})
    [knob] = definition.space.knobs
    assert repr((definition.params["k"], knob.default, knob.choices)) == repr((value, default, choices))


@pytest.mark.parametrize(
    ("fragment", "given", "message"),
    [
        (fl.PowerOfTwoFragment(2, 16), 6, "a power of two from 2 to 16, but was given 6"),
        (fl.IntegerFragment(1, 4), 5, "an int from 1 to 4"),
        (fl.IntegerFragment(1, 4), 1.5, "an int"),
        (fl.EnumFragment((1, 3)), 2, "one of 1, 3"),
        (fl.BooleanFragment(), "no", "true or false"),
    ],
)
def test_a_value_out_of_range_is_refused_at_its_line(fragment, given, message):
    with pytest.raises(fl.ForgelineError, match=f"^a.toml:7: constant: param 'k' must be {message}"):
        define(lambda: fl.register_tunable("k", fragment), {"k": given})


def test_a_misspelt_tunable_is_refused_with_the_right_name():
    with pytest.raises(fl.ForgelineError, match=r"^a.toml:7: .*'row'; did you mean 'rows'"):
        define(lambda: fl.register_tunable("rows", fl.BooleanFragment()), {"row": True})


def twice(first, second):
    return fl.register_tunable("k", first) + fl.register_tunable("k", second)


@pytest.mark.parametrize(
    ("error", "declare"),
    [
        (fl.TunableNameConflict, lambda: fl.register_tunable("num_warps", fl.BooleanFragment())),
        (fl.TunableNameConflict, lambda: fl.register_tunable("block_size", fl.BooleanFragment())),
        (fl.TunableNameConflict, lambda: fl.register_tunable("gain", fl.BooleanFragment())),
        (fl.TunableNameConflict, lambda: twice(fl.IntegerFragment(1, 4), fl.PowerOfTwoFragment(1, 4))),
        (fl.TunableTypeNotSupported, lambda: fl.register_tunable("k", fl.EnumFragment(("a", "b")))),
        (fl.RegisterTunableArgTypes, lambda: fl.register_tunable(3, fl.BooleanFragment())),
        (fl.RegisterTunableArgTypes, lambda: fl.register_tunable("k", range(4))),
        (fl.RegisterTunableArgTypes, lambda: fl.PowerOfTwoFragment(3, 8)),
        (fl.RegisterTunableArgTypes, lambda: fl.IntegerFragment(4, 1)),
        (fl.RegisterTunableArgTypes, lambda: fl.IntegerFragment(1, 4, 9)),
        (fl.RegisterTunableArgTypes, lambda: fl.EnumFragment({1, 2})),
    ],
)
def test_a_misuse_raises_its_own_error_at_the_users_line(error, declare):
    with pytest.raises(error, match=r"test_tunables.py:\d+: "):
        define(declare)


def test_a_tunable_may_be_registered_again_with_an_equal_fragment():
    assert len(define(lambda: twice(fl.IntegerFragment(1, 4), fl.IntegerFragment(1, 4))).space.knobs) == 1


def test_a_tunable_outside_a_generator_is_refused():
    with pytest.raises(tunables.NotInsideKernel, match="generate"):
        fl.register_tunable("k", fl.BooleanFragment())


def test_a_wide_range_is_sampled_from_end_to_end():
    [knob] = define(lambda: fl.register_tunable("k", fl.IntegerFragment(0, 10**12, 5))).space.knobs
    assert len(knob.choices) < 300
    assert {0, 5, 10**12} <= set(knob.choices)


def lists():
    tunables.knob("orders", PermutationFragment((0, 1, 2)), item=0)
    return sum(tunables.knob("sizes", fl.PowerOfTwoFragment(1, 64, 8), item=item) for item in range(2))


def test_the_items_of_a_list_are_knobs_of_their_own():
    definition = define(lists, {"sizes": [2, 4]}, {"sizes[1]": 1000, "orders": [[2, 0, 1]], "gone": 1})
    assert (definition.params["sizes"], definition.params["orders"]) == ([2, 64], [[2, 0, 1]])


@pytest.mark.parametrize(
    ("params", "message"),
    [({"sizes": [2]}, "a list of 2"), ({"sizes": 2}, "a list"), ({"orders": [[0, 0, 1]]}, "0, 1, 2 in some order")],
)
def test_a_list_of_the_wrong_form_is_refused(params, message):
    with pytest.raises(fl.ForgelineError, match=f"^a.toml:7: .*{message}"):
        define(lists, params)


def test_a_called_generator_hands_its_tunables_outwards_unless_the_call_sets_them():
    inner = constant(lambda: sum(fl.register_tunable(name, fl.IntegerFragment(1, 9)) for name in "ab"), "inner")

    @fl.generator(name="outer")
    class Outer:
        output = fl.OutputScalar(fl.Float(32))

        def generate(self):
            self.output[()] = inner.call(generator_params={"b": 5})[()]

    assert [knob.key for knob in registry.find("outer").define(host_target()).space.knobs] == ["inner.a"]
    output = np.zeros((), np.float32)
    fl.create_callable_from_generator(fl.Target("host"), "outer", {"inner.a": 3})(output)
    assert output == 8


def test_a_function_has_tunables_too():
    @fl.function
    def sampled(values: Annotated[Tensor, In(fl.Int(32), "count")]) -> int:
        total = 0
        for at in range(0, len(values), fl.register_tunable("step", fl.IntegerFragment(1, 4))):
            total += values[at]
        return total

    values = np.arange(10, dtype=np.int32)
    assert sampled(values) == values.sum()
    assert sampled.compile_to_callable(generator_params={"step": 3})(values) == values[::3].sum()
