"""`GeneratorLibrary` and `GeneratorLibraries`.

    sources, params ─ evaluate ─ definition ─ compile ─ object, header ─ archive

A platform with several variants evaluates and compiles each, and adds a dispatcher. Compile reads only the
definition, so an edit that leaves the definition alone stops there.
"""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from forgeline.contract import outputs, params, tuned
from forgeline.contract.errors import ForgelineError
from forgeline.contract.jobs import CompileJob, DispatchJob, EvaluateJob
from forgeline.contract.platforms import variant_name
from forgeline.contract.reads import text_digest
from forgeline.contract.target import Target
from forgeline_rules import attributes
from forgeline_rules.actions import COMPILER_TIMEOUT, RunJob
from forgeline_rules.context import Context
from forgeline_rules.engine.explain import PARAM
from forgeline_rules.engine.steps import Step
from forgeline_rules.kinds.c_steps import add_archive
from forgeline_rules.model import Function, Kind, Library, Provided, Unsuitable, Variant

GENERATOR_TIMEOUT = 60.0

_ALWAYS_MADE = ("static_library", "c_header")


def import_folders(context: Context, sources: Sequence[str]) -> list[str]:
    """A generated source may import from the package that it belongs to, as well as from beside itself."""
    return list(dict.fromkeys([*(os.path.dirname(source) or os.curdir for source in sources), context.package or "."]))


def _check_membership(context: Context) -> None:
    """A `GeneratorLibraries` declares the libraries of all platforms; its `select()`s say which this one has."""
    if context.get("srcs")[0] not in context.get("_group_srcs"):
        context.unsuitable(f"the select() in srcs leaves out the file of {context.rule.label}")
    include, exclude = context.get("_group_include"), context.get("_group_exclude")
    if include and not any(fnmatchcase(context.name, pattern) for pattern in include):
        context.unsuitable(f"the select() in include leaves out {context.rule.label}")
    if any(fnmatchcase(context.name, pattern) for pattern in exclude):
        context.unsuitable(f"the select() in exclude names {context.rule.label}")


def _analyse(context: Context) -> Provided:
    if "_group_srcs" in context.rule.attributes:
        _check_membership(context)
    qualified = "::".join(filter(None, [context.get("namespace"), context.get("function_name") or context.name]))
    namespace, name = outputs.split_function(qualified)
    function = Function(name, namespace, _evaluate(context))
    header, archive = context.output(f"{context.name}.h"), context.output(f"lib{context.name}.a")
    add_compiles = _compile_alone if len(function.variants) == 1 else _compile_variants
    objects, emitted = add_compiles(context, function, header)
    add_archive(context, context.platform, objects, archive)
    library = Library(context.rule.label, context.libraries(), [header], [archive], functions=[function])
    return Provided(context.rule, [archive, header, *emitted], library, main=archive)


def python_sources(context: Context) -> list[str]:
    sources = [path for path in context.files("srcs") if path.endswith(".py")]
    if not sources:
        raise ForgelineError(f"srcs of {context.rule.label} has no .py file")
    return sources


