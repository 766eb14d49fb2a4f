"""The params that steer the autoscheduler. Tuned files hold them, so their names and meanings must last."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from forgeline.lang import tunables
from forgeline.lang.fragments import EnumFragment, Fragment, IntegerFragment
from forgeline.lang.sites import warn

PREFIX = "autoscheduler."
_BIAS = IntegerFragment(-4, 4, 0)
_GLOBAL: dict[str, Fragment] = {
    "parallelism": IntegerFragment(1, 4096, 16),
    "cache_kib": IntegerFragment(16, 1 << 20, 512),
    "inlining": _BIAS,
    "fusion": _BIAS,
}
_COMPUTE = EnumFragment(["auto", "inline", "fused", "root"])
_SIZES: dict[str, Fragment] = {
    "lanes": IntegerFragment(0, 256, 0),
    "columns": IntegerFragment(0, 16, 0),
    "rows": IntegerFragment(0, 16, 0),
    "width": IntegerFragment(0, 1 << 20, 0),
    "height": IntegerFragment(0, 1 << 20, 0),
}


@dataclass
class Knobs:
    parallelism: int = 16
    cache_bytes: int = 512 << 10
    inlining: float = 1  # How much more an inlined Func may cost than a stored one.
    fusion: float = 1  # The weight of the traffic between roots.
    compute: dict[str, str] = field(default_factory=dict)  # By Func.
    pins: dict[str, dict[str, int]] = field(default_factory=dict)  # By Func: fields of the shape of its loops.


def _key(func: str, what: str) -> str:
    return f"{PREFIX}{func.replace('$', '-')}.{what}"


def read_knobs() -> Knobs:
    values = {name: tunables.knob(PREFIX + name, fragment, search=[]) for name, fragment in _GLOBAL.items()}
    return Knobs(values["parallelism"], values["cache_kib"] << 10, 1.25 ** values["inlining"], 2.0 ** values["fusion"])


def read_func_knobs(knobs: Knobs, funcs: Sequence[str]) -> None:
    """Only those that are set are declared, since a pipeline may have hundreds of Funcs."""
    scope = tunables.active_scope()
    for key in sorted({*scope.settings, *scope.suggested}) if scope else ():
        match = re.fullmatch(rf"{re.escape(PREFIX)}([\w-]+)\.(compute|{'|'.join(_SIZES)})", key)
        if scope is None or match is None:
            continue
        func, what = match[1].replace("-", "$"), match[2]
        if func not in funcs:
            if key in scope.settings:
                warn(
                    f"The param '{key}' has no effect: the pipeline has no Func {func}.", site=scope.settings[key].site
                )
        elif what == "compute":
            if (choice := tunables.knob(key, _COMPUTE, search=[])) != "auto":
                knobs.compute[func] = choice
        elif size := tunables.knob(key, _SIZES[what], search=[]):
            knobs.pins.setdefault(func, {})[what] = size


def offer_biases(*, on_gpu: bool) -> None:
    searches = {"inlining": [-2, -1, 0, 1, 2], "fusion": [-2, -1, 0, 1, 2]}
    if not on_gpu:
        searches |= {"parallelism": [2, 4, 8, 16, 32, 64], "cache_kib": [128, 256, 512, 1024, 2048]}
    for name, search in searches.items():
        tunables.knob(PREFIX + name, _GLOBAL[name], search=search)


def offer_compute(funcs: Iterable[str]) -> None:
    for func in funcs:
        tunables.knob(_key(func, "compute"), _COMPUTE)


def offer_sizes(func: str, searches: Mapping[str, Iterable[int]]) -> None:
    for what, sizes in searches.items():
        tunables.knob(_key(func, what), _SIZES[what], search=sorted({0, *sizes}))


def start_from(func: str | None, values: Mapping[str, object]) -> None:
    tunables.start_from({PREFIX + what if func is None else _key(func, what): value for what, value in values.items()})
