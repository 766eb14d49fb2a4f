"""From a tile program to IR, by the back end that suits the target. Each is imported only when it is used."""

from __future__ import annotations

import importlib
from dataclasses import replace
from typing import Any

from forgeline.contract.target import Target
from forgeline.ir.depth import deep_recursion
from forgeline.ir.module import Module
from forgeline.lang.tile.lowering.fitting import lower_to_fit
from forgeline.lang.tile.program import Program
from forgeline.lang.tile.visit import with_block_sizes
from forgeline.lang.vector_calls import with_scalar_calls


def _back_end(target: Target) -> str:
    return f"{__name__}.{'cuda' if target.has('cuda') else 'cpu'}"


def suggested_configs(program: Program, target: Target) -> list[dict[str, Any]]:
    """Configs that are likely to be fast. The first holds the defaults, and the others are for the tuner."""
    configs: list[dict[str, Any]] = importlib.import_module(f"{_back_end(target)}.defaults").suggested_configs(
        program, target
    )
    return configs


def lower(program: Program, name: str, target: Target) -> Module:
    sizes = [each.given or 0 for each in program.block_sizes]
    if not all(sizes):
        sizes = suggested_configs(program, target)[0]["block_sizes"]
    with deep_recursion():
        back_end = importlib.import_module(_back_end(target))
        module = lower_to_fit(with_block_sizes(program, sizes), lambda each: back_end.lower(each, name, target))
    if program.routines:
        return replace(module, body=with_scalar_calls(module.body), routines=program.routines)
    return module
