"""What a linker would pass over, or report without the user's labels and lines: symbols defined twice, or never."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from forgeline.contract import outputs
from forgeline.contract.errors import ForgelineError, Site
from forgeline.contract.symbol_tables import defined_symbols
from forgeline_rules.labels import Label
from forgeline_rules.model import Function, Library

_UNDEFINED = r'undefined (?:reference to |symbol: )\W?_?{0}\b|"_{0}", referenced from'


def _exports(libraries: Iterable[Library]) -> Iterator[tuple[Library, Function, str]]:
    for library in libraries:
        for function in library.functions:
            yield from ((library, function, name) for name in outputs.exported_names(function.name))


def check_distinct_functions(libraries: Iterable[Library]) -> None:
    """A linker would take the first archive's function without a word."""
    makers: dict[tuple[str, str], tuple[Library, Function]] = {}
    for library, function, name in _exports(libraries):
        other, its_function = makers.setdefault((function.namespace, name), (library, function))
        if its_function is not function:
            raise ForgelineError(
                f"{other.label} and {library.label} both define the function '{name}'; "
                "give one of them a function_name or a namespace"
            )


class LinkChecks:
    """For one link, once its inputs are built. `files` gives the library of each, or None for the product's own."""

    def __init__(self, product: Label, files: Mapping[str, Library | None]) -> None:
        self._product = product
        self._libraries = list(dict.fromkeys(filter(None, files.values())))
        self._definers: dict[str, dict[Library | None, None]] = defaultdict(dict)
        if any(library.functions for library in self._libraries):
            for path, library in files.items():
                for symbol in defined_symbols(Path(path).read_bytes()):
                    self._definers[symbol][library] = None

    def duplicates(self) -> Iterator[str]:
        """C code may override other C code, and a shared library may hold a library that is also linked directly."""
        for symbol, definers in sorted(self._definers.items()):
            static = [library for library in definers if not (library and library.shared)]
            generated = next((library for library in static if library and library.functions), None)
            if generated and len(static) > 1:
                other = next(library for library in static if library is not generated)
                yield (
                    f"{generated.label} and {other.label if other else self._product} both define the function "
                    f"'{symbol}'; rename one, or give {generated.label} a function_name or a namespace"
                )

    def unsupplied(self) -> dict[str, tuple[Label, Site]]:
        """The externs that no input is seen to define. The system's libraries may yet."""
        generated = {name for _, function, name in _exports(self._libraries) if not function.namespace}
        return {
            name: (library.label, Site(*site))
            for library in self._libraries
            for function in library.functions
            for variant in function.variants
            if variant.externs
            for name, site in json.loads(Path(variant.externs).read_bytes()).items()
            if name not in self._definers and name not in generated
        }


def missing_externs(unsupplied: Mapping[str, tuple[Label, Site]], log: str, product: str) -> list[str]:
    """Those that a failed linker's log complains of."""
    return [
        f"{site}: {label} calls the C function {name}, which nothing in the link of {product} defines; "
        f"add the library that has it to the deps of {label}"
        for name, (label, site) in unsupplied.items()
        if re.search(_UNDEFINED.format(name), log)
    ]


def missing_halide_runtime(log: str) -> str:
    """A remedy, if a failed linker's log complains of functions of Halide's runtime."""
    names = dict.fromkeys(re.findall(_UNDEFINED.format(r"(halide_\w+)"), log))
    listed = ", ".join("".join(groups) for groups in names)
    return listed and f"Forgeline's runtime has no {listed}; forgeline_runtime.h declares its own, with the prefix fl_"
