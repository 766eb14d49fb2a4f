"""One build: the steps that the rules come to, the runner that checks them against the disk, and their SCons nodes."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import SCons.Node
import SCons.Script
import SCons.Taskmaster
import SCons.Taskmaster.Job

from forgeline.contract import params
from forgeline.contract.errors import ForgelineError, blame
from forgeline.contract.platforms import Platform
from forgeline.contract.remote import is_url, remote_store
from forgeline.contract.stores import FolderStore
from forgeline_rules.analysis import Analysis
from forgeline_rules.context import Context
from forgeline_rules.discovery import discover
from forgeline_rules.engine.cache import Cache
from forgeline_rules.engine.journal import Record
from forgeline_rules.engine.lock import lock_project
from forgeline_rules.engine.runner import Policy, Runner
from forgeline_rules.engine.steps import Graph, Step
from forgeline_rules.kinds.generator import GENERATOR_LIBRARY
from forgeline_rules.labels import Label, Pattern, parse_label
from forgeline_rules.model import Provided, Rule, Unsuitable
from forgeline_rules.nodes import Nodes, built_node
from forgeline_rules.toolset import Toolset

if TYPE_CHECKING:
    from forgeline_rules.project import Project

_LONGEST_TIMEOUT = 1_000_000


class Found(NamedTuple):
    """What a pattern comes to: the targets that can be built, and why others cannot."""

    targets: list[Provided]
    errors: list[ForgelineError]


def _is_unused(record: Record, needed: set[str]) -> bool:
    if record.label and record.platform:
        return False
    is_listing = not (record.label or record.platform)
    return not all(map(os.path.exists, record.inputs)) if is_listing else needed.isdisjoint(record.outputs)


class Session:
    """Must be made and used with the project's root as the working directory."""

    def __init__(self, project: Project) -> None:
        self._lock = lock_project(project.root, project.console.say)
        self.project = project
        options, console = project.options, project.console
        if options.step_timeout is not None and not 0 < options.step_timeout <= _LONGEST_TIMEOUT:
            raise ForgelineError(f"--step-timeout takes a number of seconds above 0 and up to {_LONGEST_TIMEOUT}")
        cache = None
        if options.cache_dir and not SCons.Script.GetOption("cache_disable"):
            store = remote_store(options.cache_dir) if is_url(options.cache_dir) else FolderStore(options.cache_dir)
            cache = Cache(store, console.warn, read_only=bool(SCons.Script.GetOption("cache_readonly")))
        graph = Graph()
        policy = Policy(options.explain, options.step_timeout, cache)
        self.runner = Runner(graph, project.executor, console, project.timeline, policy)
        self.nodes = Nodes(project.top, graph, self.runner, console)
        self.analysis = Analysis(
            project.registry,
            project.catalog,
            graph,
            Toolset(self.runner.fingerprints.of_file),
            self._overrides(),
            lambda packages: discover(self.analysis, packages, self.bring_up_to_date),
            lambda path: built_node(project.top, path) is not None,
        )

    def find(self, pattern: Pattern, platforms: Sequence[Platform], wanted: Callable[[Rule], bool] = bool) -> Found:
        """`wanted` narrows a wildcard."""
        found = Found([], [])
        is_named = isinstance(pattern, Label)
        if isinstance(pattern, Label):
            rules = [self.analysis.rule(pattern)]
        else:
            rules = list(filter(wanted, self.analysis.rules_in(pattern)))
            failures = self.project.registry.discovery_errors.items()
            found.errors.extend(error for package, errors in failures if pattern.covers(package) for error in errors)
        for platform in platforms:
            for rule in rules:
                try:
                    if is_named or not self._is_manual(rule, platform):
                        found.targets.append(self.analysis.provided(rule, platform))
                except ForgelineError as error:
                    if is_named or not isinstance(error, Unsuitable):
                        found.errors.append(error)
        return found

    def check_overrides(self) -> None:
        for label in self.analysis.overrides:
            with blame(params.COMMAND_LINE):
                rule = self.analysis.rule(label)
                if rule.kind is not GENERATOR_LIBRARY:
                    raise ForgelineError(f"{label} is a {rule.kind.name}; only a GeneratorLibrary has params")

    def build_inputs(self, steps: Sequence[Step]) -> dict[str, str]:
        """Build now what these steps read. Returns, by key, why some cannot run."""
        graph = self.analysis.graph
        made = {
            path
            for step in steps
            for path in step.inputs
            if path in graph.producers or self.analysis.is_built_by_scons(path)
        }
        missing = self._build_now(sorted(made)) if made else set()
        return {
            step.key: f"cannot {step.verb} {step.subject}, since {path} could not be built"
            for step in steps
            for path in missing.intersection(step.inputs)
        }

    def bring_up_to_date(self, steps: Sequence[Step]) -> dict[str, str]:
        """Run steps now, ahead of SCons's own pass and even in a dry run. Returns the failures by key."""
        failures = self.build_inputs(steps)
        stale = [
            step
            for step in {step.key: step for step in steps}.values()
            if step.key not in failures and not self.runner.is_fresh(step)
        ]
        if stale:
            from concurrent.futures import ThreadPoolExecutor  # A build with nothing to do does not pay for it.

            pool = ThreadPoolExecutor(SCons.Script.GetOption("num_jobs"))
            try:
                outcomes = zip(stale, pool.map(self.runner.run, stale), strict=True)
                failures |= {step.key: failure for step, failure in outcomes if failure}
            finally:
                pool.shutdown(cancel_futures=True)
        return failures

    def discard_obsolete(self) -> None:
        registry, outcomes = self.project.registry, self.analysis.outcomes

        def is_obsolete(record: Record) -> bool:
            if not record.label:
                return False
            label = parse_label(record.label, "")
            if registry.get(label) is None:
                return label.package not in registry.undiscovered and label.package not in registry.discovery_errors
            return isinstance(outcomes.get((label, record.platform)), Provided | Unsuitable)

        self.runner.discard(is_obsolete)

    def discard_unused(self) -> None:
        """Steps that serve several targets or platforms go once no other step's record needs them."""
        records = self.runner.journal.records
        count = None
        while self.runner.journal.has_changed and not self._lock.closed and count != len(records):
            count = len(records)
            needed = {path for record in records.values() for path in record.inputs}
            self.runner.discard(functools.partial(_is_unused, needed=needed))

    def close(self) -> None:
        """Save the state, and let other builds in."""
        if not self._lock.closed:
            self.runner.close()
            self._lock.close()

    def abandon(self) -> None:
        """Let other builds in without saving: a fork of this process has done the building."""
        self._lock.close()

    def _is_manual(self, rule: Rule, platform: Platform) -> bool:
        with blame(rule.site):
            return "tags" in rule.attributes and "manual" in Context(self.analysis, rule, platform).get("tags")

    def _overrides(self) -> dict[Label, dict[str, params.Setting]]:
        overrides: dict[Label, dict[str, params.Setting]] = {}
        for label, key, setting in params.parse_overrides(self.project.options.params):
            overrides.setdefault(parse_label(label, self.project.launch_package), {})[key] = setting
        return overrides

    def _build_now(self, paths: Sequence[str]) -> set[str]:
        """Returns the paths that could not be built."""
        nodes = self.nodes.of(paths)
        with self._really_building():
            taskmaster = SCons.Taskmaster.Taskmaster(nodes, SCons.Taskmaster.OutOfDateTask)
            jobs = SCons.Taskmaster.Job.Jobs(SCons.Script.GetOption("num_jobs"), taskmaster)
            jobs.run()
        if jobs.were_interrupted():
            raise KeyboardInterrupt
        built = (SCons.Node.up_to_date, SCons.Node.executed)
        return {path for path, node in zip(paths, nodes, strict=True) if node.get_state() not in built}

    @contextlib.contextmanager
    def _really_building(self) -> Iterator[None]:
        was_dry_run, self.nodes.is_dry_run = self.nodes.is_dry_run, False
        try:
            yield
        finally:
            self.nodes.is_dry_run = was_dry_run
