"""A call of a function on a pipeline's expressions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from forgeline.contract.errors import ForgelineError
from forgeline.ir import expr as ir
from forgeline.ir.module import Routine, result_buffer
from forgeline.ir.stmt import Allocate, Assert, Block, If, Store
from forgeline.ir.visit import map_stmts, replace_nodes, substitute
from forgeline.lang import routines
from forgeline.lang.expr import ExprLike, to_ir, wrap
from forgeline.lang.script import parameters, values
from forgeline.lang.script.reading import read_routine
from forgeline.lang.script.sizes import tensor_uses
from forgeline.lang.script.source import Source


def call_on_expressions(source: Source, arguments: Mapping[str, object]) -> Any:
    """An Expr, or a tuple of them. The arguments are `spread`."""
    passed: list[ir.Expr] = []
    symbolic, types, tensors = dict(arguments), parameters.scalar_types(source), tensor_uses(source)
    for name, value in arguments.items():
        if name in tensors or (name in source.params and isinstance(value, ExprLike)):
            raise ForgelineError(f"in a pipeline, {source.name} can take only scalars, and constants for its params")
        if isinstance(value, ExprLike):
            passed.append(values.coerced(to_ir(value), types[name], f"'{name}'"))
            symbolic[name] = ir.var(f"{name}$", passed[-1].type)
    routine, type_ = read_routine(source, symbolic)
    results = iter(as_expressions(routine, passed) or routines.calls(routine, passed))
    return values.mapped(lambda _: wrap(next(results)), type_)


def as_expressions(routine: Routine, passed: Sequence[ir.Expr], *, keeps_checks: bool = True) -> list[ir.Expr] | None:
    """Code with no loops, arrays or checks is one expression, whose bounds the pipeline can work out."""
    body = routine.body if keeps_checks else map_stmts(routine.body, lambda s: () if isinstance(s, Assert) else s)
    known = _after(body, {})
    if known is None or routine.constants:
        return None
    arguments = {parameter.data: value for parameter, value in zip(routine.parameters, passed, strict=True)}
    return [substitute(known[ir.load(result_buffer(at), type_)], arguments) for at, type_ in enumerate(routine.results)]


def _after(block: Block, before: Mapping[ir.Expr, ir.Expr]) -> dict[ir.Expr, ir.Expr] | None:
    """The value of each variable when the block ends."""
    known = dict(before)
    for stmt in block:
        match stmt:
            case Allocate(dims=()):
                pass
            case Store(name, (), value) if ir.IMPURE not in value.reads:
                known[ir.load(name, value.type)] = replace_nodes(value, known)
            case If(condition, then, otherwise):
                taken, other = _after(then, known), _after(otherwise, known)
                if taken is None or other is None:
                    return None
                holds = replace_nodes(condition, known)
                for variable, value in taken.items():
                    alternative = other.get(variable, value)
                    known[variable] = value if value is alternative else ir.select(holds, value, alternative)
                known = other | known
            case _:
                return None
    return known
