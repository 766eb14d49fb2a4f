"""The table of Halide's names is current, and what it calls unsupported says so."""

import pytest

import forgeline as fl
from tests.support import halide_status
from tests.support.oracle import halide

ARGUMENTS = {
    "debug_to_file": ("f.tiff",),
}


def test_the_page_is_current():
    assert halide_status.PAGE.read_text(encoding="utf-8") == halide_status.page(halide())


def test_no_name_is_missing_and_every_note_belongs_to_one():
    rows = [(name, *row) for section in halide_status.statuses(halide()).values() for name, row in section.items()]
    assert [name for name, status, _ in rows if status == "missing"] == []
    noted = {key.rpartition(".")[2] for key in halide_status.NOT_SUPPORTED | halide_status.DIFFERS}
    assert noted == {name for name, _, note in rows if note}


def test_every_class_has_all_of_halides_methods():
    hl = halide()
    instances = {"Target": fl.Target(), "Range": fl.Range(), "VarOrRVar": fl.VarOrRVar(fl.Var())}
    instances |= {name: getattr(fl, name)() for name in ["Argument", "ArgumentEstimates", "ArgInfo"]}
    instances |= {name: getattr(fl, name)() for name in ["AutoschedulerParams", "AutoSchedulerResults"]}
    classes = [name for name in halide_status.public_names(hl) if isinstance(getattr(hl, name), type)]
    missing = [
        f"{name}.{member}"
        for name in classes
        for member in halide_status.public_names(getattr(hl, name))
        if not hasattr(getattr(hl, name), "__members__") and member not in dir(instances.get(name, getattr(fl, name)))
    ]
    assert missing == []


@pytest.mark.parametrize("key", halide_status.NOT_SUPPORTED)
def test_an_unsupported_name_says_so_by_the_time_it_would_take_effect(key):
    x = fl.Var("x")
    func = fl.lambda_func(x, x)
    name = key.lstrip(".")
    owner = next(each for each in (fl, func, fl.Pipeline(func)) if hasattr(each, name))
    with pytest.raises(fl.HalideError, match="not supported"):
        getattr(owner, name)(*ARGUMENTS.get(name, ()))
        func.compile_jit()
