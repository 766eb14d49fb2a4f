"""What a build was asked for: labels, wildcards, `test`, paths and the project's own aliases, as SCons nodes."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import SCons.Defaults
import SCons.Environment
import SCons.Node.Alias
import SCons.Script

from forgeline.contract.errors import ForgelineError, suggestion
from forgeline_rules.engine.steps import BUILD_FOLDER, Step
from forgeline_rules.labels import EVERYTHING, Pattern, Wildcard, is_label, parse_pattern
from forgeline_rules.model import Rule
from forgeline_rules.nodes import Node, known_node, reachable, unclaimed_paths
from forgeline_rules.session import Session

TEST = "test"


class Request:
    def __init__(self, session: Session, scons_options: Any, settled: Collection[str]) -> None:
        """Wildcards skip the `settled` labels, which the caller knows to be up to date."""
        self._session = session
        self._project = session.project
        self._scons_options = scons_options
        self._settled = settled
        self.errors: list[ForgelineError] = []
        self.tests: dict[str, Step] = {}

    def resolve(self, words: Sequence[str | Node]) -> None:
        """`words` are the command line's targets, or else the project's defaults."""
        self._session.check_overrides()
        labels = [word for word in words if isinstance(word, str) and is_label(word)]
        patterns = {word: parse_pattern(word, self._project.launch_package) for word in labels}
        roots = [self._root_for(word, patterns) for word in words]
        if words:
            SCons.Script.BUILD_TARGETS[:] = roots
            SCons.Script._build_plus_default[:] = []  # Tells SCons that the targets above are explicit.
        else:
            cleaning = self._scons_options.clean
            self._ask_for(EVERYTHING, lambda rule: cleaning or rule.kind.built_by_default, with_reports=cleaning)
        aliases = self._project.patterns_of_aliases
        for alias in list(reachable(roots or [self._project.top], aliases.__contains__)):
            _fill(alias, self._ask_for(aliases[alias]))
        self._claim_named_files()

    def _root_for(self, word: str | Node, patterns: Mapping[str, Pattern]) -> Node:
        if not isinstance(word, str):
            return word
        known = SCons.Node.Alias.default_ans
        if word in patterns:
            alias = known.Alias(word)
            self._project.patterns_of_aliases.pop(alias, None)
            return _fill(alias, self._ask_for(patterns[word]))
        if word == TEST:
            asked = [*patterns.values()] or [EVERYTHING]
            nodes = [
                node for one in asked for node in self._ask_for(one, lambda rule: rule.kind.is_test, with_reports=True)
            ]
            return _fill(known.Alias(TEST), nodes)
        return known.get(word) or self._root_for_path(word)

    def _root_for_path(self, word: str) -> Node:
        start = self._project.launch_package if self._scons_options.climb_up else ""
        node = self._project.top.Dir(os.path.join(os.curdir, start)).Entry(word)
        path = node.get_internal_path()
        if path == os.curdir:
            self._ask_for(EVERYTHING, with_reports=self._scons_options.clean)
        elif path.split(os.sep)[0] == BUILD_FOLDER:
            targets, errors = self._session.find(EVERYTHING, self._project.platforms)
            if path not in self._session.analysis.graph.producers:
                self.errors += errors
                self._session.nodes.of(
                    file for target in targets for file in target.files if file.startswith(path + os.sep)
                )
        elif path in self._project.registry.folders:
            # To SCons a folder means all that is built in it; a package's outputs are elsewhere.
            node.add_dependency(self._ask_for(Wildcard(path, recursive=True)))
        elif not (node.has_builder() or os.path.lexists(path)):
            self._suggest_label(word)
        return node

    def _suggest_label(self, word: str) -> None:
        labels = [str(rule.label) for rule in self._session.analysis.rules_in(EVERYTHING)]
        same = [label for label in labels if label.endswith(f":{word}") or label == f"//{word}"]
        if remedy := f"; did you mean '{same[0]}'?" if same else suggestion(word, [*labels, TEST]):
            raise ForgelineError(f"nothing builds '{word}'{remedy}")

    def _ask_for(
        self, pattern: Pattern, wanted: Callable[[Rule], bool] = bool, *, with_reports: bool = False
    ) -> list[Node]:
        try:
            targets, errors = self._session.find(
                pattern, self._project.platforms, lambda rule: wanted(rule) and str(rule.label) not in self._settled
            )
        except ForgelineError as error:
            targets, errors = [], [error]
        self.errors += errors
        reports = [target.test_report for target in targets if target.test_report and with_reports]
        self.tests |= {report: self._session.analysis.graph.producers[report] for report in reports}
        return self._session.nodes.of([*(path for target in targets for path in target.files), *reports])

    def _claim_named_files(self) -> None:
        """Connect the outputs that the command line, or the project's own SCons targets, name by their paths."""
        producers = self._session.analysis.graph.producers
        folders = [
            known_node(self._project.top, f"{BUILD_FOLDER}/{platform.folder}") for platform in self._project.platforms
        ]
        paths = [path for folder in folders for path in unclaimed_paths(folder)]
        if any(path not in producers for path in paths):
            errors = self._session.find(EVERYTHING, self._project.platforms).errors
            self.errors += errors if any(path not in producers for path in paths) else []
        self._session.nodes.of(path for path in paths if path in producers)


def _fill(alias: Node, nodes: Sequence[Node]) -> Node:
    if not alias.has_builder():
        alias.builder_set(SCons.Environment.AliasBuilder)
        alias.env_set(SCons.Defaults.DefaultEnvironment())
    alias.add_dependency(list(nodes))
    return alias
