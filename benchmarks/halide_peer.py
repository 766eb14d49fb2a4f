"""Halide, as the sources in generators/ need it. It has no tunables, so each has its default: the hand schedule."""

import importlib
from typing import Any


def _add_tunables(module: Any) -> None:
    module.register_tunable = lambda name, default: default
    module.IntegerFragment = module.PowerOfTwoFragment = lambda low, high, default=None: (
        low if default is None else default
    )
    module.EnumFragment = lambda choices, default=None: choices[0] if default is None else default
    module.BooleanFragment = lambda default=False: default


_add_tunables(importlib.import_module("halide"))
