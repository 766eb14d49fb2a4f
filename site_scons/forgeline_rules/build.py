"""What happens between reading the build files and building: find what was asked for, and give SCons its nodes.

SCons offers no hook at that point, so `take_over` wraps the function that it calls next.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import SCons.Defaults
import SCons.Environment
import SCons.Node.Alias
import SCons.Node.FS
import SCons.Script
import SCons.Script.Main

from forgeline.contract.errors import ForgelineError, suggestion
from forgeline_rules import junit
from forgeline_rules.compile_commands import update_compile_commands
from forgeline_rules.engine.steps import BUILD_FOLDER, Step
from forgeline_rules.labels import EVERYTHING, Pattern, Wildcard, is_label, parse_pattern
from forgeline_rules.model import Rule
from forgeline_rules.nodes import Node, known_node, reachable, unclaimed_paths
from forgeline_rules.project import FAILURE_STATUS, Project
from forgeline_rules.session import Session

TEST = "test"
_THIS_FOLDER_ONLY = 1  # the value that `scons -u` gives its option


def take_over(project: Project) -> None:
    build_targets = SCons.Script.Main._build_targets

    def analyse_and_build(fs: Any, options: Any, targets: list[str], target_top: str | None) -> object:
        os.chdir(project.root)

        def build(settled: Collection[str] = ()) -> int:
            from_below = target_top and options.climb_up == _THIS_FOLDER_ONLY and not SCons.Script.BUILD_TARGETS
            words = [os.curdir] if from_below else list(SCons.Script.BUILD_TARGETS)
            plan = Build(project.session, options, settled)
            return plan.run(words, lambda: build_targets(fs, options, targets, target_top))

        with project.reporting():
            if options.interactive:
                raise ForgelineError("the rules do not work under --interactive; use `forgeline watch` instead")
            if project.options.query:
                from forgeline_rules.query import answer_query

                answer_query(project.session, project.options.query)
            elif project.options.watch:
                from forgeline_rules.watch import watch

                options.keep_going = True
                watch(project, build)
            else:
                SCons.Script.Main.exit_status = build()
        return [project.top]

    SCons.Script.Main._build_targets = analyse_and_build


class Build:
    def __init__(self, session: Session, scons_options: Any, settled: Collection[str]) -> None:
        """Wildcards skip the `settled` labels, which the caller knows to be up to date."""
        self._session = session
        self._settled = settled
        self._project = session.project
        self._scons_options = scons_options
        self._errors: list[ForgelineError] = []
        self._tests: dict[str, Step] = {}

    def run(self, words: Sequence[str | Node], let_scons_build: Callable[[], object]) -> int:
        """`words` are the command line's targets, or else the project's defaults. Returns the exit status."""
        project, runner = self._project, self._session.runner
        is_real = not (self._scons_options.no_exec or self._scons_options.question)
        if is_real and not project.options.watch and runner.fingerprints.any_edited(".py"):
            project.executor.keep_warm(1)  # It loads the compiler while the rules are analysed.
        try:
            with project.timeline.span("analyse", "analyse the rules"):
                self._plan(words)
            for error in self._errors:
                project.console.error(str(error))
            if self._errors and not (self._scons_options.keep_going or self._scons_options.clean):
                return FAILURE_STATUS
            if is_real:
                self._session.discard_obsolete()
                update_compile_commands(self._session, removing=self._scons_options.clean)
            # One failing test should not hide the others.
            self._scons_options.keep_going = self._scons_options.keep_going or bool(self._tests)
            if not let_scons_build():
                return FAILURE_STATUS
            if is_real and not self._scons_options.clean:
                self._session.discard_unused()
                self._report(is_testing=TEST in words)
            return FAILURE_STATUS if self._errors else int(SCons.Script.Main.exit_status)
        finally:
            runner.close()
            if project.options.trace_file:
                with self._writing(project.options.trace_file):
                    project.timeline.write(project.options.trace_file)

    def _plan(self, words: Sequence[str | Node]) -> None:
        self._session.check_overrides()
        labels = [word for word in words if isinstance(word, str) and is_label(word)]
        patterns = {word: parse_pattern(word, self._project.launch_package) for word in labels}
        roots = [self._root_for(word, patterns) for word in words]
        if words:
            SCons.Script.BUILD_TARGETS[:] = roots
            SCons.Script._build_plus_default[:] = []  # Tells SCons that the targets above are explicit.
        else:
            cleaning = self._scons_options.clean
            self._request(EVERYTHING, lambda rule: cleaning or rule.kind.built_by_default, with_reports=cleaning)
        aliases = self._project.patterns_of_aliases
        for alias in list(reachable(roots or [self._project.top], aliases.__contains__)):
            _fill(alias, self._request(aliases[alias]))
        self._claim_named_files()

    def _root_for(self, word: str | Node, patterns: Mapping[str, Pattern]) -> Node:
        if not isinstance(word, str):
            return word
        known = SCons.Node.Alias.default_ans
        if word in patterns:
            alias = known.Alias(word)
            self._project.patterns_of_aliases.pop(alias, None)
            return _fill(alias, self._request(patterns[word]))
        if word == TEST:
            asked = [*patterns.values()] or [EVERYTHING]
            nodes = [
                node for one in asked for node in self._request(one, lambda rule: rule.kind.is_test, with_reports=True)
            ]
            return _fill(known.Alias(TEST), nodes)
        return known.get(word) or self._root_for_path(word)

    def _root_for_path(self, word: str) -> Node:
        start = self._project.launch_package if self._scons_options.climb_up else ""
        node = self._project.top.Dir(os.path.join(os.curdir, start)).Entry(word)
        path = node.get_internal_path()
        if path == os.curdir:
            self._request(EVERYTHING, with_reports=self._scons_options.clean)
        elif path.split(os.sep)[0] == BUILD_FOLDER:
            targets, errors = self._session.find(EVERYTHING, self._project.platforms)
            if path not in self._session.analysis.graph.producers:
                self._errors += errors
                self._session.nodes.of(
                    file for target in targets for file in target.files if file.startswith(path + os.sep)
                )
        elif path in self._project.registry.folders:
            # To SCons a folder means all that is built in it; a package's outputs are elsewhere.
            node.add_dependency(self._request(Wildcard(path, recursive=True)))
        elif not (node.has_builder() or os.path.lexists(path)):
            self._suggest_label(word)
        return node

    def _suggest_label(self, word: str) -> None:
        labels = [str(rule.label) for rule in self._session.analysis.rules_in(EVERYTHING)]
        same = [label for label in labels if label.endswith(f":{word}") or label == f"//{word}"]
        if remedy := f"; did you mean '{same[0]}'?" if same else suggestion(word, [*labels, TEST]):
            raise ForgelineError(f"nothing builds '{word}'{remedy}")

    def _request(
        self, pattern: Pattern, wanted: Callable[[Rule], bool] = bool, *, with_reports: bool = False
    ) -> list[Node]:
        try:
            targets, errors = self._session.find(
                pattern, self._project.platforms, lambda rule: wanted(rule) and str(rule.label) not in self._settled
            )
        except ForgelineError as error:
            targets, errors = [], [error]
        self._errors += errors
        reports = [target.test_report for target in targets if target.test_report and with_reports]
        self._tests |= {report: self._session.analysis.graph.producers[report] for report in reports}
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
            self._errors += errors if any(path not in producers for path in paths) else []
        self._session.nodes.of(path for path in paths if path in producers)

    def _report(self, *, is_testing: bool) -> None:
        runner = self._session.runner
        if is_testing and (self._tests or not SCons.Node.Alias.default_ans[TEST].sources):
            finished = {key: self._session.nodes.is_finished(key) for key in self._tests}
            junit.summarise(list(self._tests.values()), runner.results, finished, self._project.console)

    @contextlib.contextmanager
    def _writing(self, path: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._project.console.warn(f"cannot write {path}: {error.strerror}")


def _fill(alias: Node, nodes: Sequence[Node]) -> Node:
    if not alias.has_builder():
        alias.builder_set(SCons.Environment.AliasBuilder)
        alias.env_set(SCons.Defaults.DefaultEnvironment())
    alias.add_dependency(list(nodes))
    return alias
