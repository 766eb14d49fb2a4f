"""The limits on size and nesting that the docs state: what is within one works, and what is past it is refused."""

import runpy

import pytest

import forgeline as fl
from forgeline.contract.target import Target
from forgeline.lang import element as el
from forgeline.lang.definition import Definition

x = fl.Var("x")


def function_of(folder, body, helpers=""):
    path = folder / "long.py"
    path.write_text(
        f"import forgeline as fl\n{helpers}\ndef long(a: int) -> int:\n{body}\nmade = lambda: fl.function(long)\n"
    )
    return runpy.run_path(str(path))["made"]()


def chain(cases):
    return (
        "".join(f"    {'el' * (i > 0)}if a == {i}:\n        a = {i * i % 97}\n" for i in range(cases)) + "    return a"
    )


def test_a_chain_of_elifs_may_nest_to_the_limit(tmp_path):
    function = function_of(tmp_path, chain(299))
    assert [function(a) for a in range(305)] == [function.py_func(a) for a in range(305)]
    text, sites = function._fl_entry.define(Target.parse("arm-64-linux"), {}).dumps()
    assert Definition.loads(text, sites).dumps()[0] == text
    with pytest.raises(fl.ForgelineError, match=r"long.py:603: statements nest more than 300 deep"):
        function_of(tmp_path, chain(300))(0)


@pytest.mark.parametrize(
    ("helper", "message"),
    [
        ("def f{0}(a):\n    return f{1}(a) + 1\n", "24"),
        ("def f{0}(a):\n    a = f{1}(f{1}(a))\n    return a * a\n", "over 10,000 statements"),
    ],
)
def test_helpers_that_nest_or_multiply_too_far(tmp_path, helper, message):
    depth = 30 if message == "24" else 20
    helpers = "".join(helper.format(i, i + 1) for i in range(depth)) + f"def f{depth}(a):\n    return a * a\n"
    with pytest.raises(fl.ForgelineError, match=rf"long.py:\d+: .*{message}"):
        function_of(tmp_path, "    return f0(a)", helpers)(0)


def test_a_func_with_too_many_definitions_or_dimensions():
    func = fl.lambda_func(x, x)
    with pytest.raises(fl.ForgelineError, match="more than 4,096 definitions"):
        for i in range(10**9):
            func[i] = 0
    with pytest.raises(fl.ForgelineError, match="16"):
        fl.Func()[tuple(fl.Var() for _ in range(17))] = 0


def test_a_matrix_with_too_many_entries():
    with pytest.raises(fl.ForgelineError, match="1 to 4096 entries"):
        el.Matrix(10**6, 10**6)


def test_a_definition_that_nests_without_end_is_damaged():
    with pytest.raises(fl.ForgelineError, match="damaged"):
        Definition.loads("[" * 10**6)
