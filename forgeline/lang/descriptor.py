"""One description of a callable, whichever front end made it."""

from __future__ import annotations

import functools
import inspect
import sys
from dataclasses import field
from functools import cached_property
from types import ModuleType
from typing import Any

from forgeline.abi.mangle import body_symbol, symbols
from forgeline.contract.frozen import frozen
from forgeline.contract.signature import Signature
from forgeline.lang.definition import Definition
from forgeline.lang.registry import Entry
from forgeline.lang.sites import fail
from forgeline.lang.target import compiler_target


@frozen
class Descriptor:
    """Its types and symbols are those for the host, with the params' defaults. Asking for them runs the generator."""

    _entry: Entry = field(repr=False)
    _defined: Any  # The function or class. A solver has none, nor has a factor's kernel.
    inline: bool = False
    noalias: bool = True
    abi_tags: tuple[str, ...] = ()

    @property
    def module(self) -> str:
        return str(self._defined.__module__) if self._defined else self._entry.module

    @property
    def qualified_name(self) -> str:
        return str(self._defined.__qualname__) if self._defined else self._entry.name

    @property
    def doc(self) -> str:
        return inspect.cleandoc((self._defined.__doc__ or "") if self._defined else self.signature.doc)

    @cached_property
    def _definition(self) -> Definition:
        return self._entry.define(compiler_target(None, "HL_JIT_TARGET"))

    @property
    def name(self) -> str:
        """As a rule exports it by default."""
        return self._entry.function_name

    @property
    def signature(self) -> Signature:
        """What headers, stubs and metadata are written from."""
        return self._definition.signature

    @property
    def argument_names(self) -> tuple[str, ...]:
        return tuple(argument.name for argument in self._entry.arguments)

    @property
    def argument_types(self) -> tuple[str, ...]:
        """Like "int32", or "uint8[2]" for an array with two axes. A "?" stands for what a param has yet to give."""
        return tuple(
            (",".join(each.types) or "?")
            + ("" if each.role == "scalar" else f"[{'?' if each.dimensions is None else each.dimensions}]")
            for each in self._entry.arguments
        )

    @property
    def result_type(self) -> str | tuple[str, ...] | None:
        """That of a function's result, or of a stream's items."""
        results = self.signature.results
        if results is None or not results.types:
            return None
        return results.types if results.is_tuple else results.types[0]

    @property
    def body_symbol(self) -> str:
        definition = self._definition
        return body_symbol(definition.signature, self.name, definition.target, definition.identity, self.abi_tags)

    @property
    def c_symbol(self) -> str:
        return symbols(self.signature, self.name, "", self._definition.target).function

    @property
    def python_symbol(self) -> str:
        """The entry point that an extension calls."""
        return symbols(self.signature, self.name, "", self._definition.target).argv

    def lookup_module(self) -> ModuleType:
        if self.module not in sys.modules:
            fail(f"the module {self.module} of {self.qualified_name} is no longer loaded")
        return sys.modules[self.module]

    def lookup_function(self) -> Any:
        if not self._defined:
            for value in vars(self.lookup_module()).values():
                if inspect.getattr_static(value, "_fl_entry", None) is self._entry:
                    return value
        try:
            return functools.reduce(getattr, self.qualified_name.split("."), self.lookup_module())
        except AttributeError:
            fail(f"{self.qualified_name} cannot be reached from its module, {self.module}")
