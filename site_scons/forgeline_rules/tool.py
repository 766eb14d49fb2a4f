"""The functions that the rules add to an SCons environment."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NamedTuple

import SCons.Node
import SCons.Script

from forgeline.contract import runtime_files
from forgeline.contract.errors import ForgelineError, Site, blame, suggestion
from forgeline.contract.host import core_count
from forgeline.contract.resources import runtime_dir
from forgeline_rules.build import take_over
from forgeline_rules.context import HOST, platform_folder
from forgeline_rules.kinds.c_steps import add_runtime, generated_targets
from forgeline_rules.kinds.cc import CC_BINARY, CC_LIBRARY, CC_SHARED_LIBRARY
from forgeline_rules.kinds.extension import PY_EXTENSION
from forgeline_rules.kinds.generator import GENERATOR_LIBRARIES, GENERATOR_LIBRARY
from forgeline_rules.kinds.genrule import GENRULE
from forgeline_rules.kinds.link_checks import check_distinct_functions
from forgeline_rules.kinds.numba import NUMBA_LIBRARY
from forgeline_rules.kinds.package import PACKAGE
from forgeline_rules.kinds.testing import CC_TEST, PY_TEST
from forgeline_rules.labels import Label, parse_pattern
from forgeline_rules.model import Kind, Provided, link_order
from forgeline_rules.nodes import Node
from forgeline_rules.options import add_help, add_options
from forgeline_rules.project import Project
from forgeline_rules.selection import leaves, snapshot

_KINDS = (
    *(GENERATOR_LIBRARY, GENERATOR_LIBRARIES, NUMBA_LIBRARY, PY_EXTENSION, GENRULE, PACKAGE),
    *(CC_LIBRARY, CC_BINARY, CC_SHARED_LIBRARY, CC_TEST, PY_TEST),
)
_NOT_THE_USERS = (os.path.dirname(__file__) + os.sep, os.path.dirname(SCons.__file__) + os.sep, contextlib.__file__)
_BUILD_FILE = "SConscript"

Env = Any

_STEPS_WITH_A_CLUSTER = 256  # Most of them only wait for it.


class Artifacts(NamedTuple):
    """A library, as an SCons project's own `Program` needs it."""

    archives: list[Node]  # the library's and those of its deps, in the order to link them
    runtime: list[Node]
    headers: list[Node]
    include_paths: list[Node]
    system_libs: list[str]

    @property
    def libs(self) -> list[Node | str]:
        """The value for `LIBS`."""
        return [*self.archives, *self.runtime, *self.system_libs]


