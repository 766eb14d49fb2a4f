"""The compile, archive and link steps that several rules share, and the runtime's."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from forgeline.contract import runtime_files, toolchain
from forgeline.contract.jobs import Result
from forgeline.contract.platforms import Platform
from forgeline.contract.resources import runtime_dir
from forgeline.contract.target import Target
from forgeline_rules.actions import RunTool
from forgeline_rules.context import Context, platform_folder
from forgeline_rules.engine.steps import Graph, Owner, Setting, Step
from forgeline_rules.kinds.c_compile import CompileC
from forgeline_rules.kinds.link_checks import (
    LinkChecks,
    check_distinct_functions,
    missing_externs,
    missing_halide_runtime,
)
from forgeline_rules.model import Library, link_order

_PACKAGED_LIBRARIES = "../lib"  # where a `Package` puts shared libraries, as seen from its bin/ and lib/


class _Link(RunTool):
    def __init__(
        self, platform: Platform, tool: Sequence[str], argv: Sequence[str], checks: Callable[[], LinkChecks]
    ) -> None:
        super().__init__(platform, tool, argv)
        self._checks = checks

    def run(self, step: Step, setting: Setting) -> Result:
        checks = self._checks()
        if duplicate := next(checks.duplicates(), None):
            return Result(error=f"{step.owner.site}: {duplicate}")
        if note := toolchain.first_link_note(self.platform):
            setting.say(f"note: {note}")
        unsupplied = checks.unsupplied()
        # Otherwise a shared library would link, and fail only when it is loaded.
        is_lenient = self.platform.target.os in ("linux", "android") and "executable" not in step.outputs
        result = self._run_with(step, setting, ["-Wl,--no-undefined"] if unsupplied and is_lenient else [])
        if not result.error:
            return result
        if missing := missing_externs(unsupplied, result.log, step.owner.label):
            return Result(error="\n".join(missing))
        remedy = missing_halide_runtime(result.log)
        return result._replace(error=f"{result.error}. {remedy}") if remedy else result


def libc_suffix(declared: Platform, used: Platform) -> str:
    """Keeps apart the C objects that one platform builds against two C libraries."""
    return "" if used.libc == declared.libc else f"-{used.libc}"


def add_compile(context: Context, platform: Platform, source: str, headers: Sequence[str], copts: Sequence[str]) -> str:
    # The project's own folders come after the system's for <angled> includes, so a program named `vector` does no harm.
    searched = [os.curdir, platform_folder(platform)]
    flags = [
        *(word for folder in dict.fromkeys([*searched, context.folder]) for word in ("-iquote", folder)),
        *(word for folder in searched for word in ("-idirafter", folder)),
        f"-I{runtime_dir()}",
        *copts,
    ]
    shown = source.removeprefix(platform_folder(platform) + os.sep).removeprefix(context.package + os.sep)
    name = "/".join("__" if part == os.pardir else part for part in shown.split(os.sep) if part)
    kind = "generated/" if source.startswith(platform_folder(platform)) else ""
    output = context.intermediate(f"{kind}{name}{libc_suffix(context.platform, platform)}.o")
    action = CompileC(platform, source, output, flags)
    inputs = [source, *headers]
    step = Step("cc", context.owner, action, {"object": output}, inputs, action.facts(), {}, shown, cacheable=True)
    context.analysis.graph.add(step)
    return output


def add_archive(context: Context, platform: Platform, objects: Sequence[str], output: str) -> None:
    context.analysis.graph.add(_archive_step(context.owner, platform, objects, output))


def _archive_step(owner: Owner, platform: Platform, objects: Sequence[str], output: str, detail: str = "") -> Step:
    action = RunTool(platform, platform.ar, toolchain.archive_command(platform, objects, output))
    return Step("archive", owner, action, {"archive": output}, objects, action.facts(), detail=detail)


def generated_targets(libraries: Iterable[Library]) -> list[Target]:
    return [variant.target for library in libraries for function in library.functions for variant in function.variants]


def add_runtime(graph: Graph, declared: Platform, platform: Platform, parts: Sequence[str]) -> str:
    """The archive of these parts of the runtime. Each part is compiled once for a platform, whoever asks."""
    owner = Owner("", platform.name)
    folder = f"{platform_folder(platform)}/_runtime{libc_suffix(declared, platform)}"
    flags = [*runtime_files.compile_flags(platform.target), f"-ffile-prefix-map={runtime_dir()}=forgeline"]
    names = [os.path.splitext(part)[0] for part in parts]
    objects = [f"{folder}/forgeline_{name}.o" for name in names]
    for part, output in zip(parts, objects, strict=True):
        if output not in graph.producers:
            action = CompileC(platform, str(runtime_dir() / part), output, flags)
            detail = f"the runtime's {part}"
            graph.add(Step("cc", owner, action, {"object": output}, [action.source], action.facts(), {}, detail, True))
    archive = f"{folder}/{'-'.join(names)}/libforgeline_runtime.a"
    graph.add_shared(_archive_step(owner, platform, objects, archive, "the runtime"))
    return archive


def add_link(
    context: Context,
    platform: Platform,
    product: toolchain.Product,
    objects: Sequence[str],
    deps: Sequence[Library],
    *,
    cxx: bool = False,
    linkopts: Sequence[str] = (),
) -> str:
    """Link objects, the libraries that they need, and the one runtime that serves them all."""
    check_distinct_functions(link_order(deps))
    libraries = link_order(deps, into_shared=False)
    is_plain = platform is not context.platform
    static = [
        path
        for library in libraries
        if not library.shared
        for path in (library.plain_binaries if is_plain else library.binaries)
    ]
    shared = [path for library in link_order(deps) if library.shared for path in library.binaries]
    runtime = []
    if (targets := generated_targets(libraries)) or product == "extension":
        parts = runtime_files.sources(targets, python=product == "extension")
        runtime = [add_runtime(context.analysis.graph, context.platform, platform, parts)]
    # The runtime comes last, so that one which a shared library already holds is used instead.
    inputs = [*objects, *static, *shared, *runtime]
    whole = [*static, *([] if shared else runtime)] if product == "shared_library" else []
    output = context.output(toolchain.file_name(platform, product, context.name))
    cxx = cxx or any(library.cxx for library in libraries)
    folders = [os.path.relpath(os.path.dirname(path), context.folder) for path in shared]
    argv = toolchain.link_command(
        platform,
        product,
        [path for path in inputs if path not in whole],
        output,
        whole_archives=whole,
        library_folders=list(dict.fromkeys([*folders, _PACKAGED_LIBRARIES])) if shared else [],
        cxx=cxx,
        linkopts=[*linkopts, *(option for library in libraries for option in library.linkopts)],
    )
    owners: dict[str, Library | None] = dict.fromkeys(objects)
    for library in libraries:
        owners |= dict.fromkeys(library.plain_binaries if is_plain else library.binaries, library)
    action = _Link(
        platform, platform.cxx if cxx else platform.cc, argv, partial(LinkChecks, context.rule.label, owners)
    )
    # Not cached: a link also reads the system's libraries, which no digest here covers.
    context.analysis.graph.add(Step("link", context.owner, action, {product: output}, inputs, action.facts()))
    return output
