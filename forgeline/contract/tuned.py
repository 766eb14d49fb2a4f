"""The tables that the tuner writes in `<name>.tuned.toml`, as a build reads them.

    [target.x86-64-avx2]                    the params for the first shape
    [target.x86-64-avx2._tuned]             format, target, hardware, and a digest of the definition
    [[target.x86-64-avx2._tuned.shapes]]    given, extents, scalars, times, and after the first, its own params

The values of one table were measured together, so a target takes one table whole, or none.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypedDict

from forgeline.contract.errors import ForgelineError, Site
from forgeline.contract.features import CUDA_CAPABILITY, without_implied
from forgeline.contract.platforms import Platform
from forgeline.contract.selectors import Selector
from forgeline.contract.target import Target

RECORD = "_tuned"  # No param's name starts with an underscore.
FORMAT = 1
SUFFIX = ".tuned.toml"
DEFAULT_BUDGET = 60.0


class Shape(TypedDict):
    given: Sequence[str]  # The name=value words that made it.
    extents: Mapping[str, Sequence[int]]  # Of each buffer, with dimension 0 first.
    scalars: Mapping[str, int]
    params: Mapping[str, Any]


class Tuned(TypedDict):
    """What evaluating is told of a table."""

    shapes: Sequence[Shape]
    digest: str
    target: str  # As it was measured...
    params: Mapping[str, object]  # ... and what the user sets for that target.


class Table(NamedTuple):
    selector: Selector
    target: Target
    digest: str
    shapes: Sequence[Shape]
    site: Site
    sites: Mapping[str, Site]  # Of the first shape's params.


def selector_for(target: Target, gpu_arch: int | None) -> str:
    """Names what the code was measured on, and no more, so that the table also serves other platforms that have it."""
    if gpu_arch is not None:
        return f"sm_{gpu_arch}"
    return "-".join([target.arch, str(target.bits), *sorted(without_implied(target.cpu_features))])


def read_table(
    selector: Selector, record: Any, params: Mapping[str, Any], sites: Mapping[str, Site], site: Site
) -> Table:
    remedy = f"delete the table [target.{selector.text}] and tune again"
    if isinstance(record, dict) and isinstance(record.get("format"), int) and record["format"] > FORMAT:
        raise ForgelineError(f"a later Forgeline wrote this, in format {record['format']}; upgrade, or {remedy}", site)
    try:
        shapes = [_shape(each, params if not at else each["params"]) for at, each in enumerate(record["shapes"])]
        if record["format"] == FORMAT and shapes:
            return Table(selector, Target.parse(record["target"]), str(record["definition"]), shapes, site, sites)
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, ForgelineError):
        pass
    raise ForgelineError(f"this record of a tuning run is damaged; {remedy}", site)


def _shape(written: Any, params: Mapping[str, Any]) -> Shape:
    return Shape(
        given=[str(word) for word in written.get("given", [])],
        extents={name: [int(extent) for extent in extents] for name, extents in written["extents"].items()},
        scalars={name: int(value) for name, value in written.get("scalars", {}).items()},
        params=json.loads(json.dumps({**params})),  # Refuses TOML's dates.
    )


def table_for(tables: Iterable[Table], platform: Platform, target: Target) -> Table | None:
    """The most specific that matches. A CUDA target has a CPU too, but a CPU's times say nothing about its kernels."""

    def rank(table: Table) -> tuple[int, int, str]:
        parts = table.selector.parts
        archs = [int(part.removeprefix(CUDA_CAPABILITY)) for part in parts if part.startswith(CUDA_CAPABILITY)]
        return max(archs, default=0), len(parts), table.selector.text

    alike = [table for table in tables if table.target.has("cuda") == target.has("cuda")]
    return max((table for table in alike if table.selector.matches(platform, target)), key=rank, default=None)
