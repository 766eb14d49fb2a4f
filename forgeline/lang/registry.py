"""The generators and aliases that the user's modules have registered, of every front end."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import field, replace
from typing import Any, NamedTuple, Protocol, TypeVar

from forgeline.contract.collector import rare_collections
from forgeline.contract.errors import ForgelineError, Site, suggestion
from forgeline.contract.frozen import frozen
from forgeline.contract.signature import Role
from forgeline.contract.target import Target
from forgeline.lang import names, tunables
from forgeline.lang.definition import Definition
from forgeline.lang.sites import fail, user_site

Registered = TypeVar("Registered")


class Setting(NamedTuple):
    """A param's value, and where it was given."""

    value: object
    site: Site | None


class DeclaredParam(NamedTuple):
    name: str
    type: str  # "bool", "int", "float", "str" or "Type"
    default: object  # None for the `<name>.type` and `<name>.dim` that must be given.


class DeclaredArgument(NamedTuple):
    name: str
    role: Role
    types: tuple[str, ...]  # Empty until `<name>.type` is given.
    dimensions: int | None


class Blueprint(Protocol):
    """What a front end registers."""

    def params(self) -> tuple[DeclaredParam, ...]: ...

    def arguments(self) -> tuple[DeclaredArgument, ...]:
        """As declared in the source, without running any of it."""

    def define(self, name: str, target: Target, settings: Mapping[str, Setting]) -> Definition: ...


@frozen
class Entry:
    name: str
    blueprint: Blueprint
    module: str  # The name of the module that registered it.
    site: Site | None
    alias_of: str | None = None
    presets: Mapping[str, object] = field(default_factory=dict)

    @property
    def is_alias(self) -> bool:
        return self.alias_of is not None

    @property
    def function_name(self) -> str:
        """As a rule exports it by default."""
        return names.identifier(self.name.rpartition(".")[2])

    @property
    def params(self) -> tuple[DeclaredParam, ...]:
        return self.blueprint.params()

    @property
    def arguments(self) -> tuple[DeclaredArgument, ...]:
        return self.blueprint.arguments()

    @property
    def missing_params(self) -> tuple[str, ...]:
        """The params that have neither a default nor a preset."""
        return tuple(param.name for param in self.params if param.default is None and param.name not in self.presets)

    @property
    def is_buildable(self) -> bool:
        return not self.missing_params

    def settings(self, params: Mapping[str, object], sites: Mapping[str, Site | None]) -> dict[str, Setting]:
        presets = {key: Setting(value, self.site) for key, value in self.presets.items()}
        return presets | {key: Setting(value, sites.get(key)) for key, value in params.items()}

    def define(
        self,
        target: Target,
        params: Mapping[str, object] | None = None,
        sites: Mapping[str, Site | None] | None = None,
        suggested: Mapping[str, object] | None = None,
    ) -> Definition:
        """Run the generator. An error in a param's value is placed at `sites[key]`. `suggested` is from the tuner."""
        settings = self.settings(params or {}, sites or {})
        scope = tunables.Scope(self.name, settings)
        scope.taken = [param.name for param in self.params]
        scope.suggest(suggested or {})
        with rare_collections(), names.own_random_streams(), scope.entered():
            definition = self.blueprint.define(self.name, target, settings)
        return replace(definition, params={**definition.params, **scope.values}, space=scope.space)


_entries: dict[str, Entry] = {}
_bare_modules: frozenset[str] = frozenset()


def entries() -> dict[str, Entry]:
    return dict(_entries)


def find(name: str) -> Entry:
    if name not in _entries:
        fail(f"there is no generator '{name}'{suggestion(name, _entries)}")
    return _entries[name]


@contextmanager
def fresh_job(bare_modules: Iterable[str] = ()) -> Iterator[None]:
    """An empty registry and new counters. What `bare_modules` define is named without its module."""
    global _entries, _bare_modules
    outer = _entries, _bare_modules
    _entries, _bare_modules = {}, frozenset(bare_modules)
    names.reset_counters()
    try:
        yield
    finally:
        _entries, _bare_modules = outer


def default_name(defined: Any) -> str:
    """The name of a class or function that was registered without one."""
    is_bare = defined.__module__ == "__main__" or defined.__module__ in _bare_modules
    return str(defined.__qualname__ if is_bare else f"{defined.__module__}.{defined.__qualname__}")


def checked_name(name: object, what: str, site: Site | None = None) -> str:
    is_identifier = isinstance(name, str) and re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name)
    if not is_identifier or "__" in str(name) or name == "generator_params":
        fail(
            f"The name '{name}' is not valid for {what}: it must be a C identifier with no leading or doubled "
            "underscore, and not 'generator_params'.",
            site,
        )
    return str(name)


def _is_interactive() -> bool:
    """In a REPL or a notebook, running a cell again redefines what it registered."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    return hasattr(sys, "ps1") or shell is not None


def register(entry: Entry) -> Entry:
    earlier = _entries.get(entry.name)
    if earlier is not None and not _is_interactive():
        raise ForgelineError(f"The Generator name {entry.name} is already in use, at {earlier.site}.", entry.site)
    _entries[entry.name] = entry
    return entry


def register_function(name: str, blueprint: Blueprint, module: str, site: Site | None) -> Entry:
    """One that is made inside another function is left out: it may be made many times, and no rule could name it."""
    entry = Entry(name, blueprint, module, site)
    return entry if "<" in name else register(entry)


def alias(**presets: dict[str, object]) -> Callable[[Registered], Registered]:
    """Above `@generator`: register it under further names, each with values for some of its params."""

    def decorate(registered: Registered) -> Registered:
        site = user_site()  # Here, so that an alias which a shared helper makes belongs to the file that uses it.
        original = getattr(registered, "__dict__", {}).get("_fl_entry")
        if not isinstance(original, Entry):
            fail("@alias can only be used in conjunction with @generator, and goes above it.", site)
        for name, values in presets.items():
            checked_name(name, "an alias", site)
            if not isinstance(values, dict):
                fail(f"The Generator alias {name} specifies something other than a dict.", site)
            register(replace(original, name=name, site=site, alias_of=original.name, presets=dict(values)))
        return registered

    return decorate
