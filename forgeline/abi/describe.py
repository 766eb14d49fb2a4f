"""A signature in words, for header comments and docstrings."""

from __future__ import annotations

from textwrap import dedent

from forgeline.contract.signature import Argument, Signature

_ROLE_WORDS = {"input": "input", "output": "output", "inout": "input and output"}


def describe(signature: Signature) -> list[str]:
    """The function's own documentation, then a line for each argument."""
    first, _, rest = signature.doc.strip().partition("\n")
    documentation = [first, *dedent(rest).splitlines(), ""] if first else []
    if signature.solver:
        variables, factors = (
            [each.name for each in table] for table in (signature.solver.pools, signature.solver.factors)
        )
        return [*documentation, f"A least-squares solver for {', '.join(variables)}, from {', '.join(factors)}."]
    width = max((len(argument.name) for argument in signature.arguments), default=0)
    lines = documentation + [f"{argument.name:<{width}}  {_summary(argument)}" for argument in signature.arguments]
    if signature.result_types:
        lines.append(f"{'Yields' if signature.state else 'Gives'} {', '.join(signature.result_types)}.")
    return lines


def _summary(argument: Argument) -> str:
    if argument.is_buffer:
        return f"{_ROLE_WORDS[argument.role]}, {argument.dimensions}-dimensional, of {argument.type}"
    limits = {"at least": argument.minimum, "at most": argument.maximum}
    return ", ".join([argument.type, *(f"{words} {value}" for words, value in limits.items() if value is not None)])
