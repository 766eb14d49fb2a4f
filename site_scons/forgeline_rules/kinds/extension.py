"""`PyExtension`: a module with a function for each generator library in its deps."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from forgeline.contract.errors import ForgelineError
from forgeline.contract.jobs import ExtensionJob
from forgeline_rules import attributes
from forgeline_rules.actions import COMPILER_TIMEOUT, RunJob
from forgeline_rules.context import Context
from forgeline_rules.engine.steps import Step
from forgeline_rules.kinds.c_steps import add_compile, add_link
from forgeline_rules.kinds.cc import check_suitable, shared_files
from forgeline_rules.model import Function, Kind, Library, Provided


def _exported(libraries: Sequence[Library]) -> Iterator[Function]:
    """A library with no function of its own, such as a group, stands for its deps."""
    for library in libraries:
        yield from library.functions or _exported(library.deps)


def _analyse(context: Context) -> Provided:
    deps = context.libraries()
    check_suitable(context, "extension", deps)
    functions = list({function[:2]: function for function in _exported(deps)}.values())
    if not functions:
        raise ForgelineError(f"{context.rule.label} would have no functions; name a GeneratorLibrary in its deps")
    names, namespaces = [function.name for function in functions], [function.namespace for function in functions]
    definitions = [function.variants[0].definition for function in functions]
    job = ExtensionJob(context.name, str(context.platform.target), [], names, namespaces)
    made = {"source": context.intermediate("module.c"), "stub": context.output(f"{context.name}.pyi")}
    facts = {
        "functions": " ".join(map("::".join, zip(namespaces, names, strict=True))),
        **context.analysis.toolset.evaluator,
    }
    action = RunJob(job, COMPILER_TIMEOUT, definitions=definitions)
    context.analysis.graph.add(Step("wrap", context.owner, action, made, definitions, facts))
    glue = add_compile(context, context.platform, made["source"], [], [])
    module = add_link(context, context.platform, "extension", [glue], deps)
    return Provided(context.rule, [module, made["stub"]], main=module, needed_to_run=shared_files(deps))


PY_EXTENSION = Kind(
    "PyExtension",
    {"deps": attributes.required(attributes.LABELS), **attributes.COMMON},
    _analyse,
    built_by_default=True,
)
