"""The ways to run or compile that `Func` and `Pipeline` share, and `Module`, which some of them go through."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from forgeline.contract import target as contract
from forgeline.contract.errors import blame
from forgeline.contract.outputs import emit_kinds, suffix
from forgeline.contract.resources import write_atomically
from forgeline.lang import hook
from forgeline.lang.callable import Callable
from forgeline.lang.definition import Definition
from forgeline.lang.enums import LinkageType, OutputFileType, StmtOutputFormat, checked
from forgeline.lang.overloads import bind, take_last
from forgeline.lang.pipeline import running
from forgeline.lang.pipeline.body import PipelineBody
from forgeline.lang.pipeline.freeze import freeze
from forgeline.lang.pipeline.graph import Graph, PipelineState
from forgeline.lang.pipeline.introspection import Argument, Parameter, parameter_state
from forgeline.lang.pipeline.parameters import USER_CONTEXT
from forgeline.lang.pipeline.state import ParameterState
from forgeline.lang.sites import fail, unsupported, user_site
from forgeline.lang.target import Target, compiler_target

FileName = str | os.PathLike[str]
Arguments = Sequence[object]

_AOT, _JIT = "HL_TARGET", "HL_JIT_TARGET"


def define_function(
    pipeline: PipelineState, arguments: Sequence[ParameterState], target: contract.Target, doc: str = ""
) -> Definition:
    """The pipeline as a function for others to link with."""
    context = [USER_CONTEXT] * target.has("user_context")
    return freeze(Graph(pipeline), [*context, *arguments], target, doc=doc)


def permissive_target() -> contract.Target:
    """For looking at a pipeline without compiling it: a target under which any schedule is allowed."""
    return compiler_target("host", _AOT).with_features("cuda")


def write_file(path: FileName, content: bytes) -> None:
    try:
        if os.path.exists(path) and not os.path.isfile(path):  # Such as /dev/stdout, which must not be replaced.
            Path(path).write_bytes(content)
        else:
            write_atomically(Path(path), content)
    except OSError as error:
        fail(f"cannot write {path}: {error.strerror}")


def _write_outputs(outputs: Mapping[OutputFileType, FileName], target: contract.Target, make: Any) -> None:
    """`make` takes kinds, and gives contents by their files' endings. A runtime in parts goes beside the object."""
    paths = {checked(kind, OutputFileType, "a kind of output").name: path for kind, path in outputs.items()}
    with blame(user_site()):
        by_ending = {suffix(kind, target): paths[kind] for kind in emit_kinds(paths)}
    for ending, content in make(list(paths)).items():
        write_file(by_ending.get(ending) or os.path.splitext(paths["object"])[0] + ending, content)


def compile_standalone_runtime(outputs: Any, target: Target) -> Any:
    """The runtime alone, for functions compiled with `no_runtime`: an object file, or a dict of kinds to files."""
    chosen = compiler_target(target, _AOT)
    files = outputs if isinstance(outputs, Mapping) else {OutputFileType.object: outputs}
    _write_outputs(files, chosen, lambda kinds: hook.runtime_files(chosen, kinds))
    return outputs if files is outputs else None


class Module:
    """A function that is ready to be written out in any form."""

    def __init__(self, name: str, target: Target, definition: Definition | None = None) -> None:
        self._name, self._target, self._definition = name, Target(target), definition

    def name(self) -> str:
        return self._name

    def target(self) -> Target:
        return Target(self._target)

    def compile(self, outputs: Mapping[OutputFileType, FileName]) -> None:
        definition = self._definition
        if definition is None:
            fail(f"Module {self._name} is empty; make one with compile_to_module().")
        _write_outputs(outputs, definition.target, lambda kinds: hook.function_files([definition], self._name, kinds))

    def _unsupported(self, *args: object) -> NoReturn:
        unsupported("Looking inside a Module, or changing one,", "it has name(), target() and compile()")

    append = buffers = submodules = resolve_submodules = compile_to_buffer = _unsupported
    get_auto_scheduler_results = set_auto_scheduler_results = get_metadata_name_map = remap_metadata_name = _unsupported

    def __repr__(self) -> str:
        return f"<halide.Module '{self._name}'>"


