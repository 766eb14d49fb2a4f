"""What a linker would pass over, or report without the user's labels and lines: symbols defined twice, or never."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from forgeline.contract import outputs
from forgeline.contract.errors import ForgelineError, Site
from forgeline.contract.symbol_tables import defined_symbols
from forgeline_rules.labels import Label
from forgeline_rules.model import Function, Library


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
    """For one link, once its inputs are built. `c_files` gives the owner of each input that no generator made."""

    def __init__(self, libraries: Sequence[Library], c_files: Mapping[str, Label]) -> None:
        self._libraries = libraries
        generates = any(library.functions for library in libraries)
        self._defined = {
            symbol: owner
            for path, owner in (c_files.items() if generates else ())
            for symbol in defined_symbols(Path(path).read_bytes())
        }

    def duplicates(self) -> list[str]:
        return [
            f"{library.label} and {self._defined[name]} both define the function '{name}'; rename the one in C, "
            f"or give {library.label} a function_name or a namespace"
            for library, function, name in _exports(self._libraries)
            if not function.namespace and name in self._defined
        ]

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
            if name not in self._defined and name not in generated
        }


def missing_externs(unsupplied: Mapping[str, tuple[Label, Site]], log: str, product: str) -> list[str]:
    """Those that a failed linker's log complains of."""
    return [
        f"{site}: {label} calls the C function {name}, which nothing in the link of {product} defines; "
        f"add the library that has it to the deps of {label}"
        for name, (label, site) in unsupplied.items()
        if re.search(rf"undefined (reference to |symbol: )\W?_?{name}\b|\"_{name}\", referenced from", log)
    ]