def _evaluate(context: Context) -> list[Variant]:
    sources = python_sources(context)
    inputs = context.needed_to_run("srcs", "data")
    data = context.locations("srcs", "data")
    generator = context.get("generator") or context.name
    folders = import_folders(context, sources)
    files = _param_files(context)
    targets = context.platform.targets(context.features)
    variants = []
    for target in targets:
        table = tuned.table_for([each for file in files for each in file.tuned], context.platform, target)
        settings = _settings(context, files, target, table)
        if unset := [key for key in context.get("_left_to_aliases") if key not in settings]:
            context.unsuitable(f"{context.rule.label} needs a value for {unset[0]}; set it, or use one of the aliases")
        values = {key: setting.value for key, setting in settings.items()}
        sites = {key: setting.site for key, setting in settings.items()}
        job = EvaluateJob(sources, folders, data, generator, str(target), values, sites, context.rule.site)
        detail = variant_name(target) if len(targets) > 1 else ""
        stem = context.intermediate(f"{context.name}-{detail}" if detail else context.name)
        made = {role: f"{stem}.{role}" for role in ("definition", "sites", "params", "externs", "space")}
        variant = Variant(target, settings, made["definition"], made["sites"], made["params"], made["externs"], job)
        if table:
            job = job._replace(tuned=_told_of(table, context, files, job))
            variant = variant._replace(settings=params.merge(_tuned_settings(table), settings), job=job, table=table)
            made["stale"] = f"{stem}.stale"
            platform = f" --platform={context.platform.name}" * (context.platform.name != "host")
            context.analysis.tuned_tables[made["stale"]] = table, f"forgeline tune {context.rule.label}{platform}"
        facts = {
            "generator": generator,
            "target": job.target,
            "srcs": " ".join(sources),
            "names of data": " ".join(data) if "data" in context.rule.attributes else "",
            **{PARAM + key: json.dumps(each.value, ensure_ascii=False) for key, each in variant.settings.items()},
            **({"tuned table": text_digest(json.dumps([job.tuned, [*values]]))[:8]} if table else {}),
            **context.analysis.toolset.evaluator,
        }
        origins = {PARAM + key: os.path.basename(each.site.file) for key, each in variant.settings.items()}
        action = RunJob(job, GENERATOR_TIMEOUT)
        step = Step("evaluate", context.owner, action, made, inputs, facts, origins, detail)
        context.analysis.graph.add(step)
        variants.append(variant)
    return variants


def _settings(
    context: Context, files: Sequence[params.ParamFile], target: Target, table: tuned.Table | None
) -> dict[str, params.Setting]:
    """All but those of the tuner's table, which wins over whatever else is in the tuned file."""
    measured = table.sites if table else {}
    merged = params.merge(
        *(file.resolve(context.platform, target) for file in files),
        params.rule_settings(context.get("params", target), context.rule.site),
        context.analysis.overrides.get(context.rule.label, {}),
    )
    return {
        key: each for key, each in merged.items() if not (key in measured and each.site.file.endswith(tuned.SUFFIX))
    }


def _tuned_settings(table: tuned.Table) -> dict[str, params.Setting]:
    values = table.shapes[0]["params"]
    return {key: params.Setting(value, table.sites[key], table.selector.text) for key, value in values.items()}


def _told_of(table: tuned.Table, context: Context, files: Sequence[params.ParamFile], job: EvaluateJob) -> tuned.Tuned:
    try:
        values = {key: setting.value for key, setting in _settings(context, files, table.target, table).items()}
    except ForgelineError:  # The user's selectors need not be sound for a target that is not being built.
        values = dict(job.params)
    return tuned.Tuned(shapes=table.shapes, digest=table.digest, target=str(table.target), params=values)


def _param_files(context: Context) -> list[params.ParamFile]:
    beside = os.path.join(context.package, context.name)
    named = context.files("params_file")
    if len(named) > 1:
        raise ForgelineError(f"params_file names {len(named)} files; it takes one")
    if named and (named[0] in context.analysis.graph.producers or not os.path.isfile(named[0])):
        raise ForgelineError(f"params_file is read before anything is built, so {named[0]} must be a source file")
    paths = [beside + tuned.SUFFIX, named[0] if named else f"{beside}.toml"]
    context.analysis.consulted += [(path, context.rule.label) for path in paths]
    return [
        params.read_param_file(Path(path), path, context.analysis.catalog) for path in paths if os.path.exists(path)
    ]


def _compile_alone(context: Context, function: Function, header: str) -> tuple[list[str], list[str]]:
    """Returns the objects, and the files of the `emit` kinds."""
    (variant,) = function.variants
    emitted = {kind: context.output(context.name + outputs.suffix(kind, variant.target)) for kind in _kinds(context)}
    made = {"object": context.intermediate(f"{context.name}.o"), **emitted, "c_header": header}
    job = CompileJob("", "", function.name, function.name, function.namespace, list(made))
    _add_compile(context, function, _compiling(job, variant), made, [variant], "")
    return [made["object"]], list(emitted.values())


