"""The `name=value` words of a command line."""

from __future__ import annotations

from collections.abc import Iterable

from forgeline.contract.errors import ForgelineError


def parse_assignments(arguments: Iterable[str]) -> dict[str, str]:
    """Read `name=value` words. A value may be empty or hold `=`; a name given twice is an error."""
    values: dict[str, str] = {}
    for argument in arguments:
        key, equals, text = argument.partition("=")
        if not (equals and key):
            raise ForgelineError(f"expected name=value, not '{argument}'")
        if key in values:
            raise ForgelineError(f"'{key}' is given twice, as '{values[key]}' and '{text}'; keep one")
        values[key] = text
    return values
