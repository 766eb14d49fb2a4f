"""Generators: params, declarations, the registry, and the canonical definitions that they give."""

import itertools
import sys
import threading

import numpy as np
import pytest

import forgeline as fl
from forgeline.contract.errors import Site
from forgeline.contract.target import Target
from forgeline.lang import registry
from forgeline.lang.definition import Definition

TARGET = Target.parse("x86-64-linux-avx2")
x, y = fl.vars("x y")


@pytest.fixture(autouse=True)
def empty_registry():
    with registry.fresh_job([__name__]):
        yield


@pytest.fixture
def context():
    with fl.GeneratorContext(fl.get_host_target()) as active:
        yield active


@pytest.fixture
def scale():
    @fl.alias(scale_bytes={"source.type": "uint8", "source.dim": 1, "offset": 5})
    @fl.generator(name="scale")
    class Scale:
        """Multiplies."""

        offset = fl.GeneratorParam(0)
        power = fl.GeneratorParam(1.0)
        negate = fl.GeneratorParam(False)
        extra = fl.GeneratorParam("")
        kind = fl.GeneratorParam(fl.Float(32))
        source = fl.InputBuffer(None, None)
        gain = fl.InputScalar(float)
        scaled = fl.OutputBuffer(float, 1)

        def configure(self):
            if self.extra:
                self.add_input(self.extra, fl.InputScalar(int))
                self.add_output("echo", fl.OutputScalar([int, self.kind]))

        def generate(self):
            self.add_requirement(self.gain >= 0, "gain is", self.gain)
            value = self.source[x] * self.gain + self.offset
            self.scaled[x] = -value if self.negate else value
            if self.extra:
                self.echo[()] = (getattr(self, self.extra), fl.cast(self.kind, 1))

    return Scale


BYTES = {"source.type": fl.UInt(8), "source.dim": 1}


def define(name="scale_bytes", **params):
    return registry.find(name).define(TARGET, params, dict.fromkeys(params, Site("params.toml", 7)))


def test_a_callable_takes_inputs_then_outputs(scale, context):
    source, result = np.arange(6, dtype=np.uint8), np.zeros(6, np.float32)
    scale(generator_params={**BYTES, "negate": "True"}).compile_to_callable()(source, 1.5, result)
    np.testing.assert_array_equal(result, source * -1.5)
    aliased = fl.create_callable_from_generator(context.target(), "scale_bytes", {"offset": "7"})
    aliased(gain=2.0, scaled=result, source=source)
    np.testing.assert_array_equal(result, source * 2 + 7)
    with pytest.raises(fl.HalideError, match="gain is -1"):
        aliased(source, -1.0, result)


def test_call_builds_one_generator_inside_another(scale):
    table = np.arange(6, dtype=np.uint8)

    @fl.generator(name="twice")
    class Twice:
        gain = fl.InputScalar(float)
        result = fl.OutputBuffer(float, 1)

        def generate(self):
            once = scale.call(fl.Buffer(table), 3, generator_params=BYTES)
            params = {"source.type": "float32", "source.dim": 1, "extra": "more"}
            twice, echo = scale.call(once, more=4, gain=self.gain + 1, generator_params=params)
            self.result[x] = twice[x] + echo[()][0]

    function, result = fl.create_callable_from_generator(fl.get_host_target(), "twice"), np.zeros(6, np.float32)
    function(1.0, result)
    np.testing.assert_array_equal(result, table * 3 * 2 + 4)
    with pytest.raises(fl.HalideError, match="gain is -4"):
        function(-5.0, result)


@pytest.mark.parametrize(
    ("args", "keywords", "phrase"),
    [
        (("image", 1, 2), {}, "allows at most 2 positional args, but 3 were specified."),
        (("image",), {}, "requires 2 args, but 1 were specified."),
        ((1.5, 1), {}, "Input source requires an ImageParam or Buffer argument"),
        (("image", "text"), {}, "Input gain requires a Param (or scalar literal) argument"),
        (("image", 1), {"gain": 2}, "Input gain specified multiple times."),
        (("image",), {"gian": 2}, "Unknown input 'gian' specified via keyword argument; did you mean 'gain'?"),
        (("floats", 1), {}, "Type mismatch for source: expected uint8 saw float32"),
        (("image", 1), {"generator_params": [1]}, "generator_params must be a dict"),
    ],
)
def test_call_refuses_wrong_inputs(scale, context, args, keywords, phrase):
    made = {"image": fl.ImageParam(fl.UInt(8), 1), "floats": fl.ImageParam(fl.Float(32), 1)}
    with pytest.raises(fl.HalideError) as caught:
        scale.call(*(made.get(arg, arg) for arg in args), **{"generator_params": BYTES, **keywords})
    assert phrase in str(caught.value)


