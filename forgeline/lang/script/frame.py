"""The local names of one call of a function, as it is being read."""

from __future__ import annotations

import itertools

from forgeline.contract.errors import ForgelineError, suggestion
from forgeline.lang.script import values
from forgeline.lang.script.annotations import ValueType, leaves
from forgeline.lang.script.code import Code
from forgeline.lang.script.iteration import Items
from forgeline.lang.script.scalars import Value, describe, is_scalar
from forgeline.lang.script.source import Source

_numbers = itertools.count()


class Frame:
    """A name that is assigned in one place stands for its value. Any other is a variable, whose type is fixed."""

    def __init__(self, code: Code, source: Source, caller: Frame | None = None) -> None:
        self.code = code
        self.source = source
        self.callers: tuple[Source, ...] = (*caller.callers, caller.source) if caller else ()
        self._number = next(_numbers)
        self._outer = source.outer_names()
        self._values: dict[str, Value] = {}
        self._variables: dict[str, Value] = {}
        self._declared: dict[str, ValueType] = {}

    def lookup(self, name: str) -> Value:
        if name not in self.source.usage.assignments:
            if name not in self._outer:
                known = [*self.source.usage.assignments, *self._outer]
                raise ForgelineError(f"name '{name}' is not defined{suggestion(name, known)}")
            return self._outer[name]
        if name not in self._values or (self.code.assigned is not None and self._key(name) not in self.code.assigned):
            raise ForgelineError(f"'{name}' may be unset here; give it a value on every path that leads here")
        return self._values[name]

    def known_values(self) -> dict[str, Value]:
        return {name: value for name, value in self._values.items() if values.is_known(value)}

    def _key(self, name: str) -> tuple[int, str]:
        return self._number, name

    def declare(self, name: str, type_: ValueType) -> None:
        earlier = values.type_of(self._variables[name]) if name in self._variables else self._declared.get(name, type_)
        if earlier != type_:
            raise ForgelineError(f"the type of '{name}' changes from {earlier} to {type_}")
        self._declared[name] = type_

    def assign(self, name: str, value: Value, *, is_steady: bool = False) -> None:
        """`is_steady` says that the value cannot change for as long as the name may be read."""
        code = self.code
        if any(isinstance(leaf, Items) for leaf in leaves(value)) and not self.source.usage.is_read_once(name):
            raise ForgelineError(f"'{name}' is an iterator, so it can be used in only one place, outside other loops")
        if name in self._declared:
            value = values.coerced(value, self._declared[name], f"'{name}'")
        if self.source.usage.has_one_value(name) or is_steady:
            self._values[name] = value if is_steady else values.held(code, value, name)
        elif name in self._variables or all(map(is_scalar, leaves(value))):
            self._store(name, value)
        else:
            raise ForgelineError(
                f"'{name}' is given {describe(value)}, so it can be assigned in only one place, "
                "and cannot be used after a loop that assigns it"
            )
        if code.assigned is not None:
            code.assigned |= {self._key(name)}

    def _store(self, name: str, value: Value) -> None:
        if name not in self._variables:
            type_ = self._declared.get(name) or values.common_type([value])
            self._variables[name] = values.variables(self.code, name, type_)
            value = values.coerced(value, type_, f"'{name}'")
        variable = self._values[name] = self._variables[name]
        values.store(
            self.code, variable, values.coerced(value, values.type_of(variable), f"'{name}'", is_declared=False)
        )
