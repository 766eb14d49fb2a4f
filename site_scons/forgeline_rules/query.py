"""Answer `forgeline query`, as JSON in a file; the command lays the answer out."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from forgeline.contract.errors import ForgelineError, blame, suggestion
from forgeline.contract.platforms import Platform, variant_name
from forgeline_rules.context import Context
from forgeline_rules.kinds.generator import GENERATOR_LIBRARY
from forgeline_rules.labels import EVERYTHING, Label, Pattern, parse_pattern
from forgeline_rules.model import Function, Rule, Unsuitable, Variant
from forgeline_rules.session import Session

_CALL = re.compile(r"""\s*(\w+)\s*\(\s*(["']?)(.*?)\2\s*\)\s*""")

Answer = dict[str, Any]


def answer_query(session: Session, query: str) -> None:
    call = _CALL.fullmatch(query)
    name, argument = (call[1], call[3]) if call else ("targets", query.strip())
    if name not in _QUERIES or "(" in argument:
        remedy = suggestion(name, _QUERIES) if name not in _QUERIES else ""
        raise ForgelineError(f"cannot answer '{query}'{remedy or '; ask deps(LABEL), rdeps(LABEL) or params(LABEL)'}")
    try:
        answer = _QUERIES[name](session, parse_pattern(argument, session.project.launch_package))
    finally:
        session.close()
    Path(session.project.options.answer_file or "/dev/stdout").write_text(json.dumps({"query": query, **answer}))


def _rules(session: Session, pattern: Pattern) -> list[Rule]:
    if isinstance(pattern, Label):
        return [session.analysis.rule(pattern)]
    rules = session.analysis.rules_in(pattern)
    for package, errors in session.project.registry.discovery_errors.items():
        if pattern.covers(package):
            raise errors[0]
    return rules


def _direct_deps(session: Session, rule: Rule) -> list[Label]:
    """On any of the chosen platforms."""
    with blame(rule.site):
        contexts = [Context(session.analysis, rule, platform) for platform in session.project.platforms]
        return sorted({dep.label for context in contexts for dep, _ in context.dependencies()})


def _closure(rules: Sequence[Rule], neighbours: Callable[[Label], Sequence[Label]]) -> list[Label]:
    found = [rule.label for rule in rules]
    seen = set(found)
    for label in found:
        found += [neighbour for neighbour in neighbours(label) if neighbour not in seen]
        seen.update(neighbours(label))
    return found


def _described(session: Session, labels: Sequence[Label]) -> Answer:
    listed = set(labels)
    return {
        "targets": [
            {
                "label": str(rule.label),
                "kind": rule.kind.name,
                "site": str(rule.site),
                "deps": [str(dep) for dep in _direct_deps(session, rule) if dep in listed],
            }
            for rule in map(session.analysis.rule, labels)
        ]
    }


def _targets(session: Session, pattern: Pattern) -> Answer:
    return _described(session, [rule.label for rule in _rules(session, pattern)])


def _deps(session: Session, pattern: Pattern) -> Answer:
    labels = _closure(_rules(session, pattern), lambda label: _direct_deps(session, session.analysis.rule(label)))
    return _described(session, labels)


def _rdeps(session: Session, pattern: Pattern) -> Answer:
    users: dict[Label, list[Label]] = {}
    for label in _closure(_rules(session, EVERYTHING), lambda one: _direct_deps(session, session.analysis.rule(one))):
        for dep in _direct_deps(session, session.analysis.rule(label)):
            users.setdefault(dep, []).append(label)
    return _described(session, _closure(_rules(session, pattern), lambda label: users.get(label, ())))


def generator_libraries(session: Session, pattern: Pattern) -> list[tuple[Rule, Platform, Function]]:
    session.check_overrides()
    functions = []
    for rule in _rules(session, pattern):
        for platform in session.project.platforms:
            try:
                library = session.analysis.provided(rule, platform).library
            except Unsuitable:
                if isinstance(pattern, Label):
                    raise
                continue
            if library and rule.kind is GENERATOR_LIBRARY:
                functions += [(rule, platform, function) for function in library.functions]
            elif isinstance(pattern, Label):
                raise ForgelineError(f"{pattern} is a {rule.kind.name}; this needs a GeneratorLibrary")
    return functions


def _evaluated(session: Session, pattern: Pattern) -> list[tuple[Rule, Platform, Function]]:
    functions, producers = generator_libraries(session, pattern), session.analysis.graph.producers
    steps = [producers[variant.definition] for _, _, function in functions for variant in function.variants]
    for failure in session.bring_up_to_date(steps).values():
        raise ForgelineError(failure)
    return functions


def _values(variant: Variant) -> Iterator[Mapping[str, object]]:
    for name, resolved in json.loads(Path(variant.params).read_bytes()).items():
        origin = variant.settings[name].origin if name in variant.settings else resolved["origin"]
        yield {"name": name, "value": resolved["value"], "origin": origin}


def _params(session: Session, pattern: Pattern) -> Answer:
    return {
        "libraries": [
            {
                "label": str(rule.label),
                "platform": platform.name,
                "variant": variant_name(variant.target) if len(function.variants) > 1 else "",
                "target": str(variant.target),
                "function": function.name,
                "definition": variant.definition,
                "params": list(_values(variant)),
            }
            for rule, platform, function in _evaluated(session, pattern)
            for variant in function.variants
        ]
    }


def _tuning(session: Session, pattern: Pattern) -> Answer:
    from forgeline_rules.tuning import plans  # It imports this module.

    return plans(session, pattern)


_QUERIES: dict[str, Callable[[Session, Pattern], Answer]] = {
    "targets": _targets,
    "deps": _deps,
    "rdeps": _rdeps,
    "params": _params,
    "_tuning": _tuning,
}
