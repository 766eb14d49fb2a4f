"""`CcLibrary`, `CcBinary` and `CcSharedLibrary`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from forgeline.contract import toolchain
from forgeline.contract.errors import ForgelineError
from forgeline.contract.platforms import Platform
from forgeline.contract.resources import wasm_loader
from forgeline_rules import attributes
from forgeline_rules.actions import Copy
from forgeline_rules.context import Context
from forgeline_rules.engine.steps import Step
from forgeline_rules.kinds.c_steps import add_archive, add_compile, add_link, generated_targets, libc_suffix
from forgeline_rules.model import Kind, Library, Provided, link_order

_COMPILED = (".c", ".s", ".S", *toolchain.CXX_SUFFIXES)
_LINKED = (".a", ".o", ".obj")


class _Sources(NamedTuple):
    compiled: Sequence[str]
    linked: Sequence[str]  # objects and archives that were built elsewhere
    headers: Sequence[str]  # all that the sources may include: the rest of srcs, hdrs, and the deps' hdrs
    deps: Sequence[Library]

    @property
    def cxx(self) -> bool:
        return any(map(toolchain.is_cxx, self.compiled))


def _sources(context: Context) -> _Sources:
    files, deps = context.files("srcs"), context.libraries()
    if python := [path for path in files if path.endswith(".py")]:
        raise ForgelineError(f"srcs names {python[0]}; put a generator in a GeneratorLibrary, and that in deps")
    headers = [
        *(path for path in files if not path.endswith((*_COMPILED, *_LINKED))),
        *context.files("hdrs"),
        *(header for library in link_order(deps) for header in library.headers),
    ]
    compiled, linked = ([path for path in files if path.endswith(suffixes)] for suffixes in (_COMPILED, _LINKED))
    return _Sources(compiled, linked, list(dict.fromkeys(headers)), deps)


def _objects(context: Context, platform: Platform, sources: _Sources) -> list[str]:
    return [
        add_compile(context, platform, source, sources.headers, context.get("copts")) for source in sources.compiled
    ]


def check_suitable(context: Context, product: toolchain.Product, deps: Sequence[Library]) -> None:
    if reason := toolchain.unsuitable(context.platform, product, cuda=_uses_cuda(deps)):
        context.unsuitable(reason)
    is_linked = product != "c_library"
    if is_linked and context.platform.target.arch == "wasm" and (shared := shared_files(deps)):
        context.unsuitable(f"WebAssembly cannot link {shared[0]}, which is a module of its own")


def _uses_cuda(deps: Sequence[Library]) -> bool:
    return any(target.has("cuda") for target in generated_targets(link_order(deps)))


def shared_files(deps: Sequence[Library]) -> list[str]:
    return [path for library in link_order(deps) if library.shared for path in library.binaries]


def _analyse_library(context: Context) -> Provided:
    sources = _sources(context)
    if sources.compiled:
        check_suitable(context, "c_library", ())
    # Both ways are declared; only what a build asks for is made.
    binaries: dict[str, list[str]] = {}
    for platform in dict.fromkeys([context.platform, context.platform.for_plain_programs]):
        suffix = libc_suffix(context.platform, platform)
        archive = (context.intermediate if suffix else context.output)(f"lib{context.name}{suffix}.a")
        if sources.compiled:
            add_archive(context, platform, _objects(context, platform, sources), archive)
        binaries[platform.libc] = [*([archive] if sources.compiled else []), *sources.linked]
    library = Library(
        context.rule.label,
        sources.deps,
        context.files("hdrs"),
        binaries[context.platform.libc],
        plain_binaries=binaries[context.platform.for_plain_programs.libc],
        linkopts=context.get("linkopts"),
        cxx=sources.cxx,
    )
    return Provided(context.rule, [*library.binaries, *library.headers], library, main=next(iter(library.binaries), ""))


def analyse_program(context: Context) -> Provided:
    sources = _sources(context)
    check_suitable(context, "executable", sources.deps)
    shared = shared_files(sources.deps)
    platform = context.platform if shared or _uses_cuda(sources.deps) else context.platform.for_plain_programs
    program = _link(context, platform, "executable", sources)
    return Provided(context.rule, [program], needed_to_run=[*shared, *context.needed_to_run("data")])


def _analyse_shared_library(context: Context) -> Provided:
    sources = _sources(context)
    check_suitable(context, "shared_library", sources.deps)
    files = [_link(context, context.platform, "shared_library", sources)]
    if context.platform.target.arch == "wasm":
        files.append(context.output(f"{context.name}.mjs"))
        context.analysis.graph.add(Step("copy", context.owner, Copy(), {"loader": files[1]}, [str(wasm_loader())]))
    library = Library(context.rule.label, sources.deps, context.files("hdrs"), files[:1], shared=True)
    return Provided(context.rule, files, library, main=files[0], needed_to_run=[*files, *shared_files(sources.deps)])


def _link(context: Context, platform: Platform, product: toolchain.Product, sources: _Sources) -> str:
    if not (sources.compiled or sources.linked or sources.deps):
        raise ForgelineError(f"{context.rule.label} has nothing to link; give it srcs or deps")
    objects = [*_objects(context, platform, sources), *sources.linked]
    return add_link(
        context, platform, product, objects, sources.deps, cxx=sources.cxx, linkopts=context.get("linkopts")
    )


_ATTRIBUTES = {
    "srcs": attributes.FILES,
    "hdrs": attributes.FILES,
    "deps": attributes.LABELS,
    "copts": attributes.WORDS,
    "linkopts": attributes.WORDS,
    **attributes.COMMON,
}
PROGRAM_ATTRIBUTES = {**_ATTRIBUTES, "data": attributes.FILES}

CC_LIBRARY = Kind("CcLibrary", _ATTRIBUTES, _analyse_library, built_by_default=True)
CC_BINARY = Kind("CcBinary", PROGRAM_ATTRIBUTES, analyse_program, built_by_default=True)
CC_SHARED_LIBRARY = Kind("CcSharedLibrary", _ATTRIBUTES, _analyse_shared_library, built_by_default=True)
