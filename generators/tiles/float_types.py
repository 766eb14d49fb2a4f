"""Aliases of a kernel for each type of float."""

from collections.abc import Callable
from typing import Any

import forgeline as fl

TYPES = {"f32": "float32", "f16": "float16", "bf16": "bfloat16"}


def float_aliases(name: str, *tensors: str, **params: object) -> Callable[[Any], Any]:
    """`<name>_f32`, `<name>_f16` and `<name>_bf16`, in which these tensors have that type."""
    return fl.alias(
        **{
            f"{name}_{suffix}": {f"{tensor}.type": type_ for tensor in tensors} | params
            for suffix, type_ in TYPES.items()
        }
    )
