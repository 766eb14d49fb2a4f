"""All that one run of SCons knows about a project's rules, shared by its environments."""

from __future__ import annotations

import atexit
import contextlib
import os
import signal
import sys
from collections.abc import Iterator
from functools import cached_property

import SCons.Node.Alias
import SCons.Script

from forgeline.contract.catalog import Catalog
from forgeline.contract.errors import ForgelineError
from forgeline.contract.executors import Executor, LocalExecutor
from forgeline.contract.host import core_count
from forgeline.contract.platforms import Platform
from forgeline.contract.remote import cluster_executor
from forgeline_rules.engine.console import Console
from forgeline_rules.engine.timeline import Timeline
from forgeline_rules.labels import Pattern
from forgeline_rules.nodes import Node
from forgeline_rules.options import Options
from forgeline_rules.registry import Registry
from forgeline_rules.session import Session

FAILURE_STATUS = 2


class Project:
    def __init__(self, top: Node, options: Options) -> None:
        self.top = top
        self.root: str = top.get_abspath()
        self.options = options
        self.catalog = Catalog(self.root)
        self.registry = Registry()
        self.console = Console(silent=bool(SCons.Script.GetOption("silent") or SCons.Script.GetOption("question")))
        self.timeline = Timeline()
        self.read_packages: set[str] = set()
        self.patterns_of_aliases: dict[Node, Pattern] = {}

    @cached_property
    def platforms(self) -> list[Platform]:
        return self.catalog.get_all(self.options.platforms)

    @cached_property
    def workers(self) -> LocalExecutor:
        """The processes on this machine. With a cluster, -j counts the steps that are away too."""
        workers = LocalExecutor(self.root, self._signalled, core_count() if self.options.cluster else None)
        atexit.register(workers.close)
        return workers

    @cached_property
    def executor(self) -> Executor:
        if not self.options.cluster:
            return self.workers
        executor = cluster_executor(self.options.cluster, self.workers, self.console.warn, self._signalled)
        atexit.register(executor.close)
        return executor

    @cached_property
    def _signalled(self) -> int:
        # On Ctrl-C, SCons waits for its running jobs. Python also notes the signal in this pipe, which ends them.
        signalled, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake)
        return signalled

    @cached_property
    def session(self) -> Session:
        with contextlib.chdir(self.root):
            return Session(self)

    @property
    def has_session(self) -> bool:
        return "session" in vars(self)

    @property
    def launch_package(self) -> str:
        """Where `:name` on the command line points."""
        folder = os.path.relpath(SCons.Script.GetLaunchDir(), self.root)
        return "" if folder.split(os.sep)[0] in (os.curdir, os.pardir) else folder

    def alias_of(self, pattern: Pattern) -> Node:
        """A node for a label. It gets its files after the build files are read, if the build needs it."""
        alias = SCons.Node.Alias.default_ans.Alias(str(pattern))
        self.patterns_of_aliases[alias] = pattern
        return alias

    def refuse_repositories(self) -> None:
        """A generator's imports, data and param files are all read from the root, behind SCons's back."""
        if self.top.getRepositories():
            raise ForgelineError(
                "the rules do not work with -Y, --srcdir or Repository(); to build outside the sources, "
                "link them into a new folder (ln -s SOURCES/* .) and run scons there"
            )

    @contextlib.contextmanager
    def reporting(self) -> Iterator[None]:
        """End the run on a fault in the user's input, with its message and no traceback."""
        try:
            yield
        except ForgelineError as error:
            self.console.error(str(error))
            sys.exit(FAILURE_STATUS)
