"""Make the LLVM text that numba writes depend on the code alone.

Its names hold counters, addresses and the name of the Python module, and its modules come in the order of a set, so
the text of one kernel changes with whatever was compiled before it.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

# Every quoted string is matched, so that one which ends in @ or % is not taken for the start of a name.
_TOKEN = re.compile(r'(?P<sigil>[@%]?)"(?P<name>[^"]*)"|^(?P<label>[^\s"]+):$', re.MULTILINE)
_FUNCTION = re.compile(r'^define [^@\n]*@"([^"]*)"', re.MULTILINE)
_VARIABLE = re.compile(r'^@"(?!llvm\.)([^"]*)" = (?!external)', re.MULTILINE)
_UNSTABLE_LINE = re.compile(r'^(; ModuleID.*|@"_ZN08NumbaEnv[^"]*" = common .*)\n', re.MULTILINE)
_DYNAMIC_SHARED = re.compile(r'^@"(_cudapy_smem[^"]*)" = external', re.MULTILINE)


def canonical(modules: Sequence[str], entry: str, symbol: str) -> list[str]:
    """The modules that the function `entry` needs, with it renamed to `symbol` and all else to names based on that."""
    ordered = _reachable([_UNSTABLE_LINE.sub("", module) for module in modules], entry)
    patterns = (_FUNCTION, _VARIABLE, _DYNAMIC_SHARED)
    own = {name for module in ordered for pattern in patterns for name in pattern.findall(module)}
    renamed = {entry: symbol}
    for name in (name for module in ordered for name in _global_names(module) if name in own):
        renamed.setdefault(name, f"{symbol}${len(renamed)}")
    return [_rename(module, renamed) for module in ordered]


def _global_names(module: str) -> Iterable[str]:
    return (token["name"] for token in _TOKEN.finditer(module) if token["sigil"] == "@")


def _reachable(modules: Sequence[str], entry: str) -> list[str]:
    homes = {name: module for module in sorted(modules) for name in _FUNCTION.findall(module)}
    ordered = [homes[entry]]
    for module in ordered:
        needed = dict.fromkeys(homes[name] for name in _global_names(module) if name in homes)
        ordered += [home for home in needed if home not in ordered]
    return ordered


def _rename(module: str, renamed: dict[str, str]) -> str:
    numbers: dict[str, int] = {}

    def replace(token: re.Match[str]) -> str:
        if token["label"]:
            return f"v{numbers.setdefault(token['label'], len(numbers))}:"
        if token["sigil"] == "%":
            return f'%"v{numbers.setdefault(token["name"], len(numbers))}"'
        return f'@"{renamed.get(token["name"], token["name"])}"' if token["sigil"] else token[0]

    return _TOKEN.sub(replace, module)
