"""Loops whose indices are checked before they start. FL_SCRIPT_SEEDS=first:end tries other random ones."""

import os
import random
import re

import numpy as np
import pytest

import forgeline as fl
from forgeline.contract.target import Target
from forgeline.driver.compile import compile_definition
from forgeline.ir.stmt import Assert, While
from forgeline.ir.visit import walk
from forgeline.lang.script import reading
from tests.support.scripts import load

SEEDS = range(*map(int, os.environ.get("FL_SCRIPT_SEEDS", "0:6").split(":")))
SIZE = 40
HUGE = [2**31 - 1, 2**31 - 9, -(2**31), -(2**31) + 5, 2**30, 2**16]


def random_loop(pick, *, is_nested=False):
    def index(*names):
        x, y, k = pick(names), pick([*names, "a", "b"]), pick("123")
        return pick(
            [
                *(x, f"{x} + {y}", f"{x} - {k}", f"{y} - {x}", f"{x} * {y}", f"{k} * {x} + b", f"a * {x} - b"),
                *(f"({x} + {y}) // {k}", f"({x} - b) >> 1", f"({x} * a) % {pick([7, 41])}", f"({x} + {y}) & 63"),
                *(f"min({x} + a, 39)", f"max(min({x} - b, 39), 0)", f"({x} if {y} > 3 else b)", f"np.int64({x}) * a"),
            ]
        )

    def access(*names):
        x, y = pick(names), pick([*names, "a", "b", "5"])
        plain = [pick([f"total = (total + data[{index(*names)}]) % 999", f"data[{index(*names)}] = total"])]
        test = pick(
            [f"{x} < {y}", f"{x} >= {y}", f"0 <= {x} + b < 40", f"not {x} <= {y} or total > 500", f"{x} != {y}"]
        )
        return pick(
            [
                *(plain, plain, [f"if {test}:", f"    {plain[0]}"], [f"if {test}:", "    break", *plain]),
                [f"t = np.int64({index(*names)})", f"if {test}:", f"    t {pick('+-')}= 2", "total += data[t]"],
                [f"for d in range({pick(['3', '-1, 2'])}):", f"    total += data[{index('d', *names)}] & 7"],
            ]
        )

    step = pick(["1", "2", "b", "total % 3"])
    heading, names, last = pick(
        [
            ([f"for i in range({pick(['a', 'b, a', 'a, b, -1', '1, a, b', '30', 'a, a + 9'])}):"], "i", []),
            (["i = b", f"while i {pick(['<', '<='])} a:"], "i", [f"i += {step}"]),
            (["i = a", f"while i > b and data[i - 1] > {pick('05')}:"], "i", [f"i -= {step}"]),
            (["i, j = b, a", "while i < j:"], "ij", ["if total & 1:", f"    i += {step}", "else:", "    j -= 1"]),
            (["j = b", "for i in range(a):"], "ij", ["if j < 30:", f"    j {pick('+-')}= {step}"]),
        ]
    )
    names += "r" * is_nested
    spent = ["fuel -= 1", "if fuel <= 0:", "    break"]
    body = [*access(*names), *access(*names), *last, *spent]
    loop = [*heading, *(f"    {line}" for line in body)]
    if is_nested:
        outer, advance = pick([(["for r in range(b):"], []), (["r = a", "while r > 0:"], ["r -= 2"])])
        loop = [line.replace("range(a)", pick(["range(a)", "range(r)", "range(r, a)"])) for line in loop]
        loop = [*outer, *(f"    {line}" for line in [*loop, *access("r"), *advance, *spent])]
    lines = ["total, fuel = 0, 60", *loop, "return total"]
    start = '@fl.function\ndef main(a: int, b: int, data: Annotated[Tensor, InOut(int, "n")]) -> int:\n'
    return start + "".join(f"    {line}\n" for line in lines)


def outcome(function, a, b):
    """The result or the failure, and all that was stored, in the array and beside it."""
    memory = np.arange(3 * SIZE, dtype=np.int32) * 7 % 23
    try:
        result = function(a, b, memory[SIZE:-SIZE])
    except IndexError:
        result = "index"
    except ValueError:
        result = "step"
    except fl.ForgelineError as error:
        result = "index" if "out of range" in error.message else "step" if "step" in error.message else error
    return result, memory.tolist()


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_loop_does_what_python_does_and_what_the_checked_loop_does_when_indices_wrap(
    seed, is_nested, monkeypatch
):
    source = random_loop(random.Random(seed).choice, is_nested=is_nested)
    main = load(source).main
    versioned = main.compile_to_callable()
    monkeypatch.setattr(reading, "version_loops", tuple)
    checked = main.compile_to_callable()
    small = [-41, -3, -1, 0, 1, 2, 3, 6, 13, 20, 38, 39, 40, 41]
    for a in small:
        for b in small:
            assert outcome(versioned, a, b) == outcome(main.py_func, a, b), f"{source}\n{a=} {b=}"
    for a in [*HUGE, *small]:
        for b in [*HUGE, *small]:
            assert outcome(versioned, a, b) == outcome(checked, a, b), f"{source}\n{a=} {b=}"


def test_a_loop_over_offsets_that_only_the_call_knows_is_vectorised():
    add = load("""
        @fl.function
        def add(count: int, row: int, x: Ints, y: Annotated[Tensor, InOut(int, "m")]) -> None:
            for i in range(count):
                y[row * count + i] += x[i + 1]
    """).add
    definition = add._fl_entry.define(Target.parse("arm-64-linux"))
    assert re.search(r"add\s+v\d+\.4s", compile_definition(definition, "add", emit=["assembly"])["assembly"].decode())


def test_a_nest_is_checked_once_and_a_row_out_of_range_fails_after_the_rows_before_it():
    windows = load("""
        @fl.function
        def windows(width: int, x: Ints, y: Annotated[Tensor, InOut(int, "m")]) -> None:
            for i in range(len(y)):
                for j in range(width):
                    y[i] += x[i + j]
    """).windows
    loops = [each for each in walk(windows._fl_entry.define(Target.parse("host")).body.work) if isinstance(each, While)]
    unchecked = [each for each in loops if not any(isinstance(inner, Assert) for inner in walk(each.body))]
    assert any(inner in loops for each in unchecked for inner in each.body)
    x, y = np.arange(30, dtype=np.int32), np.zeros(20, np.int32)
    with pytest.raises(fl.ForgelineError, match="index 30 is out of range"):
        windows.compile_to_callable()(20, x, y)
    assert y.tolist() == [x[i : i + 20].sum() * (i <= 11) for i in range(20)]
