"""The outside functions that have been declared. An expression holds only a callee's name, and this gives the rest."""

from __future__ import annotations

from collections.abc import Callable

from forgeline.contract.target import Target
from forgeline.ir.outside import Outside

Provider = Callable[[Target], Outside]

_providers: dict[str, Provider] = {}


def declare(name: str, provider: Provider) -> None:
    _providers[name] = provider


def declarations() -> dict[str, Provider]:
    return dict(_providers)


def always(outside: Outside) -> Provider:
    """For what does not depend on the target."""
    return lambda _: outside
