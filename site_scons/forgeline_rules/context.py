"""One rule on one platform: its attributes with `select()` resolved, its deps, and where its files go."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from forgeline.contract.errors import ForgelineError, suggestion
from forgeline.contract.platforms import Platform
from forgeline.contract.selectors import Option, choose, parse_selector
from forgeline.contract.target import Target
from forgeline_rules.attributes import Reference, read_files, read_labels
from forgeline_rules.engine.steps import BUILD_FOLDER, Owner
from forgeline_rules.labels import Label, audience
from forgeline_rules.model import Library, Provided, Rule, Unsuitable
from forgeline_rules.selection import Select, resolve

if TYPE_CHECKING:
    from forgeline_rules.analysis import Analysis

HOST = "host"


def platform_folder(platform: Platform) -> str:
    return f"{BUILD_FOLDER}/{platform.folder}"


class Context:
    def __init__(self, analysis: Analysis, rule: Rule, platform: Platform) -> None:
        self.analysis = analysis
        self.rule = rule
        self.platform = platform
        self.name = rule.label.name
        self.package = rule.label.package
        self.owner = Owner(str(rule.label), platform.name, rule.site)
        self.folder = f"{platform_folder(platform)}/{self.package}".rstrip("/")
        self._values: dict[tuple[str, Target | None], Any] = {}
        # Selectors see the features that the rule adds, except in `features` itself.
        self.features: Sequence[str] = ()
        if "features" in rule.attributes:
            self.features = [word for text in self.get("features") for word in text.split("-")]

    def get(self, name: str, target: Target | None = None) -> Any:
        """An attribute's checked value, for one variant or for the platform as a whole."""
        attribute = self.rule.kind.attributes[name]
        if name not in self.rule.attributes:
            return attribute.default
        if (name, target) not in self._values:
            value = resolve(self.rule.attributes[name], lambda select: self._choose(name, select, target))
            self._values[name, target] = (
                attribute.default if value is None else attribute.read(name, value, self.package)
            )
        return self._values[name, target]

    def output(self, name: str) -> str:
        if os.path.join(self.package, name) in self.analysis.registry.folders:
            raise ForgelineError(
                f"{self.rule.label} would write {self.folder}/{name}, which is a package's output folder; rename it"
            )
        return f"{self.folder}/{name}"

    def intermediate(self, name: str) -> str:
        return f"{self.folder}/_objs/{self.name}/{name}"

    def unsuitable(self, reason: str) -> NoReturn:
        raise Unsuitable([self.rule.label], self.platform.name, reason, self.rule.site)

    def check(self) -> None:
        """Check that the rule suits the platform, and then every attribute, whether or not a step will use it."""
        selectors = [parse_selector(text, self.analysis.catalog) for text in self.get("compatible_with")]
        if selectors and not any(
            selector.matches(self.platform, target)
            for selector in selectors
            for target in self.platform.targets(self.features)
        ):
            wanted = " or ".join(selector.text for selector in selectors)
            self.unsuitable(f"{self.rule.label} is compatible only with {wanted}")
        audience(self.get("visibility"), self.package)
        for name in self.rule.attributes:
            if name != "params":  # Those are resolved for each variant.
                self.get(name)

    def dependencies(self) -> list[tuple[Rule, Platform]]:
        """The rules that must be analysed before this one."""
        return [
            (rule, self._platform_of(name))
            for name in self.rule.attributes
            if self.names_targets(name)
            for reference in self.get(name)
            if (rule := self.rule_named_by(reference))
        ]

    def names_targets(self, name: str) -> bool:
        return not name.startswith("_") and self.rule.kind.attributes[name].read in (read_files, read_labels)

    def rule_named_by(self, reference: Reference) -> Rule | None:
        """The rule that a reference names or that makes the file it names; None for any other file."""
        makers = self.analysis.registry.makers
        if isinstance(reference.target, str):
            maker = makers.get(Label(self.package, reference.written))
            return None if maker is self.rule else maker
        label = reference.target
        if rule := self.analysis.declared(label) or makers.get(label):
            return rule
        return None if os.path.isfile(os.path.join(*label)) else self.analysis.rule(label)

    def targets(self, name: str) -> list[Provided]:
        return [self._provided(name, self.analysis.rule(reference.target)) for reference in self.get(name)]

    def libraries(self) -> list[Library]:
        libraries = []
        for dep in self.targets("deps"):
            if dep.library is None:
                raise ForgelineError(
                    f"deps names {dep.rule.label}, a {dep.rule.kind.name}, which is no library; "
                    "files that a rule needs go in srcs, hdrs or data"
                )
            libraries.append(dep.library)
        return libraries

    def files(self, name: str) -> list[str]:
        return list(dict.fromkeys(path for reference in self.get(name) for path in self.paths_of(name, reference)))

    def needed_to_run(self, *names: str) -> list[str]:
        """The files that these attributes name, with the shared libraries and data of the programs among them."""
        needed = [path for name in names for path in self.files(name)]
        for name in names:
            for rule in filter(None, map(self.rule_named_by, self.get(name))):
                needed += self._provided(name, rule).needed_to_run
        return list(dict.fromkeys(needed))

    def locations(self, *names: str) -> Mapping[str, Sequence[str]]:
        """The paths of each item of these attributes, under each name that the user might ask for it by."""
        table: dict[str, Sequence[str]] = {}
        for name in names:
            for reference in self.get(name):
                paths = self.paths_of(name, reference)
                for path in paths:
                    for spelling in self._spellings(name, path):
                        table.setdefault(spelling, [path])
                target = reference.target
                label = target if isinstance(target, Label) else Label(self.package, reference.written)
                short = [f":{label.name}", label.name] if label.package == self.package else []
                table.update(dict.fromkeys([reference.written, str(label), *short], paths))
        return table

    def _spellings(self, name: str, path: str) -> list[str]:
        """A file goes by its path, its name and its label. A built one also goes by the path it has as a source."""
        plain = path.removeprefix(platform_folder(self._platform_of(name)) + os.sep)
        label = Label(*os.path.split(plain))
        short = [f":{label.name}"] if label.package == self.package else []
        return [path, plain, label.name, str(label), *short]

    def paths_of(self, name: str, reference: Reference) -> Sequence[str]:
        target = reference.target
        rule = self.rule_named_by(reference)
        if rule is None:
            return [self._existing(name, target if isinstance(target, str) else os.path.join(*target))]
        provided = self._provided(name, rule)
        if target == rule.label:
            return [provided.main] if provided.main else provided.files
        out = reference.written if isinstance(target, str) else target.name
        path = os.path.normpath(os.path.join(platform_folder(self._platform_of(name)), rule.label.package, out))
        if path not in provided.files:
            raise ForgelineError(f"{name} names {out}, which {rule.label} does not make for {self.platform.name}")
        return [path]

    def _provided(self, name: str, rule: Rule) -> Provided:
        platform = self._platform_of(name)
        if "visibility" in rule.attributes:
            allowed = audience(Context(self.analysis, rule, platform).get("visibility"), rule.label.package)
            if not any(wildcard.covers(self.package) for wildcard in allowed):
                raise ForgelineError(
                    f"{rule.label} is not visible from {self.rule.label}; "
                    f'add "//{self.package}:__pkg__" to its visibility at {rule.site}'
                )
        return self.analysis.provided(rule, platform)

    def _platform_of(self, name: str) -> Platform:
        return self.analysis.catalog.get(HOST) if self.rule.kind.attributes[name].on_host else self.platform

    def _existing(self, name: str, path: str) -> str:
        if os.path.exists(path) or self.analysis.is_built_by_scons(path):
            return path
        self.analysis.consulted.append((path, self.rule.label))
        folder, file = os.path.split(path)
        rules = [f":{other}" for other in self.analysis.registry.packages[self.package] if other != self.name]
        remedy = suggestion(file, [*(os.listdir(folder or ".") if os.path.isdir(folder or ".") else ()), *rules])
        raise ForgelineError(f"{name} of {self.rule.label} names {path}, which does not exist{remedy}")

    def _choose(self, name: str, select: Select, target: Target | None) -> object:
        catalog = self.analysis.catalog
        options = [Option(parse_selector(text, catalog), value) for text, value in select.options.items()]
        chosen = choose(options, self.platform, target or self.platform.base_target(self.features), f"'{name}'")
        if chosen is None:
            raise ForgelineError(
                f"no selector of the select() in {name} of {self.rule.label} matches {self.platform.name}; "
                'add a "default", or limit the rule with compatible_with'
            )
        return chosen.value
