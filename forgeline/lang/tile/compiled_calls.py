"""Calling an `@fl.function` or an outside function on scalars, or on each element of tiles."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from forgeline.ir.expr import Expr
from forgeline.ir.module import Routine
from forgeline.lang import routines
from forgeline.lang.expr import to_ir, wrap
from forgeline.lang.outside.calls import Extern
from forgeline.lang.script import values
from forgeline.lang.script.embedding import call_on_expressions
from forgeline.lang.script.function import Function
from forgeline.lang.tile import program as p
from forgeline.lang.tile import visit
from forgeline.lang.tile.elementwise import lifted, rounded
from forgeline.lang.tile.engine import Callee, current
from forgeline.lang.tile.errors import TypeInferenceError
from forgeline.lang.tile.value import TileValue
from forgeline.lang.types import Type


def call(called: Function | Extern, args: Sequence[Any], arguments: Mapping[str, Any]) -> Any:
    """An outside function takes `args`, and one of ours its `spread` arguments."""
    if isinstance(called, Extern):
        return call_routine(called._routine(), args, _on_numbers(called))[0]
    tiles = {name: value for name, value in arguments.items() if isinstance(value, TileValue)}
    if called._source.is_generator:
        return called._call_spread((), {**arguments, **{name: _number(called, each) for name, each in tiles.items()}})

    def on_elements(*elements: Expr) -> Any:
        given = {**arguments, **dict(zip(tiles, map(wrap, elements), strict=True))}
        return values.mapped(to_ir, call_on_expressions(called._source, given))

    def on_numbers(*numbers: object) -> Any:
        return called._call_spread((), {**arguments, **dict(zip(tiles, numbers, strict=True))})

    return _each(Callee(on_elements, on_numbers), [rounded(each, each.type) for each in tiles.values()])


def call_routine(routine: Routine, args: Sequence[Any], on_numbers: Callable[..., Any] | None = None) -> Any:
    """A tuple of its results. Without `on_numbers`, it cannot be used in `ref` mode."""
    for parameter, arg in zip(routine.parameters, args, strict=True):
        if (given := lifted(arg).type).is_float and not parameter.type.is_float:
            raise TypeInferenceError(f"{routine.name} takes {parameter.type}, not {given}; convert with to()")
    tiles = [rounded(arg, parameter.type) for parameter, arg in zip(routine.parameters, args, strict=True)]
    return _each(Callee(lambda *elements: tuple(routines.calls(routine, elements)), on_numbers), tiles)


def _each(callee: Callee, tiles: Sequence[TileValue]) -> Any:
    rank = max(each.ndim for each in tiles)
    return current().call(callee, [each.with_rank(rank) for each in tiles])


def stream_argument(stream: Function, value: Any) -> TileValue:
    tile = lifted(value)
    if not all(dim.is_unit for dim in tile.dims):
        raise TypeInferenceError(
            f"{stream._source.name} is a stream, so it takes scalars; "
            "to run one for each element of a tile, call an @fl.function that loops over it"
        )
    return tile.scalar()


def _number(stream: Function, value: TileValue) -> Any:
    scalar = stream_argument(stream, value)
    if (number := current().known(scalar)) is None:
        raise TypeInferenceError(f"{stream._source.name} is a stream; in a kernel, loop over it with `for`")
    return number


def _on_numbers(function: Extern) -> Callable[..., Any]:
    @functools.cache
    def compiled() -> tuple[Any, list[Any]]:
        from forgeline.lang.pipeline.func import Func
        from forgeline.lang.pipeline.parameters import Param

        result, params = Func(), [Param(Type._of(each)) for each in function._parameters]
        result[()] = function(*params)
        return result, params

    def run(*numbers: object) -> Any:
        result, params = compiled()
        for param, number in zip(params, numbers, strict=True):
            param.set(number)
        return result.realize()[()]

    return run


def routines_in(body: p.Operations) -> tuple[Routine, ...]:
    return routines.called_in([expr for operation in visit.walk(body) for expr in visit.own_exprs(operation)])
