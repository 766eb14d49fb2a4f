"""A function as a generator: its params and arguments, as its signature declares them, and its definition."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from forgeline.contract.errors import blame, suggestion
from forgeline.contract.knobs import Example
from forgeline.contract.target import Target
from forgeline.lang import tunables
from forgeline.lang.definition import Definition
from forgeline.lang.param_values import checked_value, param_kind
from forgeline.lang.registry import DeclaredArgument, DeclaredParam, Entry, Setting
from forgeline.lang.script import reading
from forgeline.lang.script.annotations import scalar_type
from forgeline.lang.script.body import Callee
from forgeline.lang.script.code import Callees
from forgeline.lang.script.sizes import example_shape, tensor_uses
from forgeline.lang.script.source import Source
from forgeline.lang.sites import fail
from forgeline.lang.types import Type


@dataclass(frozen=True)
class Blueprint:
    source: Source
    noalias: bool
    abi_tags: tuple[str, ...]

    def _kinds(self) -> dict[str, type]:
        kinds = {}
        for name, default in self.source.params.items():
            kind = float if self.source.annotation(name) is float else param_kind(default)
            if kind is None or name == "target":
                message = "a param is a bool, int, float, str or Type, and is not named 'target'"
                fail(f"'{name}' cannot be a param: {message}", self.source.parameter_site(name))
            kinds[name] = kind
        return kinds | {f"{each.name}.type": Type for each in self.arguments() if not each.types}

    def params(self) -> tuple[DeclaredParam, ...]:
        defaults = self.source.params
        return tuple(DeclaredParam(name, kind.__name__, defaults.get(name)) for name, kind in self._kinds().items())

    def arguments(self) -> tuple[DeclaredArgument, ...]:
        return tuple(
            DeclaredArgument(each.name, each.role, (each.type,) if each.type else (), each.dimensions)
            for each in reading.declared_arguments(self.source)
        )

    def resolved(self, name: str, settings: Mapping[str, Setting]) -> dict[str, object]:
        kinds, params = self._kinds(), dict(self.source.params)
        for key, (value, site) in settings.items():
            if key not in kinds:
                is_fixed = key.removesuffix(".type") in self.source.signature.parameters and key.endswith(".type")
                hint = ", since its source fixes that type" if is_fixed else suggestion(key, kinds)
                fail(f"Generator {name} has no GeneratorParam named '{key}'{hint}", site or self.source.site)
            with blame(site or self.source.site):
                params[key] = checked_value(key, kinds[key], value)
        for key in kinds:
            if key not in params:
                fail(f"{name} needs the param {key}, such as {key}=float32", self.source.site)
        return params

    def define(self, name: str, target: Target, settings: Mapping[str, Setting]) -> Definition:
        kinds = self._kinds()
        tuned = [key for key in settings if key not in kinds and not key.endswith(".type")]
        if any(key.endswith(".type") and key not in settings for key in kinds):
            # Without the types, the body cannot be read for its tunables. A key that is nearly a param's is a typo.
            tuned = [key for key in tuned if not suggestion(key, kinds)]
        params = self.resolved(name, {key: setting for key, setting in settings.items() if key not in tuned})
        source, callees = self.source, Callees(target)
        body = reading.read(source, reading.signature_of(source, params, noalias=self.noalias), params, callees)
        tunables.refuse_unknown(tuned, kinds, source.site)
        for argument, use in tensor_uses(source).items():
            tunables.example(argument, Example(shape=example_shape(use, params)))
        apart = tuple(Callee(symbol, callees.names[symbol], each) for symbol, each in sorted(callees.bodies.items()))
        return Definition(replace(body, callees=apart, abi_tags=self.abi_tags), target, params)


def implied_params(entry: Entry, arguments: Mapping[str, Any]) -> dict[str, object]:
    """The types and ranks that the source leaves open, from the arrays that are given."""
    implied: dict[str, object] = {}
    for name, array in arguments.items():
        if type_ := scalar_type(getattr(array, "dtype", None)):
            implied |= {f"{name}.type": type_.name, f"{name}.dim": array.ndim}
    return {key: implied[key] for key in entry.missing_params if key in implied}
