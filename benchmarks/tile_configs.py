"""A tile kernel of generators/ with the config in its param files, and with the others that its back end suggests."""

import importlib
from collections.abc import Mapping
from pathlib import Path

from forgeline.contract.catalog import Catalog
from forgeline.contract.errors import ForgelineError
from forgeline.contract.params import read_param_file
from forgeline.contract.target import Target
from forgeline.contract.tuned import SUFFIX, table_for
from forgeline.lang import registry
from forgeline.lang.definition import Definition

OURS, DEFAULT = "Forgeline", "default"


def definitions(
    module: str, alias: str, target: Target, fixed: Mapping[str, object] | None = None, *, every_config: bool = False
) -> dict[str, Definition]:
    """By the name of each side, all with the `fixed` params. That of the param files comes first, and none twice."""
    folder = Path(importlib.import_module(module).__file__ or "").parent
    entry, catalog = registry.find(alias), Catalog()
    platform, tuned = catalog.for_target(target), folder / f"{alias}{SUFFIX}"
    table = table_for(read_param_file(tuned, tuned.name, catalog).tuned if tuned.is_file() else (), platform, target)
    params: dict[str, object] = dict(table.shapes[0]["params"]) if table else {}
    for path in filter(Path.is_file, (folder / f"{name}.toml" for name in (entry.alias_of, entry.name))):
        settings = read_param_file(path, path.name, catalog).resolve(platform, target)
        params |= {key: setting.value for key, setting in settings.items()}
    found = {OURS: entry.define(target, params | dict(fixed or {}))}
    for config in ({}, *found[OURS].space.starts) if every_config else ():
        try:
            other = entry.define(target, {**config, **(fixed or {})})
        except ForgelineError:
            continue
        if all(other.identity != each.identity for each in found.values()):
            found[" ".join(f"{key}={value}" for key, value in config.items()) or DEFAULT] = other
    return found
