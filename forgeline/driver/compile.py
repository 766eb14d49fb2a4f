"""The compile step: from a definition to an object, and to whatever else is asked for."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

from forgeline.abi.header import c_header
from forgeline.codegen.artifacts import Artifacts, dispatcher_object
from forgeline.contract.collector import rare_collections
from forgeline.contract.errors import ForgelineError, suggestion
from forgeline.contract.signature import Signature
from forgeline.contract.target import Target
from forgeline.ir.module import Module, Sizes
from forgeline.lang.definition import Definition
from forgeline.lower.passes import run_passes


class _Compilation:
    """The steps that outputs share, each taken once and only if one needs it."""

    def __init__(self, definition: Definition, name: str, symbol: str, namespace: str) -> None:
        self._definition = definition
        self._name = name
        self._symbol = symbol
        self._namespace = namespace

    @cached_property
    def scheduled(self) -> Module:
        return self._definition.lower(self._name)

    @cached_property
    def lowered(self) -> Module:
        return run_passes(self.scheduled)

    @cached_property
    def shapes(self) -> list[tuple[Sizes, Module | None]]:
        return [(sizes, other and run_passes(other)) for sizes, other in self._definition.lower_shapes(self._name)]

    @cached_property
    def code(self) -> Artifacts:
        return Artifacts(self.lowered, self._symbol, self._namespace, self.shapes)

    def statements(self) -> str:
        from forgeline.ir.printer import format_module

        return "\n".join(map(format_module, [self.lowered, *(other for _, other in self.shapes if other)]))

    def page(self) -> str:
        from forgeline.ir.html import format_html

        return format_html(self.lowered, {"Assembly": self.code.host.assembly(), "PTX": self.code.ptx})

    def header(self) -> str:
        return c_header(self._definition.signature, self._symbol, self._namespace)

    def extension(self) -> str:
        from forgeline.abi.python import Function, extension_source

        function = Function(self._symbol, self._definition.signature, self._namespace)
        return extension_source(self._symbol, [function], self._definition.target)

    def schedule(self) -> str:
        from forgeline.ir.printer import format_loop_nest

        lines = [
            f"The loops that the schedule of {self._name} gives.",
            "",
            *format_loop_nest(self.scheduled.body).splitlines(),
        ]
        script: str = getattr(self._definition.body, "script", "")
        return script + "\n\n" * bool(script) + "".join(f"# {line}".rstrip() + "\n" for line in lines)


_OUTPUTS: dict[str, Callable[[_Compilation], bytes | str]] = {
    "object": lambda made: made.code.host.object(),
    "assembly": lambda made: made.code.host.assembly(),
    "llvm_assembly": lambda made: made.code.host.text(),
    "bitcode": lambda made: made.code.host.bitcode(),
    "device_code": lambda made: made.code.all_ptx,
    "stmt": _Compilation.statements,
    "stmt_html": _Compilation.page,
    "c_header": _Compilation.header,
    "python_extension": _Compilation.extension,
    "schedule": _Compilation.schedule,
}


@rare_collections()
def compile_definition(
    definition: Definition,
    name: str,
    *,
    symbol: str | None = None,
    namespace: str = "",
    emit: Iterable[str] = ("object",),
) -> dict[str, bytes]:
    """Compile for the definition's target. The code exports `symbol`, or else `name`; its messages say `name`."""
    kinds = list(emit)
    for kind in kinds:
        if kind not in _OUTPUTS:
            raise ForgelineError(f"{name}: cannot emit '{kind}'{suggestion(kind, _OUTPUTS)}")
    made = _Compilation(definition, name, symbol or name, namespace)
    outputs = {kind: _OUTPUTS[kind](made) for kind in kinds}
    return {kind: output.encode() if isinstance(output, str) else output for kind, output in outputs.items()}


def compile_device_function(module: Module, symbol: str) -> str:
    from forgeline.codegen.cuda.device_function import device_function_ptx

    return device_function_ptx(run_passes(module), symbol)


def compile_dispatcher(
    signature: Signature, name: str, variants: Sequence[tuple[Target, str]], namespace: str = ""
) -> bytes:
    """An object that exports `name`, and calls the first variant that the processor can run.

    `variants` gives each one's target and symbol, best first. Those symbols are in no namespace.
    """
    return dispatcher_object(signature, name, variants, namespace)
