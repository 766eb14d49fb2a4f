"""The inside of `forgeline watch`: build, wait for a save, and build what the save affects.

This process has read the build files and keeps warm workers. Each build runs in a fork of it, so none sees the state
of the one before. When the build files themselves change, it exits, and the command starts it again.
"""

from __future__ import annotations

import os
import pickle
import signal
import sys
import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple, NoReturn

import SCons.Node
import SCons.Node.FS
import SCons.Script

from forgeline.contract import reads
from forgeline.contract.compiler_digest import code_files, compiler_folder
from forgeline.contract.host import core_count
from forgeline.contract.polling import READ_AGAIN_STATUS, Poller
from forgeline_rules.engine.steps import BUILD_FOLDER, STATE_FOLDER, Step
from forgeline_rules.model import Provided
from forgeline_rules.nodes import Node
from forgeline_rules.project import FAILURE_STATUS, Project
from forgeline_rules.session import Session

_MOST_WARM_WORKERS = 4
_UNWATCHED = (BUILD_FOLDER + os.sep, STATE_FOLDER + os.sep, "/usr/", sys.prefix + os.sep)


class _Learnt(NamedTuple):
    """What one build found out. A name is a source file's path, a label, or the key of a step that has no label."""

    status: int
    users: dict[str, set[str]]  # for each name, the names that depend on it
    sources: set[str]
    analysed: set[str]
    unfinished: set[str]


def watch(project: Project, build: Callable[[Collection[str]], int]) -> NoReturn:
    command = os.getppid()
    # `Artifacts` and `Outputs` analyse rules while the build files are read, and a fork cannot undo that.
    builds_once = project.has_session
    build_files = _build_files(project)
    compiler = Poller(code_files(compiler_folder()))
    poller = Poller(build_files)
    listings = {folder: _listing(folder) for folder in _source_folders(project.top)}
    poller.add(listings)
    users: dict[str, set[str]] = defaultdict(set)
    settled: set[str] = set()
    while True:
        project.workers.keep_warm(min(SCons.Script.GetOption("num_jobs"), core_count(), _MOST_WARM_WORKERS))
        started = time.time_ns()
        learnt = _build_in_fork(project, build, settled)
        if builds_once:
            project.session.abandon()
        outcome = "Failed" if learnt.status else "Finished"
        seconds = (time.time_ns() - started) / 1e9
        project.console.say(f"{outcome} in {seconds:.2f} s. Watching for changes ...", good=not learnt.status)
        for name, dependants in learnt.users.items():
            users[name] |= dependants
        settled = (settled | learnt.analysed) - _affected(learnt.unfinished, users)
        poller.add(learnt.sources, read_since=started)
        outputs = Poller([BUILD_FOLDER, os.path.join(STATE_FOLDER, "journal")])
        changed: set[str] = set()
        while not changed:
            changed = poller.wait(give_up=lambda: os.getppid() != command)
            if os.getppid() != command:
                sys.exit(FAILURE_STATUS)
            if any(_listing(folder) != listings[folder] for folder in changed & listings.keys()):
                sys.exit(READ_AGAIN_STATUS)
            changed -= listings.keys() - users.keys()
        if builds_once or changed & build_files or compiler.changed():
            sys.exit(READ_AGAIN_STATUS)
        # Another build, or the user, may have been at the outputs meanwhile.
        settled = set() if outputs.changed() else settled - _affected(changed, users)


def _affected(names: Iterable[str], users: dict[str, set[str]]) -> set[str]:
    found = set(names)
    pending = list(found)
    while pending:
        new = users.get(pending.pop(), set()) - found
        found |= new
        pending += new
    return found


def _build_in_fork(project: Project, build: Callable[[Collection[str]], int], settled: set[str]) -> _Learnt:
    readable, writable = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            with project.reporting(), os.fdopen(writable, "wb") as pipe:
                status = build(settled)
                pickle.dump(_learn(project.session, status), pipe)
        except Exception:
            traceback.print_exc()
        finally:
            sys.stdout.flush()
            os._exit(0)
    os.close(writable)
    try:
        with os.fdopen(readable, "rb") as pipe:
            answer = pipe.read()
    except KeyboardInterrupt:
        os.kill(child, signal.SIGINT)
        raise
    finally:
        os.waitpid(child, 0)
    if not answer:
        sys.exit(FAILURE_STATUS)
    learnt: _Learnt = pickle.loads(answer)
    return learnt


def _learn(session: Session, status: int) -> _Learnt:
    analysis = session.analysis
    learnt = _Learnt(status, defaultdict(set), set(), set(), set())
    for (label, _), outcome in analysis.outcomes.items():
        (learnt.analysed if isinstance(outcome, Provided) else learnt.unfinished).add(str(label))
    for path, label in analysis.consulted:
        learnt.users[path].add(str(label))
        learnt.sources.add(path)
    for step in analysis.graph.steps():
        name = step.owner.label or step.key
        if session.nodes.has(step.key) and not session.nodes.is_finished(step.key):
            learnt.unfinished.add(name)
        for path in _paths_read(session, step):
            if producer := analysis.graph.producers.get(path):
                learnt.users[producer.owner.label or producer.key].add(name)
            elif analysis.is_built_by_scons(path):
                learnt.unfinished.add(name)  # Only SCons knows what that file depends on.
            elif not path.startswith(_UNWATCHED):
                learnt.users[path].add(name)
                learnt.sources.add(path)
    learnt.sources.update(
        node.get_internal_path()
        for folder in _folder_nodes(session.project.top)
        for node in folder.entries.values()
        if isinstance(node, SCons.Node.FS.File) and not node.has_builder()
    )
    return learnt


def _paths_read(session: Session, step: Step) -> Iterator[str]:
    for path in step.inputs:
        yield path
        if os.path.isdir(path):
            yield from (os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names)
    record, result = session.runner.journal.records.get(step.key), session.runner.results.get(step.key)
    for read in (*(record.reads if record else ()), *(result.reads if result else ())):
        kind, subject = reads.split_read(read)
        if kind in (reads.CONTENT, reads.STATUS, reads.LISTING) and not (
            kind == reads.STATUS and os.path.isdir(subject)
        ):
            yield subject


def _build_files(project: Project) -> set[str]:
    modules = [getattr(module, "__file__", None) or "" for module in list(sys.modules.values())]
    ours = (compiler_folder(), os.path.dirname(__file__), *_UNWATCHED)
    return {
        *(node.get_abspath() for node in SCons.Node.SConscriptNodes),
        *(str(path) for platform in project.platforms for path in platform.files),
        *(path for path in modules if path.startswith(project.root + os.sep) and not path.startswith(ours)),
    }


def _folder_nodes(folder: Node) -> Iterator[Node]:
    yield folder
    for name, node in folder.entries.items():
        if isinstance(node, SCons.Node.FS.Dir) and name not in (os.curdir, os.pardir, BUILD_FOLDER):
            yield from _folder_nodes(node)


def _source_folders(top: Node) -> list[str]:
    """The packages, and the folders that a `Glob` has looked in: a new file there may be a new source."""
    return [folder.get_internal_path() for folder in _folder_nodes(top)]


def _listing(folder: str) -> list[str]:
    """Leaves out what editors and the build put beside the sources."""
    names = set(reads.names_in(folder) if os.path.isdir(folder) else ()) - {BUILD_FOLDER, "compile_commands.json"}
    return sorted(name for name in names if not (name.startswith((".", "#")) or name.endswith("~")))