@pytest.mark.parametrize(
    ("key", "given", "expected"),
    [
        *(("negate", text, False) for text in ("false", "False", "0", False)),
        ("offset", "-16", -16),
        ("power", 2, 2.0),
        ("power", "1e-3", 0.001),
        *(("kind", name, type_) for name, type_ in [("int64", fl.Int(64)), ("bfloat16", fl.BFloat(16))]),
        ("extra", "", ""),
    ],
)
def test_param_values_are_read_without_loss(scale, key, given, expected):
    value = define(**{key: given}).params[key]
    assert (value, type(value)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("key", "given", "phrase"),
    [
        *(("offset", value, "must be an int") for value in ("12,x", 1.5, True, "1_0", "", [1])),
        *(("power", value, "must be a float") for value in ("fast", 2**60 + 1, "1e999", False)),
        *(("negate", value, "must be true or false") for value in ("no", 2, 0.0)),
        ("kind", "unit8", "did you mean 'uint8'?"),
        ("ofset", 1, "did you mean 'offset'?"),
        ("scaled.type", "uint8", "explicitly specified in the Python source"),
        ("target", "host", "target cannot be set"),
        ("autoscheduler", "Adams", "no autoscheduler 'Adams'"),
    ],
)
def test_a_wrong_param_is_refused_where_it_was_given(scale, key, given, phrase):
    with pytest.raises(fl.HalideError) as caught:
        define(**{key: given})
    assert phrase in caught.value.message
    assert caught.value.site == Site("params.toml", 7)


def test_the_registry_describes_generators_without_running_them(scale):
    plain, aliased = registry.find("scale"), registry.find("scale_bytes")
    assert (plain.missing_params, plain.is_alias) == (("source.type", "source.dim"), False)
    assert (aliased.is_buildable, aliased.alias_of) == (True, "scale")
    assert [(each.name, each.role) for each in plain.arguments] == [
        ("source", "input"),
        ("gain", "scalar"),
        ("scaled", "output"),
    ]
    with pytest.raises(fl.HalideError, match="No type has been specified for source") as caught:
        define("scale")
    assert caught.value.site.file == __file__


def test_configure_adds_inputs_before_outputs_and_tuples_are_split(scale):
    signature = define(extra="more", kind="uint16").signature
    assert [(each.name, each.type) for each in signature.arguments] == [
        *(("source", "uint8"), ("gain", "float32"), ("more", "int32")),
        *(("scaled", "float32"), ("echo_0", "int32"), ("echo_1", "uint16")),
    ]
    assert signature.doc == "Multiplies."


def test_declarations_are_inherited_in_order_and_may_be_overridden():
    class First:
        size = fl.GeneratorParam(1)
        a = fl.InputScalar(int)

    class Second:
        b = fl.InputScalar(int)

    @fl.generator()
    class Both(First, Second):
        size = fl.GeneratorParam(2)
        a = fl.InputScalar(bool)
        out = fl.OutputScalar(int)

        def generate(self):
            self.out[()] = self.a + self.b + self.size

    definition = define(Both.__qualname__)
    assert [(each.name, each.type) for each in definition.signature.arguments[:2]] == [("a", "bool"), ("b", "int32")]
    assert definition.params == {"size": 2}


def generator_with(generate=lambda self: self.out.__setitem__(x, x), **members):
    fl.generator(name="made")(type("Made", (), {**members, "generate": generate}))
    return define("made")


@pytest.mark.parametrize(
    ("members", "phrase"),
    [
        ({}, "must declare at least one output"),
        ({"out": fl.OutputBuffer(int, 1), "other": fl.OutputBuffer(int, 1)}, "Output 'other' was not defined"),
        ({"out": fl.OutputBuffer(float, 1)}, "constrained to only hold values of type float32"),
        ({"out": fl.OutputBuffer(int, 2)}, "constrained to have exactly 2 dimensions"),
        *(({name: fl.GeneratorParam(1)}, "is not valid") for name in ("_a", "a__b", "generator_params", "target")),
        ({"out": fl.OutputBuffer(int, 1), "generate": lambda self: setattr(self, "out", 1)}, "Invalid write"),
        ({"out": fl.OutputBuffer(int, 1), "generate": lambda self: self.add_input("a", None)}, "configure()"),
    ],
)
def test_a_malformed_generator_is_refused(members, phrase):
    with pytest.raises(fl.HalideError) as caught:
        generator_with(**members)
    assert phrase in caught.value.message
    assert caught.value.site.file == __file__


def test_an_input_after_an_output_warns_and_still_comes_first():
    with pytest.warns(UserWarning, match="orders all Inputs before all Outputs"):
        definition = generator_with(out=fl.OutputBuffer(int, 1), late=fl.InputScalar(int))
    assert [each.name for each in definition.signature.arguments] == ["late", "out"]


@pytest.mark.filterwarnings("error")
def test_a_generator_may_allow_an_input_after_an_output():
    definition = generator_with(
        out=fl.OutputBuffer(int, 1), late=fl.InputScalar(int), allow_out_of_order_inputs_and_outputs=lambda _: True
    )
    assert [each.name for each in definition.signature.arguments] == ["late", "out"]


