"""Param values from files, rules and the command line, each with where it came from.

Values are plain here. They are checked against a param's type when the generator is evaluated.
"""

from __future__ import annotations

import tomllib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple, Protocol, runtime_checkable

from forgeline.contract.catalog import Catalog
from forgeline.contract.errors import ForgelineError, Site, blame
from forgeline.contract.frozen import frozen
from forgeline.contract.platforms import Platform
from forgeline.contract.selectors import DEFAULT, Option, Selector, choose, parse_selector
from forgeline.contract.target import Target
from forgeline.contract.toml_file import KeyPath, TomlFile, read_toml
from forgeline.contract.tuned import RECORD, SUFFIX, Table, read_table

COMMAND_LINE = Site("--param")
_SELECTED = "target"


@runtime_checkable
class _Type(Protocol):
    """The language's `Type`, which this layer cannot import. Its text names it."""

    def bits(self) -> int: ...

    def lanes(self) -> int: ...


class Setting(NamedTuple):
    value: object  # a str, int, float or bool, or a list of them
    site: Site
    selector: str = ""  # the table of a param file that it stands in

    @property
    def origin(self) -> str:
        """Where the value came from, as in `imaging/blur.toml:5 [target.arm]`."""
        return f"{self.site} [{_SELECTED}.{self.selector}]" if self.selector else str(self.site)


class Override(NamedTuple):
    """One `--param=//imaging:blur:tile_y=16`."""

    label: str
    key: str
    setting: Setting


@frozen
class ParamFile:
    options: dict[str, list[Option[object]]]
    tuned: tuple[Table, ...] = ()  # The tables that the tuner wrote, which `resolve` leaves out.

    def resolve(self, platform: Platform, target: Target) -> dict[str, Setting]:
        """Return the values for one variant of a platform."""
        settings = {}
        for key, options in self.options.items():
            chosen = choose(options, platform, target, f"'{key}'")
            if chosen and chosen.site:
                selector = "" if chosen.selector is DEFAULT else chosen.selector.text
                settings[key] = Setting(chosen.value, chosen.site, selector)
        return settings


def read_param_file(path: Path, name: str, catalog: Catalog) -> ParamFile:
    """Read `<name>.toml` or `<name>.tuned.toml`. Every selector is checked, whether or not it is built for."""
    file = read_toml(path, name)
    options: dict[str, list[Option[object]]] = {}
    tuned = []
    for selector, prefix, table in _tables(file, catalog):
        sites: dict[str, Site] = {}
        values = {}
        for keys, value in _leaves({key: value for key, value in table.items() if key != RECORD}):
            key, site = ".".join(keys), file.site(*prefix, *keys)
            if key in sites:
                raise ForgelineError(f"'{key}' is also set on line {sites[key].line}; keep one", site)
            sites[key], values[key] = site, _plain(key, value, site)
        if RECORD in table and name.endswith(SUFFIX):
            tuned.append(read_table(selector, table[RECORD], values, sites, file.site(*prefix)))
            continue
        for key, value in values.items():
            options.setdefault(key, []).append(Option(selector, value, sites[key]))
    return ParamFile(options, tuple(tuned))


def rule_settings(params: Mapping[str, object], site: Site) -> dict[str, Setting]:
    """Check a rule's `params`, with any `select()` already resolved. `{"input": {"type": …}}` is `input.type`."""
    flat = {".".join(map(str, keys)): value for keys, value in _leaves(params)}
    return {key: Setting(_plain(key, value, site), site) for key, value in flat.items()}


def parse_overrides(arguments: Iterable[str]) -> list[Override]:
    """Read the values of `--param` options. The caller checks that each label exists."""
    overrides: dict[tuple[str, str], Override] = {}
    for argument in arguments:
        name, equals, text = argument.partition("=")
        label, _, key = name.rpartition(":")
        if not (equals and key and ":" in label):
            raise ForgelineError(f"--param={argument}: write --param=//package:name:param=value")
        if (label, key) in overrides:
            raise ForgelineError(f"--param sets '{key}' of {label} twice; keep one")
        overrides[label, key] = Override(label, key, Setting(parse_value(key, text), COMMAND_LINE))
    return list(overrides.values())


def parse_value(key: str, text: str) -> object:
    """Read a value from a command line: a TOML array is a list, and all else is text for the param's type to read."""
    if not text.startswith("["):
        return text
    try:
        return _plain(key, tomllib.loads(f"value = {text}")["value"], COMMAND_LINE)
    except tomllib.TOMLDecodeError:
        return text
    except (RecursionError, ValueError):
        raise ForgelineError(f"the value of '{key}' is too long or too deeply nested to read", COMMAND_LINE) from None


def merge(*sources: Mapping[str, Setting]) -> dict[str, Setting]:
    """Combine sources that were each resolved alone, later ones winning, in an order that depends on the keys alone."""
    return dict(sorted({key: setting for source in sources for key, setting in source.items()}.items()))


def _tables(file: TomlFile, catalog: Catalog) -> Iterator[tuple[Selector, KeyPath, Mapping[str, object]]]:
    yield DEFAULT, (), {key: value for key, value in file.table.items() if key != _SELECTED}
    tables = file.table.get(_SELECTED, {})
    if not isinstance(tables, dict):
        raise ForgelineError(
            "'target' is not a param: name platforms with --platforms, and put their values under [target.<selector>]",
            file.site(_SELECTED),
        )
    for text, table in tables.items():
        with blame(file.site(_SELECTED, text)):
            if not isinstance(table, dict):
                raise ForgelineError(f"'{text}' has no selector; put it under a table such as [target.arm]")
            yield parse_selector(text, catalog), (_SELECTED, text), table


def _leaves(table: Mapping[str, object], prefix: KeyPath = ()) -> Iterator[tuple[KeyPath, object]]:
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _leaves(value, (*prefix, key))
        else:
            yield (*prefix, key), value


def _plain(key: str, value: object, site: Site) -> object:
    if isinstance(value, list | tuple):
        return [_plain(key, item, site) for item in value]
    if isinstance(value, str | int | float):
        return value
    if isinstance(value, _Type):
        return str(value)
    raise ForgelineError(
        f"'{key}' is a {type(value).__name__}; a param is a number, a boolean, a quoted string or a list of them", site
    )
