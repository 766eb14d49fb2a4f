"""Calls of `@fl.function`s and of outside functions, on scalars.

A call is one real in the graph. Where its derivative is needed, the function's own arithmetic takes its place.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from forgeline.contract.errors import blame
from forgeline.ir import expr as ir
from forgeline.ir.expr import Expr, Op
from forgeline.ir.types import Type
from forgeline.ir.visit import postorder
from forgeline.lang import routines
from forgeline.lang.element.values import algebra
from forgeline.lang.element.values.kinds import is_symbolic
from forgeline.lang.element.values.scalars import Scalar, expr_of
from forgeline.lang.outside.calls import Extern
from forgeline.lang.script import embedding, parameters, values
from forgeline.lang.script.reading import read_routine
from forgeline.lang.script.source import Source
from forgeline.lang.sites import fail, user_site

_ARITHMETIC = (Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.MIN, Op.MAX)


def call(called: Any, args: Sequence[Any], arguments: Mapping[str, Any]) -> Any:
    """A Scalar, or tuples of them. Each argument is converted to the type that the function declares."""
    with blame(user_site()):
        if isinstance(called, Extern):
            called._check_count(args)
            routine, type_, passed = called._routine(), called._result, list(args)
        else:
            variables = {name: _variable(called._source, name) for name, each in arguments.items() if is_symbolic(each)}
            routine, type_ = read_routine(called._source, {**arguments, **variables})  # type: ignore[assignment]
            passed = [arguments[name] for name in variables]
    reals = [expr_of(each, f"an argument of {routine.name}") for each in passed]
    results = (ir.node(Op.CALL, algebra.REAL, each.args, each.data) for each in routines.calls(routine, reals))
    return values.mapped(lambda _: Scalar(next(results)), type_)


def _variable(source: Source, name: str) -> Expr:
    if source.is_generator:
        fail(f"{source.name} is a stream; in an element kernel, call an @fl.function that loops over it")
    if (type_ := parameters.scalar_types(source).get(name)) is None:
        fail(f"in an element kernel, {source.name} can take only scalars, and constants for its params")
    return ir.var(f"{name}$", type_)


def written_out(exprs: Iterable[Expr], inputs: frozenset[str] | None = None) -> list[Expr]:
    """Without calls, or without those that depend on these inputs."""
    roots, new = list(exprs), dict[Expr, Expr]()
    for each in postorder(roots, lambda part: part.has(Op.CALL)):
        if each.op is Op.CALL and (inputs is None or not inputs.isdisjoint(each.free)):
            new[each] = _arithmetic_of(each, algebra.substituted(each.args, new))
    return algebra.substituted(roots, new) if new else roots


def _arithmetic_of(called: Expr, args: Sequence[Expr]) -> Expr:
    routine = routines.called_by(called)
    assert routine is not None
    refusal = f"{routine.name.partition('$')[0]} cannot be part of a factor or of a derivative, since it "
    results = embedding.as_expressions(routine, routine.parameters, keeps_checks=False)
    if results is None:
        fail(refusal + "has a loop, an array or an effect")
    result = results[routines.result_number(called)]
    reals = {each: _converted(arg, each.type) for each, arg in zip(routine.parameters, args, strict=True)}
    for each in postorder(result, lambda part: part not in reals):
        real = _real_operation(each, [reals[arg] for arg in each.args])
        if real is None:
            fail(refusal + ("is outside code" if each.op is Op.CALL else "computes with whole numbers or bits"))
        reals[each] = real
    return reals[result]


def _converted(real: Expr, type_: Type) -> Expr:
    if type_.is_bool:
        return algebra.flag(algebra.truth(real))
    return real if type_.is_float else algebra.function("trunc", real)


def _real_operation(typed: Expr, args: list[Expr]) -> Expr | None:
    """The same operation on reals, among which true is 1."""
    op, type_ = typed.op, typed.type
    if op is Op.CONST:
        return algebra.number(typed.data)
    if op is Op.CAST or typed.data == "saturating_cast":
        return _converted(args[0], type_) if type_.is_float or type_.is_bool or typed.args[0].type.is_float else None
    if op in ir.COMPARISONS:
        return algebra.flag(algebra.compare(op, *args))
    if type_.is_bool and op in (Op.AND, Op.OR, Op.XOR, Op.NOT):
        return algebra.flag(algebra.logical(op, *map(algebra.truth, args)))
    if op is Op.SELECT:
        return algebra.choose(algebra.truth(args[0]), *args[1:])
    is_function = op is Op.INTRINSIC and typed.data in algebra.FUNCTIONS
    if type_.is_float and (op in _ARITHMETIC or is_function):
        return algebra.rebuilt(typed, args)
    return None