def test_a_name_used_twice_gives_both_places_except_in_an_interpreter(scale, monkeypatch):
    with pytest.raises(fl.HalideError) as caught:
        fl.generator(name="scale_bytes")(type("Other", (), {}))
    assert str(registry.find("scale_bytes").site) in caught.value.message
    assert caught.value.site != registry.find("scale_bytes").site
    monkeypatch.setattr(sys, "ps1", ">>> ", raising=False)
    fl.generator(name="scale_bytes")(type("Other", (), {}))
    assert not registry.find("scale_bytes").is_alias


def test_contexts_nest_and_belong_to_their_thread(context):
    seen = []

    def elsewhere():
        with pytest.raises(fl.HalideError, match="no active GeneratorContext"):
            fl.active_generator_context()
        with context:
            seen.append(fl.active_generator_context())

    with fl.GeneratorContext(fl.Target("arm-64-linux")) as inner:
        thread = threading.Thread(target=elsewhere)
        thread.start()
        thread.join()
        seen.append(fl.active_generator_context())
    assert [*seen, fl.active_generator_context()] == [context, inner, context]


SOURCE = """
import numpy as np
import forgeline as fl
{before}
x = fl.Var()

@fl.generator(name="noisy")
class Noisy:
    source = fl.InputBuffer(float, 1)
    result = fl.OutputBuffer(float, 1)

    def generate(self):
        {inside}
        {local}, r = fl.Func(), fl.RDom([(0, {taps})])
        edges = fl.BoundaryConditions.repeat_edge(self.source)
        {local}[x] = fl.sum(edges[x + r] * fl.Buffer(np.ones(9, np.float32))[r]) + fl.random_float()
        slopes = fl.propagate_adjoints({local}, edges, [(self.source.left(), self.source.width())])
        self.result[x] = {local}[x] + slopes[edges][x]
        self.result.vectorize(x, 4)
        {local}.in_(self.result).compute_root()
"""


def dumped(before="", inside="", local="blurred", taps=3):
    with registry.fresh_job():
        exec(SOURCE.format(before=before, inside=inside, local=local, taps=taps), {"__name__": "__main__"})
        return define("noisy").dumps()


def test_only_an_edit_to_the_pipeline_changes_a_definitions_text():
    text, sites = dumped()
    unrelated = "[(fl.Var(), fl.Func(), fl.RDom([(0, 1)]), fl.Param(fl.Int(8))) for _ in range(11)]"
    moved = dumped(before=f"{unrelated}\nfl.random_float()", inside=unrelated, local="renamed")
    assert moved[0] == text and moved[1] != sites
    assert dumped(taps=4)[0] != text


def test_a_definition_survives_being_written_and_read():
    text, sites = dumped()
    assert Definition.loads(text, sites).dumps() == (text, sites)
    assert Definition.loads(text).dumps()[0] == text


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:-20],
        lambda text: text.replace("definition-1", "definition-0"),
        lambda text: text.replace("lang.pipeline.model.Loop", "lang.hook.main"),
        lambda text: text.replace('"LOAD"', '"JUMP"'),
    ],
)
def test_a_damaged_definition_is_refused(damage):
    with pytest.raises(fl.HalideError, match="damaged"):
        Definition.loads(damage(dumped()[0]))


def test_unnamed_arguments_keep_their_order_when_their_numbers_gain_a_digit(monkeypatch):
    monkeypatch.setattr("forgeline.lang.names._labels", itertools.count(10**9 - 1))
    first, second, f = fl.Param(fl.Int(32)), fl.Param(fl.Float(32)), fl.Func()
    f[fl.Var()] = first + second
    assert [str(each.type) for each in f.infer_arguments()] == [str(fl.Int(32)), str(fl.Float(32))]


def test_declarations_take_their_arguments_by_our_names_and_by_halides(context):
    @fl.generator(name="named")
    class Named:
        first, second = fl.GeneratorParam(default=2), fl.GeneratorParam(value=3)
        a, b = fl.InputBuffer(type=int, dims=1), fl.InputBuffer(type=int, dimensions=1)
        c, d = fl.OutputBuffer(type=int, dims=1), fl.OutputBuffer(types=[int], dimensions=1)
        e, f = fl.OutputScalar(type=int), fl.OutputScalar(types=[int])

        def generate(self):
            self.c[x], self.d[x], self.e[()], self.f[()] = self.a[x], self.b[x], self.first, self.second

    outputs = [np.zeros(shape, np.int32) for shape in (1, 1, (), ())]
    Named().compile_to_callable()(np.int32([5]), np.int32([7]), *outputs)
    assert [each.item() for each in outputs] == [5, 7, 2, 3]
    with pytest.raises(fl.ForgelineError, match="InputBuffer needs one argument for 'dims' or 'dimensions'"):
        fl.InputBuffer(int)
