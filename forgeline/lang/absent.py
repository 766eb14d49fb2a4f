"""Names of Halide's that exist so that a file which mentions them loads, and say "not supported" if they are used."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NoReturn

from forgeline.lang.context import AutoschedulerParams
from forgeline.lang.sites import unsupported
from forgeline.lang.target import Target


def _absent(name: str, remedy: str) -> Callable[..., NoReturn]:
    def refuse(*args: object, **keywords: object) -> NoReturn:
        unsupported(f"{name}()", remedy)

    return refuse


link_modules = _absent("link_modules", "compile each Module with the no_runtime feature, and link the objects")


def load_plugin(lib_name: str) -> None:
    """Loads nothing. Halide's plugins are autoschedulers, and their names all select ours."""


@dataclass
class AutoSchedulerResults:
    target: Target = field(default_factory=Target)
    autoscheduler_params: AutoschedulerParams = field(default_factory=AutoschedulerParams)
    schedule_source: str = ""
    featurization: list[int] = field(default_factory=list)
