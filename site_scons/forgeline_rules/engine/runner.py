"""Check a step against its record, and run it so that its outputs change all at once or not at all."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from forgeline.contract import reads
from forgeline.contract.errors import ForgelineError
from forgeline.contract.executors import Executor
from forgeline.contract.jobs import Result
from forgeline_rules.engine import explain
from forgeline_rules.engine.cache import Cache
from forgeline_rules.engine.console import Console
from forgeline_rules.engine.fingerprints import Fingerprints
from forgeline_rules.engine.journal import Journal, Record
from forgeline_rules.engine.staging import clear_staging, remove, remove_empty_folders, scratch_for, staged_paths
from forgeline_rules.engine.steps import STATE_FOLDER, Graph, Setting, Step
from forgeline_rules.engine.timeline import Timeline


class Policy(NamedTuple):
    explain: bool = False
    timeout: float | None = None
    cache: Cache | None = None


class Runner:
    def __init__(self, graph: Graph, executor: Executor, console: Console, timeline: Timeline, policy: Policy) -> None:
        self._graph = graph
        self._executor = executor
        self._console = console
        self._timeline = timeline
        self._policy = policy
        self.fingerprints = Fingerprints(os.path.join(STATE_FOLDER, "digests"))
        self.journal = Journal(os.path.join(STATE_FOLDER, "journal"))
        self.results: dict[str, Result] = {}  # of the steps that ran, by key
        clear_staging()

    def is_fresh(self, step: Step) -> bool:
        record = self.journal.records.get(step.key)
        observe = self.fingerprints.of_read
        return (
            record is not None
            and record.facts == step.facts
            and record.inputs == self._digests(step.inputs)
            and all(observe(read) == value for read, value in record.reads.items())
            and record.outputs == self._digests(step.outputs.values())
        )

    def announce(self, step: Step, verb: str = "") -> None:
        notes = []
        if self._policy.explain:
            name = step.owner.label.rpartition(":")[2] or step.detail
            causes = explain.causes(step, self.journal.records.get(step.key), self.fingerprints)
            notes = [*(f"{name}: {cause}" for cause in causes), f"to repeat: {step.action.command(step)}"]
        self._console.step(verb or step.verb, step, notes)

    def run(self, step: Step) -> str:
        """Run a step whose inputs are ready. Returns what to tell the user if it failed, and else nothing."""
        with self._timeline.span(step.verb, f"{step.verb} {step.subject}") as details:
            try:
                with scratch_for(step) as scratch:
                    result = self._run_in(scratch, step, details)
            except ForgelineError as error:
                result = Result(error=str(error))
            except OSError as error:
                result = Result(error=f"cannot {step.verb} {step.subject}: {error}")
            details["succeeded"] = not result.error
        self.results[step.key] = result._replace(files={}, log="")
        if result.error:
            return "\n".join(filter(None, [result.log.rstrip(), result.error]))
        self._console.output(step, result.log)
        return ""

    def discard(self, is_obsolete: Callable[[Record], bool]) -> None:
        """Delete the outputs of steps that the build no longer has, which a clean build would not make."""
        for key, record in list(self.journal.records.items()):
            if key not in self._graph.producers and is_obsolete(record):
                self._remove_unclaimed(record.outputs)
                self.journal.set(key, None)

    def close(self) -> None:
        clear_staging()
        try:
            self.fingerprints.save()
            self.journal.compact()
        except OSError as error:
            self._console.warn(f"cannot save the build's state: {error}")

    def _run_in(self, scratch: str, step: Step, details: dict[str, object]) -> Result:
        inputs = self._digests(step.inputs)
        staged = staged_paths(step, scratch)
        cache = self._policy.cache if step.cacheable else None
        if cache and (seen := cache.fetch(step, inputs, staged, self.fingerprints.of_read)) is not None:
            details["cached"] = True
            self.announce(step, "cached")
            self._commit(step, staged, inputs, seen)
            return Result()
        self.announce(step)
        result = step.action.run(
            step, Setting(self._executor, scratch, staged, self._policy.timeout, self._console.say)
        )
        if result.error:
            return result
        for role, content in result.files.items():
            Path(staged[role]).write_bytes(content)
        if edited := self._edited_meanwhile(inputs):
            inputs |= dict.fromkeys(edited, reads.EDITED)
        elif cache and all(self.fingerprints.of_read(read) == value for read, value in result.reads.items()):
            cache.store(step, inputs, staged, result.reads)
        self._commit(step, staged, inputs, result.reads)
        return result

    def _edited_meanwhile(self, inputs: Mapping[str, str]) -> list[str]:
        sources = [path for path in inputs if path not in self._graph.producers]
        for path in sources:
            self.fingerprints.forget(path)
        return [path for path in sources if self.fingerprints.of_tree(path) != inputs[path]]

    def _commit(self, step: Step, staged: Mapping[str, str], inputs: dict[str, str], seen: Mapping[str, str]) -> None:
        outputs = step.outputs.values()
        previous = self.journal.records.get(step.key)
        if previous is None or previous.outputs.keys() != set(outputs):
            self._remove_unclaimed(previous.outputs if previous else ())
            # Noted before they exist, so that they can be discarded even if the build is killed in between.
            self.journal.set(step.key, Record(*step.owner[:2], {}, {}, {}, dict.fromkeys(outputs, reads.ABSENT)))
        for role, path in step.outputs.items():
            os.makedirs(os.path.dirname(path), exist_ok=True)
            if os.path.isdir(path) or os.path.isdir(staged[role]):
                remove(path)
            os.replace(staged[role], path)
            self.fingerprints.forget(path)
        self.journal.set(step.key, Record(*step.owner[:2], step.facts, inputs, seen, self._digests(outputs)))

    def _remove_unclaimed(self, paths: Iterable[str]) -> None:
        for path in paths:
            if path not in self._graph.producers:
                remove(path)
                remove_empty_folders(path)

    def _digests(self, paths: Iterable[str]) -> dict[str, str]:
        return {path: self.fingerprints.of_tree(path) for path in paths}