def _compile_variants(context: Context, function: Function, header: str) -> tuple[list[str], list[str]]:
    """As `_compile_alone`, with the dispatcher's object first."""
    kinds, best = _kinds(context), function.variants[0]
    objects: list[str] = []
    emitted: list[str] = []
    symbols = [outputs.variant_symbol(function.namespace, function.name, each.target) for each in function.variants]
    for variant, symbol in zip(function.variants, symbols, strict=True):
        detail = variant_name(variant.target)
        public = {}
        for kind in kinds:
            # The best variant's files go under the library's plain name, but `<name>.o` is the dispatcher.
            stem = context.name if variant is best and kind != "object" else f"{context.name}-{detail}"
            if variant is best or kind not in outputs.SAME_FOR_ALL_VARIANTS:
                public[kind] = context.output(stem + outputs.suffix(kind, variant.target))
        made = {"object": context.intermediate(f"{context.name}-{detail}.o"), **public}
        job = CompileJob("", "", function.name, symbol, "", list(made))
        _add_compile(context, function, _compiling(job, variant), made, [variant], detail)
        objects.append(made["object"])
        emitted += public.values()

    file = context.name + outputs.suffix("object", best.target)
    dispatcher = context.output(file) if "object" in kinds else context.intermediate(file)
    dispatch = DispatchJob([], symbols, function.name, function.namespace)
    action = RunJob(dispatch, COMPILER_TIMEOUT, definitions=[variant.definition for variant in function.variants])
    _add_compile(context, function, action, {"object": dispatcher, "c_header": header}, function.variants, "dispatch")
    return [dispatcher, *objects], [dispatcher, *emitted] if "object" in kinds else emitted


def _kinds(context: Context) -> list[str]:
    return [kind for kind in outputs.emit_kinds(context.get("emit")) if kind not in _ALWAYS_MADE]


def _compiling(job: CompileJob, variant: Variant) -> RunJob:
    """The source positions only word errors, so they are read but are no input: a comment must not cause a compile."""
    return RunJob(job, COMPILER_TIMEOUT, definition=variant.definition, sites=variant.sites)


def _add_compile(
    context: Context,
    function: Function,
    action: RunJob,
    made: Mapping[str, str],
    variants: Sequence[Variant],
    detail: str,
) -> None:
    facts = {
        "function_name": function.name,
        "namespace": function.namespace,
        "emit": " ".join(made),
        **context.analysis.toolset.compiler(cuda=variants[0].target.has("cuda")),
    }
    inputs = [variant.definition for variant in variants]
    context.analysis.graph.add(Step("compile", context.owner, action, made, inputs, facts, {}, detail, cacheable=True))


def _analyse_group(context: Context) -> Provided:
    if errors := context.analysis.registry.discovery_errors.get(context.package):
        raise errors[0]
    members = []
    for reference in context.get("deps"):
        try:
            members.append(context.analysis.provided(context.analysis.rule(reference.target), context.platform))
        except Unsuitable:
            continue
    library = Library(context.rule.label, [member.library for member in members if member.library])
    return Provided(context.rule, [path for member in members for path in member.files], library)


_SHARED_ATTRIBUTES = {
    "srcs": attributes.required(attributes.FILES),
    "namespace": attributes.TEXT,
    "params": attributes.TABLE,
    "params_file": attributes.FILES,
    "features": attributes.TEXTS,
    "emit": attributes.TEXTS,
    "deps": attributes.LABELS,
    "data": attributes.FILES,
    **attributes.COMMON,
}

GENERATOR_LIBRARY = Kind(
    "GeneratorLibrary",
    {
        **_SHARED_ATTRIBUTES,
        "generator": attributes.TEXT,
        "function_name": attributes.TEXT,
        "_group_srcs": attributes.FILES,  # the srcs of the `GeneratorLibraries` that declared it
        "_group_include": attributes.TEXTS,
        "_group_exclude": attributes.TEXTS,
        "_left_to_aliases": attributes.TEXTS,  # params with no default, in a generator that may be only a template
    },
    _analyse,
    built_by_default=True,
)

GENERATOR_LIBRARIES = Kind(
    "GeneratorLibraries",
    {**_SHARED_ATTRIBUTES, "include": attributes.TEXTS, "exclude": attributes.TEXTS},
    _analyse_group,
    is_group=True,
)
