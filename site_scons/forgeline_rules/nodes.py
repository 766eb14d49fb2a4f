"""Show steps to SCons, which schedules them along with the project's other targets.

A step's outputs are ordinary file nodes to everything that depends on them. They differ only in asking the runner,
not .sconsign, whether they are up to date. Nodes are made on demand, for the steps that a build needs.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import SCons.Errors
import SCons.Executor
import SCons.Node
import SCons.Node.FS
import SCons.Script

from forgeline.contract.errors import ForgelineError
from forgeline_rules.engine.console import Console
from forgeline_rules.engine.runner import Runner
from forgeline_rules.engine.staging import remove, remove_empty_folders
from forgeline_rules.engine.steps import Graph, Step

Node = Any  # SCons has no type annotations that a checker can use.


class _NoActions(SCons.Executor.Null):  # type: ignore[misc]
    __slots__ = ()

    def get_action_targets(self) -> list[Node]:
        """The scheduler marks these as failed when an input fails."""
        return list(self.batches[0].targets)


class _Binding:
    """Stands where SCons expects a node's builder."""

    name = "forgeline"
    multi = False
    source_scanner = target_scanner = None

    def __init__(self, nodes: Nodes, step: Step, *, is_first_output: bool) -> None:
        self.nodes = nodes
        self.step = step
        self.is_first_output = is_first_output  # The first runs the step; the others wait for it.

    def get_name(self, env: object) -> str:
        return self.name


class _Output(SCons.Node.FS.File):  # type: ignore[misc]
    __slots__ = ()

    def is_up_to_date(self) -> bool:
        binding: _Binding = self.builder
        inputs_ran = any(child.get_state() == SCons.Node.executed for child in self.depends)
        if not binding.is_first_output:
            return not inputs_ran
        if (inputs_ran and binding.nodes.is_dry_run) or not binding.nodes.runner.is_fresh(binding.step):
            return False
        binding.nodes.console.skipped()
        return True

    def build(self, **_: object) -> None:
        binding: _Binding = self.builder
        step, nodes = binding.step, binding.nodes
        if not binding.is_first_output:
            return
        if nodes.is_dry_run:
            nodes.runner.announce(step)
        elif failure := nodes.runner.run(step):
            if nodes.runner.results[step.key].was_interrupted:
                raise SCons.Errors.BuildError(self, "Build interrupted.")
            nodes.console.error(failure)
            raise SCons.Errors.BuildError(self, f"{step.verb} {step.subject} failed")

    def remove(self) -> bool:
        """For `scons -c`, which reports the node's own file."""
        binding: _Binding = self.builder
        removed = [path for path in binding.step.outputs.values() if remove(path)]
        for path in removed:
            remove_empty_folders(path)
            if path != self.get_internal_path():
                binding.nodes.console.say(f"Removed {path}")
        return self.get_internal_path() in removed

    def get_csig(self) -> str:
        digest: str = self.builder.nodes.runner.fingerprints.of_tree(self.get_internal_path())
        self.get_ninfo().csig = digest
        return digest

    def built(self) -> None:
        SCons.Node.Node.built(self)

    def explain(self) -> str:
        return f"building `{self}'; run with --explain for the cause\n"

    def retrieve_from_cache(self) -> bool:
        return False

    def _leave_to_the_runner(self) -> None:
        """SCons would scan, delete the old file, cache, or store signatures."""

    scan = make_ready = prepare = visited = release_target_info = push_to_cache = _leave_to_the_runner


