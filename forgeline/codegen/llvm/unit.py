"""One LLVM module in the making: its globals, declarations, functions and metadata."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from forgeline.codegen.llvm.syntax import Value, global_name, quoted
from forgeline.codegen.machine import Machine


class Unit:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.need_all_passes: list[str] = []  # Names of functions.
        self.prefers_wide_vectors = True  # If not, LLVM makes those that it finds best for the processor.
        self._globals: list[str] = []
        self._constants: dict[Value, Value] = {}
        self._declarations: dict[str, str] = {}
        self._definitions: dict[str, str] = {}
        self._metadata: dict[str, str] = {}
        self._annotations: dict[str, list[str]] = {}
        self._taken: Counter[str] = Counter()

    def unique(self, stem: str) -> str:
        """A symbol that no other call returns."""
        self._taken[stem] += 1
        return stem if self._taken[stem] == 1 else f"{stem}${self._taken[stem]}"

    def constant(self, contents: Value, align: int = 8, space: int = 0) -> Value:
        """The address of read-only data."""
        if contents not in self._constants:
            self._constants[contents] = self._global("unnamed_addr", "constant", contents, align, space)
        return self._constants[contents]

    def variable(self, contents: Value) -> Value:
        """The address of writable data."""
        return self._global("", "global", contents, 8, 0)

    def _global(self, qualifier: str, kind: str, contents: Value, align: int, space: int) -> Value:
        name = f"@data${len(self._globals)}"
        where = f" addrspace({space})" if space else ""
        self._globals.append(f"{name} = private {qualifier}{where} {kind} {contents}, align {align}")
        return Value(f"ptr{where}", name)

    def data(self, contents: bytes, align: int, space: int = 0) -> Value:
        return self.constant(Value(f"[{len(contents)} x i8]", "c" + quoted(contents)), align, space)

    def string(self, text: str) -> Value:
        return self.data(text.encode(errors="backslashreplace") + b"\0", 1)

    def declare(self, name: str, declaration: str) -> None:
        """Declare a symbol, unless the unit comes to define it."""
        self._declarations.setdefault(name, declaration)

    @property
    def declared(self) -> list[str]:
        return list(self._declarations)

    def function_address(self, name: str, result: str) -> Value:
        """The address of a function without parameters that is defined elsewhere."""
        self.declare(name, f"declare {result} {global_name(name)}()")
        return Value("ptr", global_name(name))

    def define(self, name: str, definition: str, needs_all_passes: bool) -> None:
        self._definitions[name] = definition
        if needs_all_passes:
            self.need_all_passes.append(name)

    def defines(self, name: str) -> bool:
        return name in self._definitions

    def metadata(self, contents: str) -> str:
        return self._metadata.setdefault(contents, f"!{len(self._metadata)}")

    def annotate(self, topic: str, contents: str) -> None:
        self._annotations.setdefault(topic, []).append(self.metadata(contents))

    def alias_tag(self, group: str) -> str:
        """Marks an access as touching nothing that an access of another group touches.

        It is a type for LLVM's type-based analysis. Alias scopes would say the same in space quadratic in the buffers.
        """
        root = self.metadata('!"buffers"')
        kind = self.metadata(f"!{quoted(group.encode())}, {root}, i64 0")
        return self.metadata(f"{kind}, {kind}, i64 0")

    def text(self) -> str:
        declarations = [text for name, text in self._declarations.items() if name not in self._definitions]
        metadata = [f"{name} = !{{{contents}}}" for contents, name in self._metadata.items()]
        metadata += [f"!{topic} = !{{{', '.join(nodes)}}}" for topic, nodes in self._annotations.items()]
        header = ['source_filename = "forgeline"', f'target triple = "{self.machine.triple}"']
        attributes = f"attributes #0 = {{ {' '.join(_function_attributes(self))} }}"
        return "\n".join(
            [*header, *self._globals, *declarations, *self._definitions.values(), attributes, *metadata, ""]
        )


def struct(fields: Sequence[Value]) -> Value:
    """A constant with C's layout. With fields of one type it also serves as an array."""
    return Value(f"{{{', '.join(field.type for field in fields)}}}", f"{{{', '.join(map(str, fields))}}}")


def _function_attributes(unit: Unit) -> list[str]:
    machine, attributes = unit.machine, ["nounwind"]
    if machine.tune:
        attributes.append(f'"tune-cpu"="{machine.tune}"')
    if machine.has("avx512f") and unit.prefers_wide_vectors:
        attributes.append('"prefer-vector-width"="512"')
    if machine.family != "gpu" and machine.target.os == "windows":
        attributes.append("uwtable")
    if machine.family == "arm64" and machine.target.os in ("osx", "ios"):
        attributes.append('"frame-pointer"="non-leaf"')
    return attributes
