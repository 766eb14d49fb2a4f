"""The files that Halide's command line and `compile_to_*` make of a function, under Halide's names.

    one target        blur.a  blur.h  blur.o  blur.stmt …
    several targets   blur.a  blur.h  blur-<target>.o  blur-<target>.stmt …  blur_wrapper.o  blur_runtime.o

An archive or a single object holds the runtime, unless the target has `no_runtime`. What archives, links or
dispatches is loaded only when it is needed, since a small compile is mostly imports.
"""

from __future__ import annotations

import sys
from collections.abc import Collection, Mapping, Sequence

from forgeline.contract.errors import ForgelineError
from forgeline.contract.outputs import SAME_FOR_ALL_VARIANTS, split_function, suffix, variant_symbol
from forgeline.contract.platforms import check_supported, check_variants, shortened
from forgeline.contract.resources import runtime_dir
from forgeline.contract.runtime_files import CORE
from forgeline.contract.target import Target
from forgeline.driver.compile import compile_definition
from forgeline.lang.definition import Definition


def check_targets(targets: Sequence[Target]) -> None:
    for target in targets:
        check_supported(target)
    check_variants(targets)


def function_files(
    definitions: Sequence[Definition], function: str, kinds: Collection[str], labels: Sequence[str] = ()
) -> dict[str, bytes]:
    """Compile one function, with a definition for each target, best first. `function` may be `space::name`.

    Returns each file by what follows the base name: ".a", ".h", "_wrapper.o". `labels` stand for the targets in the
    names of files.
    """
    targets = [definition.target for definition in definitions]
    check_targets(targets)
    namespace, name = split_function(function)
    needs_objects = "object" in kinds or "static_library" in kinds
    emit = [kind for kind in kinds if kind not in ("object", "static_library")] + ["object"] * needs_objects
    if len(definitions) == 1:
        made = compile_definition(definitions[0], name, namespace=namespace, emit=emit)
        objects = {"": made.pop("object")} if needs_objects else {}
        files = {suffix(kind, targets[0]): content for kind, content in made.items()}
    else:
        objects, files = _variant_files(definitions, name, namespace, emit, labels or [*map(str, targets)])
    target = targets[0]
    if "static_library" not in kinds and (not needs_objects or target.has("no_runtime")):
        return files | {label + suffix("object", target): content for label, content in objects.items()}
    from forgeline.driver import archive

    runtime = archive.runtime_objects(targets, python="python_extension" in kinds) if _holds_runtime(target) else {}
    if "static_library" in kinds:
        members = {shortened(name + label): content for label, content in objects.items()}
        files[suffix("static_library", target)] = archive.static_library(target, members | _runtime_members(runtime))
    if "object" in kinds:
        if len(objects) == 1 and runtime and archive.can_merge(target):
            objects[""] = archive.merged_object(target, {name: objects[""]}, runtime)
        else:
            objects |= {f"_runtime{label}": content for label, content in _runtime_objects(target, runtime).items()}
        files |= {label + suffix("object", target): content for label, content in objects.items()}
    return files


def runtime_only_files(targets: Sequence[Target], kinds: Collection[str]) -> dict[str, bytes]:
    """The runtime alone, for code compiled with `no_runtime`, in the same form as `function_files`."""
    from forgeline.driver import archive

    target = targets[0]
    for other in targets:
        check_supported(other)
        if not other.is_same_kind(target):
            raise ForgelineError(f"no one runtime serves both '{target}' and '{other}'; make one for each")
    files = {}
    if "static_library" in kinds:
        # An archive's Python glue costs nothing unless an extension asks for it.
        runtime = archive.runtime_objects(targets, python=target.os in ("linux", "osx", "windows"))
        files[suffix("static_library", target)] = archive.static_library(target, _runtime_members(runtime))
    if "object" in kinds:
        objects = _runtime_objects(target, archive.runtime_objects(targets, python="python_extension" in kinds))
        files |= {label + suffix("object", target): content for label, content in objects.items()}
    return files


def _holds_runtime(target: Target) -> bool:
    if target.has("no_runtime"):
        return False
    if (target.os, target.bits) == ("ios", 32):
        note = f"zig has no {target}, so the runtime is left out; compile {runtime_dir() / CORE} with the SDK"
        print(f"note: {note}", file=sys.stderr)
        return False
    return True


def _variant_files(
    definitions: Sequence[Definition], name: str, namespace: str, emit: Sequence[str], labels: Sequence[str]
) -> tuple[dict[str, bytes], dict[str, bytes]]:
    """Return the objects, by what follows the base name less its suffix, and the other files."""
    from forgeline.contract.jobs import DispatchJob
    from forgeline.driver.compile_jobs import compile_dispatch

    first = definitions[0]
    shared = [kind for kind in emit if kind in SAME_FOR_ALL_VARIANTS]
    separate = [kind for kind in emit if kind not in shared]
    made = compile_definition(first, name, namespace=namespace, emit=shared) if shared else {}
    files = {suffix(kind, first.target): content for kind, content in made.items()}
    symbols = [variant_symbol(namespace, name, definition.target) for definition in definitions]
    dispatch = DispatchJob([definition.dumps()[0] for definition in definitions], symbols, name, namespace)
    objects = {"_wrapper": compile_dispatch(dispatch).files["object"]}
    for definition, symbol, label in zip(definitions, symbols, map(shortened, labels), strict=True):
        made = compile_definition(definition, name, symbol=symbol, emit=separate)
        if "object" in made:
            objects[f"-{label}"] = made.pop("object")
        files |= {f"-{label}{suffix(kind, first.target)}": content for kind, content in made.items()}
    return objects, files


def _runtime_members(runtime: Mapping[str, bytes]) -> dict[str, bytes]:
    return {f"forgeline.{part}": content for part, content in runtime.items()}


def _runtime_objects(target: Target, runtime: Mapping[str, bytes]) -> dict[str, bytes]:
    """One object where the format allows, else the core's and one for each further part."""
    from forgeline.driver import archive

    if runtime and archive.can_merge(target):
        return {"": archive.merged_object(target, {}, runtime)}
    return {f"_{part}" if index else "": content for index, (part, content) in enumerate(runtime.items())}
