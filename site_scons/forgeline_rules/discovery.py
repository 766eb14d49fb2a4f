"""Find the generators in the sources of each `GeneratorLibraries`, and declare a library for each.

Listing a file's generators is a step like any other, so it runs again only when something that it read has changed.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from forgeline.contract import reads
from forgeline.contract.errors import ForgelineError, blame, suggestion
from forgeline.contract.jobs import DiscoverJob
from forgeline_rules.actions import RunJob
from forgeline_rules.analysis import Analysis
from forgeline_rules.context import HOST, Context
from forgeline_rules.engine.steps import STATE_FOLDER, Owner, Step
from forgeline_rules.kinds.generator import GENERATOR_LIBRARY, GENERATOR_TIMEOUT, import_folders
from forgeline_rules.labels import Label, check_name
from forgeline_rules.model import Rule
from forgeline_rules.selection import always_holds, leaves


class _Source(NamedTuple):
    item: object  # as written in srcs
    path: str
    step: Step


def discover(
    analysis: Analysis, packages: Sequence[str], bring_up_to_date: Callable[[Sequence[Step]], Mapping[str, str]]
) -> None:
    """`bring_up_to_date` runs steps now, and gives the error of each that failed by its key."""
    registry = analysis.registry
    groups = [group for package in packages for group in registry.undiscovered.pop(package, ())]
    planned: list[tuple[Rule, list[_Source]]] = []
    for group in groups:
        try:
            with blame(group.site):
                planned.append((group, _sources(analysis, group)))
        except ForgelineError as error:
            registry.discovery_errors[group.label.package].append(error)
    failures = bring_up_to_date([source.step for _, sources in planned for source in sources]) if planned else {}
    for group, sources in planned:
        errors = [ForgelineError(failures[source.step.key]) for source in sources if source.step.key in failures]
        try:
            with blame(group.site):
                listed = [source for source in sources if source.step.key not in failures]
                _declare_members(analysis, group, listed, is_complete=not errors)
        except ForgelineError as error:
            errors.append(error)
        if errors:
            registry.discovery_errors[group.label.package] += errors


def _sources(analysis: Analysis, group: Rule) -> list[_Source]:
    """Looks at the files of every platform: a label must mean the same whichever platforms are built."""
    attributes = {name: list(leaves(group.attributes.get(name))) for name in ("srcs", "data")}
    context = Context(
        analysis, Rule(GENERATOR_LIBRARY, group.label, attributes, group.site), analysis.catalog.get(HOST)
    )
    data, needed = context.locations("data"), context.needed_to_run("data")
    described = json.dumps(data, sort_keys=True)
    sources = {}
    for item in attributes["srcs"]:
        (reference,) = GENERATOR_LIBRARY.attributes["srcs"].read("srcs", item, context.package)
        for path in context.paths_of("srcs", reference):
            if path.endswith(".py"):
                job = DiscoverJob(path, import_folders(context, [path]), data)
                names = f"{STATE_FOLDER}/discovered/{reads.text_digest(context.package + path + described)}.json"
                step = Step(
                    "discover",
                    Owner("", "", group.site),
                    RunJob(job, GENERATOR_TIMEOUT),
                    {"names": names},
                    [path, *needed],
                    analysis.toolset.evaluator,
                    detail=path,
                )
                sources[path] = _Source(item, path, analysis.graph.add_shared(step))
    return list(sources.values())


def _declare_members(analysis: Analysis, group: Rule, sources: Sequence[_Source], *, is_complete: bool) -> None:
    include, exclude = group.attributes.get("include"), group.attributes.get("exclude")
    found = [
        (name, unset, source)
        for source in sources
        for name, unset in json.loads(Path(source.step.key).read_bytes()).items()
    ]
    shared = {name: value for name, value in group.attributes.items() if name in GENERATOR_LIBRARY.attributes}
    members: dict[str, _Source] = {}
    for name, unset, source in found:
        if _is_left_out_everywhere(name, include, exclude):
            continue
        label = Label(group.label.package, check_name(name))
        if other := analysis.registry.get(label):
            place = f"by {members[name].path}" if name in members else f"at {other.site}"
            raise ForgelineError(
                f"{source.path} registers '{name}', but {label} is already declared {place}; "
                f'rename one of them, or add exclude=["{name}"]'
            )
        attributes = {
            **shared,
            "srcs": [source.item],
            "_group_srcs": group.attributes["srcs"],
            "_group_include": include,
            "_group_exclude": exclude,
            "_left_to_aliases": unset,
        }
        analysis.registry.add(Rule(GENERATOR_LIBRARY, label, attributes, group.site))
        members[name] = source
    names = [name for name, _, _ in found]
    for pattern in map(str, leaves(include)) if is_complete else ():
        if not any(fnmatchcase(name, pattern) for name in names):
            raise ForgelineError(
                f"include names '{pattern}', which no file in srcs registers{suggestion(pattern, names)}"
            )
    # The members have taken over the group's attributes; from here on it is only a name for them all.
    completed = group._replace(attributes={"deps": [f":{name}" for name in members]})
    analysis.registry.packages[group.label.package][group.label.name] = completed


def _is_left_out_everywhere(name: str, include: object, exclude: object) -> bool:
    """A name that only some platforms leave out is declared, and does not suit those."""

    def matches(pattern: object) -> bool:
        return fnmatchcase(name, str(pattern))

    is_never_included = always_holds(include, bool) and not any(map(matches, leaves(include)))
    return is_never_included or always_holds(exclude, matches)