class Nodes:
    def __init__(self, top: Node, graph: Graph, runner: Runner, console: Console) -> None:
        self.runner = runner
        self.console = console
        self.is_dry_run = bool(SCons.Script.GetOption("no_exec"))
        self._top = top
        self._graph = graph
        self._folders: dict[str, Node] = {"": top}
        self._outputs: dict[str, Node] = {}

    def of(self, paths: Iterable[str]) -> list[Node]:
        """The nodes of these files. An output's node brings those of all the steps that it needs."""
        unlinked: list[Node] = []
        nodes = [self._node(path, unlinked) or self._top.Entry(os.path.join(os.curdir, path)) for path in paths]
        while unlinked:
            node = unlinked.pop()
            binding: _Binding = node.builder
            needed = binding.step.inputs if binding.is_first_output else [binding.step.key]
            node.add_dependency([child for path in needed if (child := self._node(path, unlinked))])
        return nodes

    def has(self, path: str) -> bool:
        return path in self._outputs

    def is_finished(self, path: str) -> bool:
        return self._outputs[path].get_state() in (SCons.Node.up_to_date, SCons.Node.executed)

    def _node(self, path: str, unlinked: list[Node]) -> Node | None:
        """None for a source file, which SCons need not know of."""
        if path in self._outputs:
            return self._outputs[path]
        step = self._graph.producers.get(path)
        if step is None:
            return built_node(self._top, path)
        folder, name = os.path.split(path)
        node = self._outputs[path] = _file_in(self._folder(folder), name)
        if node.has_builder():
            raise SCons.Errors.UserError(f"{path} is made both by {step.owner.label} and by an SCons builder")
        node.__class__ = _Output
        node.builder_set(_Binding(self, step, is_first_output=path == step.key))
        node.set_executor(_NoActions(targets=[node]))
        node.implicit = []
        self.console.total += path == step.key
        unlinked.append(node)
        return node

    def _folder(self, path: str) -> Node:
        if path not in self._folders:
            self._clear_the_way(path)
            self._folders[path] = self._top.Dir(os.path.join(os.curdir, path))
        return self._folders[path]

    def _clear_the_way(self, folder: str) -> None:
        """A file may stand where a folder must go, such as a program whose name a package has since taken."""
        root = self._top.get_abspath()
        while folder and not os.path.lexists(os.path.join(root, folder)):
            folder = os.path.dirname(folder)
        if os.path.isdir(os.path.join(root, folder)):
            return
        if os.sep not in folder or self.is_dry_run:
            raise ForgelineError(f"the build needs a folder at {folder}, but a file or a broken link is there; move it")
        os.unlink(os.path.join(root, folder))


def _file_in(folder: Node, name: str) -> Node:
    """Skips SCons's check that the disk holds no folder there, since a `Package`'s output is one."""
    node = folder.entries.get(name)
    if node is None:
        node = folder.entries[name] = SCons.Node.FS.File(name, folder, folder.fs)
        folder.root._lookupDict[node.get_labspath()] = node
        folder.implicit = None
    elif not isinstance(node, SCons.Node.FS.File):
        node.builder_set(None)
        node.__class__ = SCons.Node.FS.File
        node._morph()
    return node


def known_node(top: Node, path: str) -> Node | None:
    """Look a path up without adding it to SCons's picture of the disk."""
    return top.root._lookupDict.get(os.path.normpath(os.path.join(top.get_labspath(), path)))


def built_node(top: Node, path: str) -> Node | None:
    """The node of a file that one of the project's own SCons builders makes."""
    node = known_node(top, path)
    is_built = node is not None and node.has_builder() and node.has_explicit_builder()
    return node if is_built else None


def unclaimed_paths(folder: Node | None) -> Iterator[str]:
    """The files below a folder that a build file or the command line has named, and that nothing builds."""
    for name, node in list(getattr(folder, "entries", {}).items()):
        if isinstance(node, SCons.Node.FS.Dir):
            yield from unclaimed_paths(node) if name not in (os.curdir, os.pardir) else ()
        elif not node.has_builder():
            yield node.get_internal_path()


def reachable(roots: Iterable[Node], stop: Callable[[Node], bool]) -> Iterator[Node]:
    """Walk what the build files have declared, without scanning. Nodes that `stop` accepts are yielded, not entered."""
    seen: set[Node] = set()
    pending = list(roots)
    while pending:
        node = pending.pop()
        if node in seen or isinstance(node, _Output):
            continue
        seen.add(node)
        if stop(node):
            yield node
        else:
            entries = getattr(node, "entries", {}) if isinstance(node, SCons.Node.FS.Dir) else {}
            pending += [*node.sources, *(node.depends or ()), *(node.prerequisites or ())]
            pending += [child for name, child in entries.items() if name != os.pardir]