class Tool:
    def __init__(self, top: Node) -> None:
        self._project = Project(top, add_options())
        take_over(self._project)
        SCons.Node.arg2nodes_lookups.append(self._node_for_label)
        if SCons.Script.GetOption("help"):
            add_help(self._project.catalog.names)

    @property
    def default_jobs(self) -> int:
        return _STEPS_WITH_A_CLUSTER if self._project.options.cluster else core_count()

    def install(self, env: Env) -> None:
        for kind in _KINDS:
            env.AddMethod(self._rule_function(kind), kind.name)
        env.AddMethod(lambda env, *folders: self._packages(env, folders), "Packages")
        env.AddMethod(lambda env, label, platform=HOST: self._artifacts(env, label, platform), "Artifacts")
        env.AddMethod(lambda env, label, platform=HOST: self._outputs(env, label, platform), "Outputs")

    @contextlib.contextmanager
    def called_by_user(self) -> Iterator[Site]:
        frame: FrameType = sys._getframe(1)
        while frame.f_back and frame.f_code.co_filename.startswith(_NOT_THE_USERS):
            frame = frame.f_back
        site = Site(frame.f_code.co_filename.removeprefix(self._project.root + os.sep), frame.f_lineno)
        with self._project.reporting(), blame(site):
            self._project.refuse_repositories()
            yield site

    def _node_for_label(self, name: object, **_: object) -> Node | None:
        """Lets SCons's own functions take labels, as in `Default("//imaging/...")`."""
        if not (isinstance(name, str) and name.startswith("//") and (":" in name or name.endswith("..."))):
            return None
        with self.called_by_user():
            return self._project.alias_of(parse_pattern(name, ""))

    def _rule_function(self, kind: Kind) -> Callable[..., list[Node]]:
        def declare(env: Env, *unnamed: object, **attributes: object) -> list[Node]:
            with self.called_by_user() as site:
                order = ["srcs", "include", "exclude"] if kind.is_group else ["name", next(iter(kind.attributes))]
                if len(unnamed) > len(order) or attributes.keys() & order[: len(unnamed)]:
                    raise ForgelineError(f'give the attributes of {kind.name} by name, as in name="blur"')
                given = dict(zip(order, unnamed, strict=False)) | attributes
                rule = self._project.registry.declare(kind, self._package_of(env.fs.getcwd()), given, site)
                return [self._project.alias_of(rule.label)]

        return declare

    def _package_of(self, folder: Node) -> str:
        path: str = folder.srcnode().get_internal_path()
        if os.path.isabs(path):
            raise ForgelineError(f"{path} is outside the project's folder, so it cannot be a package")
        return "" if path == os.curdir else path

    def _packages(self, env: Env, folders: object) -> None:
        with self.called_by_user():
            for folder in leaves(snapshot(folders)):
                self._read_package(env, self._folder_node(env, folder))

    def _folder_node(self, env: Env, folder: Any) -> Node:
        if not isinstance(folder, str | os.PathLike):
            raise ForgelineError(f"Packages takes the names of folders, not {folder!r}")
        if not isinstance(folder, SCons.Node.Node):
            text = os.fspath(folder)
            folder = env.fs.Entry(f"#{text[2:]}" if text.startswith("//") else text)
        return folder.dir if folder.name == _BUILD_FILE else folder.disambiguate()

    def _read_package(self, env: Env, folder: Node) -> None:
        package = self._package_of(folder)
        if not os.path.isfile(os.path.join(self._project.root, package, _BUILD_FILE)):
            parent, name = os.path.split(os.path.join(self._project.root, package))
            others = os.listdir(parent) if os.path.isdir(parent) else []
            remedy = suggestion(name, [other for other in others if other != name]) or "; write one, or remove the name"
            raise ForgelineError(f"the package '{package}' has no {_BUILD_FILE}{remedy}")
        if package not in self._project.read_packages:
            self._project.read_packages.add(package)
            self._project.registry.add_package(package)
            SCons.Script._SConscript._SConscript(env.fs, folder.File(_BUILD_FILE), exports=[{"env": env}])

    def _find_now(self, env: Env, label: object, platform: str) -> list[Provided]:
        """Nodes must be handed out while the build files are being read, so these labels cannot wait for the end."""
        project = self._project
        patterns = [parse_pattern(str(text), self._package_of(env.fs.getcwd())) for text in leaves(snapshot(label))]
        found: list[Provided] = []
        for pattern in patterns:
            has_build_file = os.path.isfile(os.path.join(project.root, pattern.package, _BUILD_FILE))
            if pattern.package not in project.registry.packages and (has_build_file or isinstance(pattern, Label)):
                self._read_package(env, project.top.Dir(os.path.join(os.curdir, pattern.package)))
            with contextlib.chdir(project.root):
                session = self._project.session
                if (
                    isinstance(pattern, Label)
                    and not session.analysis.declared(pattern)
                    and not project.registry.discovery_errors
                ):
                    remedy = suggestion(pattern.name, project.registry.packages[pattern.package])
                    raise ForgelineError(f"no target is named {pattern}{remedy or '; declare it before this line'}")
                targets, errors = session.find(pattern, [project.catalog.get(platform)])
            if errors:
                raise errors[0]
            found += targets
        return found

    def _outputs(self, env: Env, label: object, platform: str) -> list[Node]:
        with self.called_by_user():
            targets = self._find_now(env, label, platform)
            return self._project.session.nodes.of(path for target in targets for path in target.files)

    def _artifacts(self, env: Env, label: object, platform_name: str) -> Artifacts:
        with self.called_by_user():
            targets = self._find_now(env, label, platform_name)
            roots = [target.library for target in targets if target.library]
            if not roots:
                raise ForgelineError(f"{label} is no library; env.Outputs() gives the files of any target")
            check_distinct_functions(link_order(roots))
            session, platform = self._project.session, self._project.catalog.get(platform_name)
            linked = link_order(roots, into_shared=False)
            parts = runtime_files.sources(generated_targets(linked))
            with contextlib.chdir(self._project.root):
                runtime = add_runtime(session.analysis.graph, platform, platform, parts)
            top = self._project.top
            return Artifacts(
                archives=session.nodes.of(path for library in linked for path in library.binaries),
                runtime=session.nodes.of([runtime]),
                headers=session.nodes.of(path for library in link_order(roots) for path in library.headers),
                include_paths=[top, top.Dir(platform_folder(platform)), top.Dir(str(runtime_dir()))],
                system_libs=[flag.removeprefix("-l") for flag in runtime_files.link_flags(platform.target)],
            )
