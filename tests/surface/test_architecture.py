"""The listings in docs/architecture.md are what the compiler prints for that page's kernel."""

import re

import pytest

from forgeline.contract.target import Target
from forgeline.driver.compile import compile_definition
from forgeline.ir.printer import format_module
from forgeline.lang import registry
from forgeline.lower.passes import run_passes
from tests.support.project import REPOSITORY

PAGE = (REPOSITORY / "docs" / "architecture.md").read_text(encoding="utf-8")
LISTINGS = dict(re.findall(r"```text ([\w ]+)\n(.*?)```", PAGE, re.DOTALL))


@pytest.fixture(scope="module")
def printed():
    with registry.fresh_job():
        exec(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1], {"__name__": "__main__"})
        definition = registry.find("pairs").define(Target.parse("x86-64-linux-avx2"))
    scheduled = definition.lower("pairs")
    texts = {"definition": definition.dumps()[0], "front end": format_module(scheduled)}
    run_passes(scheduled, lambda name, module, _: texts.update({name: format_module(module)}))
    late = compile_definition(definition, "pairs", emit=["llvm_assembly", "assembly"])
    return texts | {kind: text.decode() for kind, text in late.items()}


def bare(text):
    """Without white space, or the names that LLVM chose for values, registers and labels."""
    return "".join(re.sub(r"(%|\.LBB)[\w.]+", r"\1", text).split())


@pytest.mark.parametrize("stage", LISTINGS)
def test_a_listing_is_part_of_what_the_compiler_prints(stage, printed):
    rest = bare(printed[stage])
    for piece in LISTINGS[stage].split("…"):
        assert bare(piece) in rest, printed[stage]
        rest = rest[rest.index(bare(piece)) + len(bare(piece)) :]


def test_the_page_goes_from_the_definition_to_the_machine_code(printed):
    assert list(LISTINGS) == [stage for stage in printed if stage in LISTINGS]
    assert {"definition", "front end", "llvm_assembly", "assembly"} < LISTINGS.keys()