class Compilable:
    """With no target, these use `HL_JIT_TARGET` to run and `HL_TARGET` to write files, or else the host."""

    def _pipeline(self) -> PipelineState:
        raise NotImplementedError

    def _jit_target(self, given: Target | None) -> contract.Target:
        """The one given, or else the one that it was last compiled for."""
        last: contract.Target | None = self._pipeline().last_target.value
        return last if given is None and last else compiler_target(given, _JIT)

    def realize(self, sizes: Any = (), target: Target | None = None, *, dst: Any = None) -> Any:
        """Given sizes, return a new Buffer, or a tuple of them. Given Buffers or arrays, fill them."""
        return running.realize(self._pipeline(), sizes if dst is None else dst, self._jit_target(target))

    def compile_jit(self, target: Target | None = None) -> None:
        """Compile now. A later `realize` that names no target then uses this one."""
        running.compiled(self._pipeline(), compiler_target(target, _JIT))

    def compile_to_callable(self, arguments: Arguments, target: Target | None = None) -> Callable:
        states = list(map(parameter_state, arguments))
        return running.compile_to_callable(self._pipeline(), states, compiler_target(target, _JIT))

    def infer_input_bounds(self, dst: Any, target: Target | None = None) -> None:
        running.infer_input_bounds(self._pipeline(), dst, self._jit_target(target))

    def infer_arguments(self) -> list[Argument]:
        return [Argument(Parameter._of(state)) for state in running.free_inputs(Graph(self._pipeline()))]

    def print_loop_nest(self) -> None:
        target = permissive_target()
        body = running.freeze_inferred(self._pipeline(), target)[0].body
        assert isinstance(body, PipelineBody)
        sys.stdout.write(body.loop_nest(target).rstrip("\n") + "\n")

    def _define(self, arguments: Arguments, target: object) -> Definition:
        states = list(map(parameter_state, arguments))
        return define_function(self._pipeline(), states, compiler_target(target, _AOT))

    def compile_to_module(
        self, arguments: Arguments, fn_name: str = "", target: Target | None = None, linkage: LinkageType | None = None
    ) -> Module:
        definition = self._define(arguments, target)
        return Module(fn_name or running.function_name(self._pipeline()), Target(definition.target), definition)

    def compile_to(
        self,
        outputs: Mapping[OutputFileType, FileName],
        arguments: Arguments,
        fn_name: str = "",
        target: Target | None = None,
    ) -> None:
        self.compile_to_module(arguments, fn_name, target).compile(outputs)

    def _compile_to_one(self, kind: OutputFileType, args: Sequence[Any], keywords: dict[str, Any]) -> None:
        given = list(args)
        target = take_last(given, Target, keywords.pop("target", None))
        forms = ("filename arguments fn_name", "filename arguments")
        filename, arguments, *name = bind(f"compile_to_{kind.name}", given, keywords, *forms)
        self.compile_to({kind: filename}, arguments, name[0] if name else "", target)

    def compile_to_object(self, *args: Any, **keywords: Any) -> None:
        """`(filename, arguments[, fn_name][, target])`, as are those that follow."""
        self._compile_to_one(OutputFileType.object, args, keywords)

    def compile_to_header(self, *args: Any, **keywords: Any) -> None:
        self._compile_to_one(OutputFileType.c_header, args, keywords)

    def compile_to_assembly(self, *args: Any, **keywords: Any) -> None:
        self._compile_to_one(OutputFileType.assembly, args, keywords)

    def compile_to_llvm_assembly(self, *args: Any, **keywords: Any) -> None:
        self._compile_to_one(OutputFileType.llvm_assembly, args, keywords)

    def compile_to_bitcode(self, *args: Any, **keywords: Any) -> None:
        self._compile_to_one(OutputFileType.bitcode, args, keywords)

    def compile_to_c(self, *args: Any, **keywords: Any) -> NoReturn:
        unsupported("C source output", "use compile_to_static_library() or compile_to_object()")

    def compile_to_lowered_stmt(
        self,
        filename: FileName,
        arguments: Arguments,
        fmt: StmtOutputFormat = StmtOutputFormat.Text,
        target: Target | None = None,
    ) -> None:
        is_html = checked(fmt, StmtOutputFormat, "fmt") is StmtOutputFormat.HTML
        self.compile_to({OutputFileType.stmt_html if is_html else OutputFileType.stmt: filename}, arguments, "", target)

    compile_to_conceptual_stmt = compile_to_lowered_stmt

    def _compile_with_header(
        self,
        kind: str,
        prefix: FileName,
        arguments: Arguments,
        name: str,
        targets: Sequence[object],
        labels: Sequence[str] = (),
    ) -> None:
        if not targets or (labels and len(labels) != len(targets)):
            fail("Give at least one target, and as many suffixes as targets.")
        definitions = [self._define(arguments, target) for target in targets]
        function = name or running.function_name(self._pipeline())
        for ending, content in hook.function_files(definitions, function, [kind, "c_header"], labels).items():
            write_file(os.fspath(prefix) + ending, content)

    def compile_to_file(
        self, filename_prefix: FileName, arguments: Arguments, fn_name: str = "", target: Target | None = None
    ) -> None:
        """An object and a header."""
        self._compile_with_header("object", filename_prefix, arguments, fn_name, [target])

    def compile_to_static_library(
        self, filename_prefix: FileName, arguments: Arguments, fn_name: str = "", target: Target | None = None
    ) -> None:
        self._compile_with_header("static_library", filename_prefix, arguments, fn_name, [target])

    def compile_to_multitarget_static_library(
        self, filename_prefix: FileName, arguments: Arguments, targets: Sequence[Target]
    ) -> None:
        self._compile_with_header("static_library", filename_prefix, arguments, "", targets)

    def compile_to_multitarget_object_files(
        self, filename_prefix: FileName, arguments: Arguments, targets: Sequence[Target], suffixes: Sequence[str]
    ) -> None:
        self._compile_with_header("object", filename_prefix, arguments, "", targets, suffixes)
