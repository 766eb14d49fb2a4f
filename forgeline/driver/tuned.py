"""Evaluating a generator with a tuned table: a body for each shape, and whether the table is stale.

A tuned value is only ever advice. Once the source has moved on it may be unknown or out of range, or may no longer fit,
and none of that should break a build.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from forgeline.contract.errors import Site
from forgeline.contract.reads import text_digest
from forgeline.contract.target import Target
from forgeline.contract.tuned import Shape, Tuned
from forgeline.lang.definition import Definition, ShapeVariant
from forgeline.lang.registry import Entry


def tuning_digest(definitions: Sequence[Definition]) -> str:
    """Of the definition that each shape's params give, but for its docstring."""
    texts = [each.dumps()[0].replace(f',"doc":{json.dumps(each.signature.doc)}', "") for each in definitions]
    return text_digest("".join(texts))[:16]


def interface(definition: Definition) -> object:
    """What no tuned value may change."""
    signature = definition.signature
    return [(each.name, each.role, each.type, each.dimensions) for each in signature.arguments], signature.results


def define_tuned(
    entry: Entry, target: Target, params: Mapping[str, object], sites: Mapping[str, Site], tuned: Tuned
) -> tuple[Definition, str]:
    """Also returns why the table is stale, or nothing."""

    def unset(shape: Shape) -> dict[str, Any]:
        return {key: value for key, value in shape["params"].items() if key not in params}

    shapes, measured = tuned["shapes"], Target.parse(tuned["target"])
    try:
        definitions = [entry.define(target, params, sites, unset(shape)) for shape in shapes]
    except Exception as error:
        # If the generator fails without the table too, that is the error to report.
        return entry.define(target, params, sites), f"its values are left out, since they fail ({error})"

    as_measured = definitions
    if measured != target or tuned["params"] != params or any(unset(each) != each["params"] for each in shapes):
        try:
            as_measured = [entry.define(measured, tuned["params"], {}, shape["params"]) for shape in shapes]
        except Exception:
            as_measured = []
    is_stale = tuning_digest(as_measured) != tuned["digest"]
    return _joined(definitions, shapes), "the definition has changed since it was tuned" if is_stale else ""


def _joined(definitions: Sequence[Definition], shapes: Sequence[Shape]) -> Definition:
    first = definitions[0]
    if len({each.identity for each in definitions}) == 1 or first.signature.state:
        return first
    sizes = _telling_sizes(first, shapes)
    if not sizes[0] or any(interface(each) != interface(first) for each in definitions):
        return first
    variants = tuple(
        ShapeVariant(own, None if each.identity == first.identity else each.body)
        for own, each in zip(sizes, definitions, strict=True)
    )
    declared = {name: provider for each in definitions for name, provider in each.declared.items()}
    return replace(first, shapes=variants, declared=declared)


def _telling_sizes(definition: Definition, shapes: Sequence[Shape]) -> list[tuple[tuple[int, int, int], ...]]:
    """For each shape, those of its sizes that differ between shapes. See `ShapeVariant`."""
    arguments = definition.signature.arguments
    columns: dict[tuple[int, int], list[int]] = {}
    for position, argument in enumerate(arguments):
        extents = [shape["extents"].get(argument.name, ()) for shape in shapes]
        if argument.is_buffer and all(len(each) == argument.dimensions for each in extents):
            columns |= {(position, at): list(column) for at, column in enumerate(zip(*extents, strict=True))}
        elif "int" in argument.type and all(argument.name in shape["scalars"] for shape in shapes):
            columns[position, -1] = [shape["scalars"][argument.name] for shape in shapes]
    telling = {place: column for place, column in columns.items() if len(set(column)) > 1}
    # A pipeline that is asked for bounds has no inputs yet, and should answer for the variant that will then run.
    known = {place: column for place, column in telling.items() if arguments[place[0]].role != "input"}
    if definition.signature.results is None and len({*zip(*known.values(), strict=True)}) == len(shapes):
        telling = known
    return [tuple((*place, column[at]) for place, column in telling.items()) for at in range(len(shapes))]
