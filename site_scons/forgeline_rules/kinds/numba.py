"""`NumbaLibrary`: `@cuda.jit` kernels, compiled ahead of time.

    sources ─ evaluate ─┬─ header
                        └─ a definition for each kernel ─ compile ─ object ─ archive

A definition holds nothing of the file's other kernels, so an edit to one compiles that one.
"""

from __future__ import annotations

from collections.abc import Mapping

from forgeline.contract import outputs
from forgeline.contract.errors import ForgelineError
from forgeline.contract.jobs import CompileJob, NumbaJob
from forgeline_rules import attributes
from forgeline_rules.actions import COMPILER_TIMEOUT, RunJob
from forgeline_rules.context import Context
from forgeline_rules.engine.steps import Step
from forgeline_rules.kinds.c_steps import add_archive
from forgeline_rules.kinds.generator import GENERATOR_TIMEOUT, import_folders, python_sources
from forgeline_rules.model import Function, Kind, Library, Provided, Variant

_EXAMPLE = '{"saxpy": "void(float32, float32[::1], float32[::1])"}'


def _read_kernels(name: str, value: object, package: str) -> dict[str, tuple[str, str]]:
    """For each function to export: the kernel's name in Python, and its signature."""
    kernels = {}
    for function, given in attributes.read_table(name, value, package).items():
        pair = [function, given] if isinstance(given, str) else given
        if not (isinstance(pair, list | tuple) and len(pair) == 2 and all(isinstance(part, str) for part in pair)):
            raise ForgelineError(f"{name} maps {function!r} to {given!r}; give a signature, or (kernel, signature)")
        if outputs.split_function(str(function))[0]:
            raise ForgelineError(f"{name} names {function}; a namespace goes in the attribute of that name")
        kernels[function] = (pair[0], pair[1])
    if not kernels:
        raise ForgelineError(f"{name} is empty; name each kernel with its signature, as in {_EXAMPLE}")
    return kernels


def _analyse(context: Context) -> Provided:
    target = context.platform.base_target(context.features)
    if not target.has("cuda") or target.has("cuda_emulated"):
        context.unsuitable(f'{context.rule.label} needs real CUDA: a platform such as host-cuda, or features=["cuda"]')
    kernels: Mapping[str, tuple[str, str]] = context.get("kernels")
    namespace = outputs.split_function(f"{context.get('namespace')}::function")[0]
    functions = []
    for name in kernels:
        stem = context.intermediate(name)
        functions.append(Function(name, namespace, [Variant(target, {}, f"{stem}.definition", f"{stem}.sites")]))
    header, archive = context.output(f"{context.name}.h"), context.output(f"lib{context.name}.a")
    _add_evaluate(context, functions, header)
    add_archive(context, context.platform, [_add_compile(context, function) for function in functions], archive)
    library = Library(context.rule.label, context.libraries(), [header], [archive], functions=functions)
    return Provided(context.rule, [archive, header], library, main=archive)


def _add_evaluate(context: Context, functions: list[Function], header: str) -> None:
    sources, data = python_sources(context), context.locations("srcs", "data")
    target, namespace = str(functions[0].variants[0].target), functions[0].namespace
    kernels = context.get("kernels")
    job = NumbaJob(sources, import_folders(context, sources), data, kernels, namespace, target, context.rule.site)
    made = {"c_header": header}
    for name, _, (variant,) in functions:
        made |= {f"{name}.definition": variant.definition, f"{name}.sites": variant.sites}
    facts = {
        "kernels": " ".join(f"{name}={kernel}:{signature}" for name, (kernel, signature) in kernels.items()),
        "namespace": namespace,
        "target": target,
        "srcs": " ".join(sources),
        "names of data": " ".join(data),
        **context.analysis.toolset.evaluator,
        **context.analysis.toolset.compiler(cuda=True),
    }
    action = RunJob(job, GENERATOR_TIMEOUT * len(functions))
    context.analysis.graph.add(
        Step("evaluate", context.owner, action, made, context.needed_to_run("srcs", "data"), facts)
    )


def _add_compile(context: Context, function: Function) -> str:
    name, namespace, (variant,) = function
    job = CompileJob("", "", name, name, namespace, ["object"])
    action = RunJob(job, COMPILER_TIMEOUT, definition=variant.definition, sites=variant.sites)
    made = {"object": context.intermediate(f"{name}.o")}
    facts = {"function_name": name, "namespace": namespace, **context.analysis.toolset.compiler(cuda=True)}
    step = Step("compile", context.owner, action, made, [variant.definition], facts, {}, name, cacheable=True)
    return context.analysis.graph.add(step).key


NUMBA_LIBRARY = Kind(
    "NumbaLibrary",
    {
        "srcs": attributes.required(attributes.FILES),
        "kernels": attributes.Attribute(_read_kernels, required=True),
        "namespace": attributes.TEXT,
        "features": attributes.TEXTS,
        "deps": attributes.LABELS,
        "data": attributes.FILES,
        **attributes.COMMON,
    },
    _analyse,
    built_by_default=True,
)
