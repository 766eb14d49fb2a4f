"""The rules that the build files have declared, by package."""

from __future__ import annotations

import posixpath
from collections import defaultdict
from collections.abc import Mapping

from forgeline.contract.errors import ForgelineError, Site, suggestion
from forgeline_rules.labels import Label, check_name
from forgeline_rules.model import Kind, Rule
from forgeline_rules.selection import leaves, snapshot


class Registry:
    def __init__(self) -> None:
        self.packages: dict[str, dict[str, Rule]] = {"": {}}
        self.folders: set[str] = set()  # the packages, and the folders above them
        self.makers: dict[Label, Rule] = {}  # the rule that makes each file in some `outs`
        self.undiscovered: dict[str, list[Rule]] = defaultdict(list)  # groups whose members are not known yet
        self.discovery_errors: dict[str, list[ForgelineError]] = defaultdict(list)

    def declare(self, kind: Kind, package: str, attributes: Mapping[str, object], site: Site) -> Rule:
        given = {name: snapshot(value) for name, value in attributes.items() if value is not None}
        if kind.is_group and "name" not in given:
            given["name"] = f"_generators{len(self.packages.get(package, ()))}"
        _check_attribute_names(kind, given)
        rule = Rule(kind, Label(package, check_name(given.pop("name"))), given, site)
        self.add(rule)
        if kind.is_group:
            self.undiscovered[package].append(rule)
        for out in leaves(given.get("outs")):
            self.makers.setdefault(Label(package, str(out)), rule)
        return rule

    def add_package(self, package: str) -> dict[str, Rule]:
        folder = package
        while folder and folder not in self.folders:
            self.folders.add(folder)
            folder = posixpath.dirname(folder)
        return self.packages.setdefault(package, {})

    def add(self, rule: Rule) -> None:
        first = self.add_package(rule.label.package).setdefault(rule.label.name, rule)
        if first is not rule:
            raise ForgelineError(f"{rule.label} is already declared at {first.site}; rename one of them", rule.site)

    def get(self, label: Label) -> Rule | None:
        return self.packages.get(label.package, {}).get(label.name)


def _check_attribute_names(kind: Kind, given: Mapping[str, object]) -> None:
    known = ["name", *(name for name in kind.attributes if not name.startswith("_"))]
    for name in given:
        if name not in known:
            remedy = suggestion(name, known) or f"; it takes {', '.join(known)}"
            raise ForgelineError(f"{kind.name} has no attribute '{name}'{remedy}")
    for name in ("name", *(name for name, attribute in kind.attributes.items() if attribute.required)):
        if name not in given:
            raise ForgelineError(f"{kind.name} needs the attribute '{name}'")
