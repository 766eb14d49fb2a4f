"""What happens between reading the build files and building, and after it.

SCons offers no hook at that point, so `take_over` wraps the function that it calls next.
"""

from __future__ import annotations

import atexit
import contextlib
import gc
import os
import threading
from collections.abc import Callable, Collection, Sequence
from typing import Any

import SCons.Executor
import SCons.Node.Alias
import SCons.Script
import SCons.Script.Main
import SCons.Taskmaster

from forgeline.contract.errors import ForgelineError
from forgeline.contract.host import core_count
from forgeline_rules import junit
from forgeline_rules.compile_commands import update_compile_commands
from forgeline_rules.nodes import Node
from forgeline_rules.project import FAILURE_STATUS, Project
from forgeline_rules.request import TEST, Request

_OBJECTS_BETWEEN_COLLECTIONS = 100_000  # The graph lives until the end, so collecting often only walks it again.
_TUNE = "tune"
_THIS_FOLDER_ONLY = 1  # the value that `scons -u` gives its option


def take_over(project: Project) -> None:
    build_targets = SCons.Script.Main._build_targets
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)  # Spares the collections that Python runs as it shuts down.

    def analyse_and_build(fs: Any, options: Any, targets: list[str], target_top: str | None) -> object:
        os.chdir(project.root)

        def build(settled: Collection[str] = ()) -> int:
            from_below = target_top and options.climb_up == _THIS_FOLDER_ONLY and not SCons.Script.BUILD_TARGETS
            words = [os.curdir] if from_below else list(SCons.Script.BUILD_TARGETS)
            try:
                return _build(project, options, words, settled, lambda: build_targets(fs, options, targets, target_top))
            finally:
                _finish(project)

        with project.reporting():
            project.refuse_repositories()
            if options.interactive:
                raise ForgelineError("the rules do not work under --interactive; use `forgeline watch` instead")
            if project.options.query:
                from forgeline_rules.query import answer_query

                answer_query(project.session, project.options.query)
            elif _TUNE in SCons.Script.COMMAND_LINE_TARGETS and _TUNE not in SCons.Node.Alias.default_ans:
                from forgeline_rules.tuning import become_tuner

                become_tuner(project.session, [word for word in SCons.Script.COMMAND_LINE_TARGETS if word != _TUNE])
            elif project.options.watch:
                from forgeline_rules.watch import watch

                options.keep_going = True
                with contextlib.suppress(KeyboardInterrupt):
                    watch(project, build)
            else:
                SCons.Script.Main.exit_status = build()
        return [project.top]

    SCons.Script.Main._build_targets = analyse_and_build
    _report_only_real_cycles()
    if project.options.cluster:
        _keep_own_actions_to_the_cores()


def _keep_own_actions_to_the_cores() -> None:
    """With a cluster, -j is far above the number of cores, and the project's own builders all run here."""
    execute, turns = SCons.Executor.Executor.__call__, threading.Semaphore(core_count())

    def in_turn(*arguments: Any, **options: Any) -> Any:
        with turns:
            return execute(*arguments, **options)

    SCons.Executor.Executor.__call__ = in_turn


def _report_only_real_cycles() -> None:
    """Under -k, SCons leaves a node waiting if its input failed before it was visited, and calls that a cycle."""
    report_cycles = SCons.Taskmaster.Taskmaster.cleanup

    def cleanup(taskmaster: Any) -> None:
        waiting = taskmaster.pending_children
        taskmaster.pending_children = {node for node in waiting if SCons.Taskmaster.find_cycle([node], set())}
        report_cycles(taskmaster)

    SCons.Taskmaster.Taskmaster.cleanup = cleanup


def _build(
    project: Project,
    options: Any,
    words: Sequence[str | Node],
    settled: Collection[str],
    let_scons_build: Callable[[], object],
) -> int:
    """`options` are SCons's own. Returns the exit status."""
    session = project.session
    is_real = not (options.no_exec or options.question)
    if is_real and not project.options.watch and session.runner.fingerprints.any_edited(".py"):
        project.workers.keep_warm(1)  # It loads the compiler while the rules are analysed.
    request = Request(session, options, settled)
    with project.timeline.span("analyse", "analyse the rules"):
        request.resolve(words)
    for error in request.errors:
        project.console.error(str(error))
    if request.errors and not (options.keep_going or options.clean):
        return FAILURE_STATUS
    if is_real:
        session.discard_obsolete()
        update_compile_commands(session, removing=options.clean)
    options.keep_going = options.keep_going or bool(request.tests)  # One failing test should not hide the others.
    if words and not project.console.total:
        session.close()  # The project's own targets may take long, or run scons themselves.
    has_built = let_scons_build()
    if is_real and not options.clean:
        _warn_of_stale_tables(project)
    if not has_built:
        return FAILURE_STATUS
    if is_real and not options.clean:
        session.discard_unused()
        # A project with no test rules may have a `test` alias of its own.
        if TEST in words and (request.tests or not SCons.Node.Alias.default_ans[TEST].sources):
            finished = {key: session.nodes.is_finished(key) for key in request.tests}
            junit.summarise(list(request.tests.values()), session.runner.results, finished, project.console)
    return FAILURE_STATUS if request.errors else int(SCons.Script.Main.exit_status)


def _warn_of_stale_tables(project: Project) -> None:
    """Evaluating found out, and left the cause in a file, so each later build can say it again for one small read."""
    analysis, nodes = project.session.analysis, project.session.nodes
    for path, (table, remedy) in analysis.tuned_tables.items():
        key = analysis.graph.producers[path].key
        if nodes.has(key) and nodes.is_finished(key):
            with open(path, encoding="utf-8") as file:
                cause = file.read()
            if cause:
                project.console.warn(f"{table.site}: [target.{table.selector.text}] is stale: {cause}; run `{remedy}`")


def _finish(project: Project) -> None:
    if project.has_session:
        project.session.close()
    if path := project.options.trace_file:
        try:
            project.timeline.write(path)
        except OSError as error:
            project.console.warn(f"cannot write {path}: {error.strerror}")
