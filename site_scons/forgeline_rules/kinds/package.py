"""`Package`: what to hand to someone who does not use Forgeline. `contract.package` lays out the contents."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from forgeline.contract import runtime_files
from forgeline.contract.errors import ForgelineError, blame
from forgeline.contract.jobs import Result
from forgeline.contract.platforms import Platform
from forgeline.contract.resources import runtime_dir, write_atomically
from forgeline_rules import attributes
from forgeline_rules.actions import scons_line
from forgeline_rules.context import Context, platform_folder
from forgeline_rules.engine.steps import Setting, Step
from forgeline_rules.kinds.c_steps import add_runtime, generated_targets
from forgeline_rules.kinds.extension import PY_EXTENSION
from forgeline_rules.kinds.link_checks import check_distinct_functions
from forgeline_rules.model import Kind, Provided, link_order

# `contract.package` is imported only where it is used: with tarfile and zipfile, it would slow every build's start.

_SHARED = (".so", ".dylib", ".dll")


class _Folder(NamedTuple):
    name: str
    version: str
    platform: Platform
    libraries: Mapping[str, str]  # here and below: the name in the package -> the file
    runtime: str
    headers: Mapping[str, str]
    others: Mapping[str, str]
    cxx: bool

    def run(self, step: Step, setting: Setting) -> Result:
        from forgeline.contract import package

        libraries = [package.Library(*item) for item in _contents(self.libraries).items()]
        runtime = Path(self.runtime).read_bytes() if self.runtime else None
        with blame(step.owner.site):
            files = package.library_folder(
                self.name,
                self.platform,
                libraries,
                runtime,
                _contents(self.headers),
                cxx=self.cxx,
                version=self.version,
            )
        files |= _contents(self.others)
        for path, content in files.items():
            write_atomically(Path(setting.staged["folder"], path), content, executable=path.startswith("bin/"))
        return Result({"archive": package.tar_archive(self.name, files)})

    def command(self, step: Step) -> str:
        return scons_line(step)


class _Wheel(NamedTuple):
    name: str
    version: str
    platform: Platform
    modules: Mapping[str, str]

    def run(self, step: Step, setting: Setting) -> Result:
        from forgeline.contract import package

        return Result({"wheel": package.wheel(self.name, self.platform, _contents(self.modules), self.version)})

    def command(self, step: Step) -> str:
        return scons_line(step)


def _contents(files: Mapping[str, str]) -> dict[str, bytes]:
    return {name: Path(path).read_bytes() for name, path in files.items()}


def _analyse(context: Context) -> Provided:
    deps = context.targets("deps")
    if not deps:
        raise ForgelineError(f"{context.rule.label} would be empty; give it deps")
    extensions = [dep for dep in deps if dep.rule.kind is PY_EXTENSION]
    others = [dep for dep in deps if dep.rule.kind is not PY_EXTENSION]
    files = [
        *(_add_folder(context, others) if others else ()),
        *(_add_wheel(context, extensions) if extensions else ()),
    ]
    return Provided(context.rule, files, main=files[0])


def _add_folder(context: Context, deps: Sequence[Provided]) -> list[str]:
    platform = context.platform
    roots = [dep.library for dep in deps if dep.library]
    check_distinct_functions(link_order(roots))
    linked = link_order(roots, into_shared=False)
    runtime = ""
    if targets := generated_targets(linked):
        runtime = add_runtime(context.analysis.graph, platform, platform, runtime_files.sources(targets))
    built = platform_folder(platform) + os.sep
    binaries = [
        path for library in link_order(roots) if library.shared or library in linked for path in library.binaries
    ]
    # A program finds these in lib/, but Windows looks only beside it.
    loaded = [path for dep in deps if not dep.library for path in dep.needed_to_run if path.endswith(_SHARED)]
    headers = {path.removeprefix(built): path for library in link_order(roots) for path in library.headers}
    headers[runtime_files.PUBLIC_HEADER] = str(runtime_dir() / runtime_files.PUBLIC_HEADER)
    others = {
        f"{_section(dep)}/{os.path.basename(path)}": path
        for dep in deps
        for path in dep.files
        if path not in binaries and path not in headers.values()
    }
    others |= {f"{'bin' if path.endswith('.dll') else 'lib'}/{os.path.basename(path)}": path for path in loaded}
    libraries = {path.removeprefix(built): path for path in binaries}
    cxx = any(library.cxx for library in linked)
    action = _Folder(context.name, context.get("version"), platform, libraries, runtime, headers, others, cxx)
    made = {"archive": context.output(f"{context.name}.tar.gz"), "folder": context.output(context.name)}
    _add_step(context, action, made, [*binaries, *filter(None, [runtime]), *headers.values(), *others.values()])
    return list(made.values())


def _section(dep: Provided) -> str:
    """Where a dep's files go that are neither archives nor headers."""
    if dep.library and dep.library.shared:
        return "lib"
    return "bin" if dep.rule.kind.name == "CcBinary" else "share"


def _add_wheel(context: Context, extensions: Sequence[Provided]) -> list[str]:
    from forgeline.contract import package

    if shared := [path for extension in extensions for path in extension.needed_to_run]:
        raise ForgelineError(f"a wheel cannot hold {shared[0]}; let the extension depend on a CcLibrary instead")
    modules = {os.path.basename(path): path for extension in extensions for path in extension.files}
    if len(modules) < sum(len(extension.files) for extension in extensions):
        raise ForgelineError(f"two extensions in {context.rule.label} have one name; rename one of them")
    version = context.get("version")
    wheel = context.output(package.wheel_name(context.name, context.platform, version))
    _add_step(context, _Wheel(context.name, version, context.platform, modules), {"wheel": wheel}, [*modules.values()])
    return [wheel]


def _add_step(context: Context, action: _Folder | _Wheel, made: Mapping[str, str], inputs: Sequence[str]) -> None:
    facts = {
        "version": action.version,
        "order of inputs": " ".join(inputs),
        "toolchain": f"{context.platform.target} {' '.join(context.platform.cc)} {context.platform.libc}",
        **context.analysis.toolset.evaluator,
    }
    context.analysis.graph.add(Step("package", context.owner, action, made, inputs, facts))


PACKAGE = Kind(
    "Package",
    {
        "deps": attributes.required(attributes.LABELS),
        "version": attributes.TEXT._replace(default="0.0.0"),
        **attributes.COMMON,
    },
    _analyse,
)
