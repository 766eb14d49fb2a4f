"""Turn the rules that a build asks for into steps, each rule once for each platform.

This runs after the build files are read, so labels may be declared in any order, and rules that are not asked for cost
nothing.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from forgeline.contract.catalog import Catalog
from forgeline.contract.errors import ForgelineError, blame, suggestion
from forgeline.contract.params import Setting
from forgeline.contract.platforms import Platform
from forgeline.contract.tuned import Table
from forgeline_rules.context import Context
from forgeline_rules.engine.steps import Graph
from forgeline_rules.labels import Label, Wildcard
from forgeline_rules.model import Provided, Rule, Unsuitable
from forgeline_rules.registry import Registry
from forgeline_rules.toolset import Toolset

_Key = tuple[Label, str]


class _Frame(NamedTuple):
    context: Context
    dependencies: Sequence[tuple[Rule, Platform]]
    unvisited: Iterator[tuple[Rule, Platform]]


class Analysis:
    def __init__(
        self,
        registry: Registry,
        catalog: Catalog,
        graph: Graph,
        toolset: Toolset,
        overrides: dict[Label, dict[str, Setting]],
        discover: Callable[[Sequence[str]], None],
        is_built_by_scons: Callable[[str], bool],
    ) -> None:
        self.registry = registry
        self.catalog = catalog
        self.toolset = toolset
        self.overrides = overrides
        self.discover = discover  # completes these packages' lists of rules
        self.is_built_by_scons = is_built_by_scons
        self.graph = graph
        self.outcomes: dict[_Key, Provided | ForgelineError] = {}
        self.consulted: list[tuple[str, Label]] = []  # files that decided a rule's steps, whether or not they exist
        # By the file that says whether it is stale: each table in use, and the command that renews it.
        self.tuned_tables: dict[str, tuple[Table, str]] = {}

    def declared(self, label: Label) -> Rule | None:
        if label.package in self.registry.undiscovered:
            self.discover([label.package])
        return self.registry.get(label)

    def rule(self, label: Label) -> Rule:
        """The rule of that name, or that makes the file of that name."""
        if rule := self.declared(label) or self.registry.makers.get(label):
            return rule
        if errors := self.registry.discovery_errors.get(label.package):
            raise errors[0]  # The file that failed may well be the one that has it.
        self._check_package(label.package, label)
        here = [str(rule.label) for rule in self.registry.packages[label.package].values()]
        elsewhere = [str(rules[label.name].label) for rules in self.registry.packages.values() if label.name in rules]
        names = self.registry.packages[label.package]
        close = suggestion(label.name, names) and suggestion(str(label), here)
        remedy = close or suggestion(str(label), elsewhere) or f"; //{label.package} has {', '.join(names) or 'none'}"
        raise ForgelineError(f"no target is named {label}{remedy}")

    def rules_in(self, wildcard: Wildcard) -> list[Rule]:
        packages = [package for package in self.registry.packages if wildcard.covers(package)]
        if not packages:
            self._check_package(wildcard.package, wildcard)
        self.discover(packages)
        return [
            rule for package in packages for rule in self.registry.packages[package].values() if not rule.kind.is_group
        ]

    def provided(self, rule: Rule, platform: Platform) -> Provided:
        """Raises the error of the rule or of one of its deps, or `Unsuitable`."""
        key = (rule.label, platform.name)
        if key not in self.outcomes:
            self._analyse(rule, platform)
        outcome = self.outcomes[key]
        if isinstance(outcome, ForgelineError):
            raise outcome.with_traceback(None)
        return outcome

    def _analyse(self, rule: Rule, platform: Platform) -> None:
        """Depth first with a stack of our own, since a chain of deps may be longer than Python's allows."""
        stack: dict[_Key, _Frame] = {}
        self._enter(rule, platform, stack)
        while stack:
            key, frame = next(reversed(stack.items()))
            dependency = next(frame.unvisited, None)
            if dependency is None:
                self.outcomes[key] = self._finish(stack.pop(key))
                continue
            next_key = (dependency[0].label, dependency[1].name)
            if next_key in stack:
                cycle = [str(label) for label, _ in [*list(stack)[list(stack).index(next_key) :], next_key]]
                message = f"these targets depend on each other: {' -> '.join(cycle)}; remove one of the links"
                self.outcomes[key] = ForgelineError(message, stack.pop(key).context.rule.site)
            elif next_key not in self.outcomes:
                self._enter(*dependency, stack)

    def _enter(self, rule: Rule, platform: Platform, stack: dict[_Key, _Frame]) -> None:
        try:
            with blame(rule.site):
                context = Context(self, rule, platform)
                context.check()
                dependencies = context.dependencies()
        except ForgelineError as error:
            self.outcomes[rule.label, platform.name] = error
        else:
            stack[rule.label, platform.name] = _Frame(context, dependencies, iter(dependencies))

    def _finish(self, frame: _Frame) -> Provided | ForgelineError:
        rule = frame.context.rule
        for dependency, platform in frame.dependencies:
            outcome = self.outcomes[dependency.label, platform.name]
            if isinstance(outcome, Unsuitable):
                if not rule.kind.is_group:
                    return Unsuitable([rule.label, *outcome.chain], outcome.platform, outcome.reason, rule.site)
            elif isinstance(outcome, ForgelineError):
                return outcome
        try:
            with blame(rule.site):
                return rule.kind.analyse(frame.context)
        except ForgelineError as error:
            return error

    def _check_package(self, package: str, wanted: Label | Wildcard) -> None:
        if package in self.registry.packages:
            return
        if os.path.isfile(os.path.join(package, "SConscript")):
            remedy = f'; its SConscript has not been read, so add env.Packages("{package}") to the SConstruct'
        else:
            remedy = suggestion(f"//{package}", (f"//{known}" for known in self.registry.packages if known))
        raise ForgelineError(f"{wanted} is in no known package{remedy}")
