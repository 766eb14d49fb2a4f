"""Adding definitions to a Func, and the rules that they must obey.

The first definition gives a value at every point. Each later one is an update, in which a Var is pure if it stands
alone, in its own position, on the left and in every reference to the Func; its loop may then run in any order.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from forgeline.ir import expr as ir
from forgeline.ir.expr import Op
from forgeline.ir.types import Type
from forgeline.ir.visit import find, substitute
from forgeline.lang import promotion
from forgeline.lang.functions.randomness import POINT, hash_point
from forgeline.lang.names import Name, label_of, owner_of
from forgeline.lang.pipeline import model, packets
from forgeline.lang.pipeline.calls import FirstUpdate, coordinates, fill_placeholder, loads
from forgeline.lang.pipeline.state import ExternState, FuncState, LoopState, ScheduleState, Source, StageState
from forgeline.lang.pipeline.variables import PLACEHOLDER, Domain, fresh_var, implicit_index, is_pure_var
from forgeline.lang.sites import fail, user_site
from forgeline.lang.tuples import members

MAX_DIMENSIONS = 16


def assign(func: FuncState, key: object, value: object) -> None:
    """`func[key] = value`."""
    args = coordinates(func, key)
    if isinstance(value, FirstUpdate):
        _define_first_update(func, args, value)
    else:
        define(func, args, members(value))


def define(func: FuncState, args: Sequence[ir.Expr], values: Sequence[ir.Expr], over: Domain | None = None) -> None:
    """An update runs over the domain that it mentions, or else over `over`."""
    if func.extern:
        fail(f'Func "{func.label}" has an extern definition, so it cannot be given another.')
    point = _with_implicit_vars(func, args, values)
    if func.is_defined:
        _define_update(func, point, tuple(values), over)
    else:
        _define_pure(func, point, tuple(values))


def define_extern(func: FuncState, extern: ExternState, variables: Sequence[str], types: Sequence[Type]) -> None:
    if func.is_defined:
        fail(f'In extern definition for Func "{func.label}": it already has a definition.')
    _declare(func, variables, tuple(types))
    func.extern = extern
    for arg in extern.args:
        if isinstance(arg, FuncState):
            arg.is_sealed = True


def initial_schedule(pure: Iterable[str], reductions: Iterable[model.Reduction] = ()) -> ScheduleState:
    inner = [LoopState(reduction.var, frozenset({reduction.var}), is_reduction=True) for reduction in reductions]
    return ScheduleState((*inner, *map(LoopState, pure)))


def pure_axes(func: FuncState, args: Sequence[ir.Expr]) -> dict[int, ir.Expr]:
    """The pure variables of a definition with this left-hand side, by position."""
    return {axis: arg for axis, arg in enumerate(args) if arg is ir.var(func.vars[axis])}


def self_references(func: Source, exprs: Iterable[ir.Expr]) -> list[ir.Expr]:
    return [load for load in find(exprs, Op.LOAD) if owner_of(load.data) is func]


def _with_implicit_vars(func: FuncState, args: Sequence[ir.Expr], values: Sequence[ir.Expr]) -> tuple[ir.Expr, ...]:
    used = {name for value in values for name in value.free if name[:1] == "_" and implicit_index(name) >= 0}
    if PLACEHOLDER in args:
        needed = len(args) + max(map(implicit_index, used), default=-1)
        return fill_placeholder(args, func.dimensions or 0 if func.is_defined else needed)
    if used.difference(*(arg.free for arg in args)):
        fail(
            f'The right-hand side of the definition of Func "{func.label}" uses implicit variables, but the '
            "left-hand side does not contain the placeholder symbol '_'."
        )
    return tuple(args)


def _type_list(types: Sequence[Type]) -> str:
    return str(types[0]) if len(types) == 1 else f"({', '.join(map(str, types))})"


def _declare(func: FuncState, variables: Sequence[str], types: tuple[Type, ...]) -> None:
    if func.types and func.types != types:
        fail(
            f'Func "{func.label}" is constrained to only hold values of type {_type_list(func.types)} but is '
            f"defined with values of type {_type_list(types)}."
        )
    if func.dimensions not in (None, len(variables)):
        fail(
            f'Func "{func.label}" is constrained to have exactly {func.dimensions} dimensions, but is defined with '
            f"{len(variables)} dimensions."
        )
    if len(variables) > MAX_DIMENSIONS:
        fail(f'Func "{func.label}" has {len(variables)} dimensions; the limit is {MAX_DIMENSIONS}.')
    func.vars, func.types, func.dimensions = tuple(variables), types, len(variables)
    func.buffers = tuple(Name(func.label, func, index) for index in range(len(types)))
    func.storage = tuple(map(model.StorageDim, variables))
    func.site = user_site()


def _define_pure(func: FuncState, args: tuple[ir.Expr, ...], values: tuple[ir.Expr, ...]) -> None:
    for position, arg in enumerate(args):
        if not is_pure_var(arg):
            fail(
                f'Argument {position + 1} in initial definition of "{func.label}" is not a Var. '
                "Define the Func at every point first, and then update some."
            )
        if arg in args[:position]:
            fail(
                f'In pure definition of Func "{func.label}": arguments {args.index(arg) + 1} and {position + 1} on '
                f'the left-hand side both have the name "{label_of(arg.data)}".'
            )
    if packets.positions(values):
        fail(f'In pure definition of Func "{func.label}": a gather may only be used in an update.')
    if _domains(values):
        fail(
            f'In pure definition of Func "{func.label}": Reduction domain referenced in pure function definition. '
            "Use it in an update, or inside sum() or another inline reduction."
        )
    _check_variables(func, values, args)
    variables = [arg.data for arg in args]
    _declare(func, variables, tuple(value.type for value in values))
    _add_stage(func, StageState(args, values, initial_schedule(variables), site=func.site), args)


def _define_update(
    func: FuncState, args: tuple[ir.Expr, ...], values: tuple[ir.Expr, ...], over: Domain | None
) -> None:
    where = f'In update definition {len(func.stages) - 1} of Func "{func.label}"'
    _check_update_shape(func, where, args, values)
    domains = _domains([*args, *values]) or ([over] if over else [])
    predicate = domains[0].predicate if domains else None
    computed = [*args, *values, *([] if predicate is None else [predicate])]
    if len(_domains(computed)) > 1:
        fail(f"{where}: Multiple reduction domains found in one definition. Use one RDom with several dimensions.")
    if len(packets.positions(computed)) > 1:
        fail(f"{where}: Every scatter and gather in one definition must have the same number of values.")
    if predicate is not None and packets.positions([predicate]):
        fail(f"{where}: The predicate of its RDom may not hold a scatter or a gather.")
    pure = pure_axes(func, args)
    _check_variables(func, computed, list(pure.values()))
    for load in self_references(func, computed):
        if any(load.args[axis] is not arg for axis, arg in pure.items()):
            fail(
                f"{where}: All of a function's recursive references to itself must contain the same pure variables "
                "in the same places as on the left-hand-side. Use an RDom to read other points."
            )
    if func.is_sealed:
        fail(
            f"Func {func.label} cannot be given a new update definition, because it has already been realized or "
            "used in the definition of another Func."
        )
    reductions = domains[0].reductions if domains else ()
    for domain in domains:
        domain.is_sealed = True
    schedule = initial_schedule([arg.data for arg in pure.values()], reductions)
    point = [*(ir.var(reduction.var) for reduction in reductions), *pure.values()]
    _add_stage(func, StageState(args, values, schedule, reductions, predicate, user_site()), point)


def _check_update_shape(func: FuncState, where: str, args: Sequence[ir.Expr], values: Sequence[ir.Expr]) -> None:
    if len(args) != func.dimensions:
        fail(
            f"{where}: Dimensionality of update definition must match dimensionality of pure definition: "
            f"it has {len(args)} arguments, not {func.dimensions}."
        )
    if len(values) != len(func.types):
        fail(
            f"{where}: Number of tuple elements for update definition must match number of tuple elements for pure "
            f"definition: it has {len(values)}, not {len(func.types)}."
        )
    for index, (value, type_) in enumerate(zip(values, func.types, strict=True)):
        if value.type is not type_:
            fail(
                f"{where}: Tuple element {index} of update definition has type {value.type}, but pure definition "
                f"has type {type_}. Cast one of them."
            )


def _define_first_update(func: FuncState, args: tuple[ir.Expr, ...], update: FirstUpdate) -> None:
    misuse = f"Cannot use an unevaluated reference to '{update.ref.func.label}' to define an update"
    if update.ref.func is not func or update.ref.args != args:
        fail(f'{misuse} at a different location. Func "{update.ref.func.label}" has not yet been defined.')
    if func.is_defined:
        fail(f"{misuse} when a pure definition already exists.")
    point = _with_implicit_vars(func, args, [update.operand])
    variables = [
        arg if is_pure_var(arg) and arg not in point[:axis] else ir.var(fresh_var()) for axis, arg in enumerate(point)
    ]
    type_ = func.types[0] if func.types else update.operand.type
    define(func, variables, [ir.const(update.op in (Op.MUL, Op.DIV), type_)])
    operand = promotion.lossless_cast(type_, update.operand) or update.operand
    define(func, point, [promotion.arithmetic(update.op, loads(func, point)[0], operand)])


def _domains(exprs: Sequence[ir.Expr]) -> list[Domain]:
    found = {owner_of(name) for expr in exprs for name in expr.free}
    return [owner for owner in found if isinstance(owner, Domain)]


def _check_variables(func: FuncState, exprs: Sequence[ir.Expr], pure: Sequence[ir.Expr]) -> None:
    known = {POINT.data, *packets.positions(exprs), *(arg.data for arg in pure)}
    unknown = {name for expr in exprs for name in expr.free if owner_of(name) is None and name not in known}
    if unknown:
        name = min(map(label_of, unknown))
        place = "in the position that it has in the pure definition" if func.is_defined else "by itself"
        fail(
            f'Undefined variable "{name}" in definition of Func "{func.label}": '
            f"a Var must appear on the left-hand side, {place}."
        )


def _add_stage(func: FuncState, stage: StageState, point: Sequence[ir.Expr]) -> None:
    if len(func.stages) >= model.MOST_LOOP_NESTS:
        limit = f"{model.MOST_LOOP_NESTS:,} definitions"
        fail(f"{label_of(func.name)} has more than {limit}. Write the loop that makes them as an RDom.")
    computed = stage.computed()
    if any(POINT.data in expr.free for expr in computed):
        stage = substituted(stage, {POINT.data: hash_point(point[::-1])})
    for name in frozenset().union(*(expr.reads for expr in computed)):
        callee = owner_of(name)
        if isinstance(callee, FuncState) and callee is not func and not callee.is_sealed:
            callee.is_sealed = True
    func.stages = (*func.stages, stage)


def substituted(stage: StageState, values: dict[str, ir.Expr]) -> StageState:
    memo: dict[ir.Expr, ir.Expr] = {}
    return stage.rewritten(lambda expr: substitute(expr, values, memo))
