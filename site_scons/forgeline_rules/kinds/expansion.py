"""Fill in `$(location :tool)`, `$@`, `$TARGET` and the like, in a rule's command or arguments."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence

from forgeline.contract.errors import ForgelineError, suggestion

_PLACEHOLDER = re.compile(
    r"""\$(?: (?P<dollar>\$)
            | \( (?:location|execpath|rootpath)(?P<plural>s?) \s+ (?P<label>[^)]+?) \s* \)
            | \( (?P<bracketed>[@<]D?|\w+) \)
            | \{ (?P<braced>\w+) (?:\[(?P<index>\d+)\])? \}
            | (?P<bare>[@<^]|\w+) )""",
    re.VERBOSE,
)


def expand(
    text: str,
    variables: Mapping[str, Sequence[str]],
    locations: Mapping[str, Sequence[str]],
    join: Callable[[Sequence[str]], str],
) -> str:
    """`$$` is a dollar sign. A name that is not ours is left for the shell."""

    def replace(match: re.Match[str]) -> str:
        if match["dollar"]:
            return "$"
        if match["label"]:
            return join(_located(match["label"], locations, only_one=not match["plural"]))
        name = match["bracketed"] or match["braced"] or match["bare"]
        if name not in variables:
            if match["bracketed"] and name.isupper():
                raise ForgelineError(
                    f"$({name}) is not defined{suggestion(name, variables)}; write $$ for the shell's $"
                )
            return match[0]
        paths = variables[name][int(match["index"]) :][:1] if match["index"] else variables[name]
        if not paths and (match["index"] or not name.endswith("S")):
            raise ForgelineError(f"{match[0]} stands for no file in this rule")
        return join(paths)

    return _PLACEHOLDER.sub(replace, text)


def _located(label: str, locations: Mapping[str, Sequence[str]], *, only_one: bool) -> Sequence[str]:
    if label not in locations:
        remedy = suggestion(label, locations) or "; add it to the rule's srcs, tools or data"
        raise ForgelineError(f"$(location {label}) names nothing that the rule declares{remedy}")
    if only_one and len(locations[label]) != 1:
        raise ForgelineError(f"{label} stands for {len(locations[label])} files; write $(locations {label})")
    return locations[label]
