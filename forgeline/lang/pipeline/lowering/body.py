"""The statements at the heart of a stage's loops: one store for each member of its tuple, and their side effects."""

from __future__ import annotations

from forgeline.arith.simplify import Simplifier
from forgeline.contract.errors import ForgelineError
from forgeline.ir.expr import FALSE, TRUE, Expr, Op, any_of, const, load, select, var
from forgeline.ir.stmt import Assert, Atomic, Block, Critical, Fault, If, Let, Message, Print, Stmt, Store, Trace
from forgeline.ir.visit import find, postorder, replace_nodes, rewrite, substitute
from forgeline.lang.pipeline.lowering.graph import Graph
from forgeline.lang.pipeline.lowering.loops import Plan

_EFFECTS = 1 << Op.PRINT | 1 << Op.REQUIRE


class BodyBuilder:
    def __init__(self, graph: Graph, simplify: Simplifier) -> None:
        self._graph = graph
        self._simplify = simplify
        self._traced_loads = {c.buffer: (c.buffer, 0) for c in graph.pipeline.constraints if c.trace_loads}
        for func in graph.funcs.values():
            if "loads" in func.traced:
                self._traced_loads |= {buffer: (func.name, i) for i, buffer in enumerate(func.buffers)}

    def build(self, plan: Plan) -> Block:
        memo: dict[Expr, Expr] = {}

        def placed(exprs: tuple[Expr, ...]) -> list[Expr]:
            return [self._simplify(substitute(expr, plan.coordinates, memo)) for expr in exprs]

        block = self._stores(plan, [placed(store) for store in plan.stage.stores])
        for guard in reversed(placed(plan.stage.data_guards)):
            stmts: list[Stmt] = []
            (condition,) = self._without_effects([guard], stmts)
            block = (*stmts, If(condition, block))
        return block

    def _stores(self, plan: Plan, points: list[list[Expr]]) -> Block:
        """Each point is its coordinates and then its values. Every value is computed before any is stored."""
        func = plan.stage.func
        is_single = len(points) == len(func.buffers) == 1
        stmts: list[Stmt] = []
        stores: list[Stmt] = []
        for point in points:
            exprs = self._without_effects(point, stmts)
            indices, values = exprs[: len(func.vars)], exprs[len(func.vars) :]
            skipped = [self._simplify(any_of(map(_is_undefined, [*indices, value]))) for value in values]
            indices, values = ([self._simplify(_defined_part(e)) for e in exprs] for exprs in (indices, values))
            if plan.schedule.is_atomic and is_single and skipped[0] is FALSE:
                old = var(f"{func.name}.old", values[0].type)
                value = replace_nodes(values[0], {load(func.buffers[0], old.type, *indices): old})
                if old.data in value.free:
                    return (*stmts, Atomic(func.buffers[0], tuple(indices), old.data, value))
            if not is_single or "stores" in func.traced:
                indices = [self._held(f"{func.name}.index", index, stmts) for index in indices]
                values = [self._held(f"{func.name}.value", value, stmts) for value in values]
                skipped = [self._held(f"{func.name}.skip", skip, stmts) for skip in skipped]
            for member, (buffer, value, skip) in enumerate(zip(func.buffers, values, skipped, strict=True)):
                store: Block = (Store(buffer, tuple(indices), value),)
                if "stores" in func.traced:
                    store += (Trace("store", func.name, tuple(indices), value, member),)
                stores += store if skip is FALSE else () if skip is TRUE else (If(~skip, store),)
        block = (*stmts, *stores)
        return (Critical(block),) if plan.schedule.is_atomic and not is_single else block

    def _held(self, name: str, value: Expr, stmts: list[Stmt]) -> Expr:
        if not value.reads:
            return value
        stmts.append(Let(name := self._simplify.fresh_name(name), value))
        return var(name, value.type)

    def _without_effects(self, exprs: list[Expr], stmts: list[Stmt]) -> list[Expr]:
        """Move printing, requirements and the tracing of loads into statements."""

        def extract(expr: Expr) -> Expr:
            if expr.op is Op.PRINT:
                parts = [part for arg in expr.args[2:] for part in (" ", *_message((arg,)))]
                stmts.append(If(expr.args[1], (Print((*parts[1:], "\n")),)))
            elif expr.op is Op.REQUIRE:
                stmts.append(Assert(expr.args[1], Fault.REQUIREMENT, _message(expr.args[2:])))
            else:
                return expr
            return expr.args[0]

        memo: dict[Expr, Expr] = {}
        exprs = [rewrite(expr, extract, lambda e: e.ops & _EFFECTS, memo) for expr in exprs]
        for call in find(exprs, Op.LOAD) if self._traced_loads else ():
            if call.data in self._traced_loads:
                name, member = self._traced_loads[call.data]
                stmts.append(Trace("load", name, call.args, call, member))
        return exprs


def _message(parts: tuple[Expr, ...]) -> Message:
    return tuple(part.data if part.op is Op.STRING else part for part in parts)


def _is_undefined(root: Expr) -> Expr:
    conditions: dict[Expr, Expr] = {}
    for expr in postorder(root, lambda e: e.has(Op.UNDEF)):
        parts = [conditions.get(arg, FALSE) for arg in expr.args]
        if expr.op is Op.SELECT:
            parts = [parts[0], select(_defined_part(expr.args[0]), parts[1], parts[2])]
        conditions[expr] = TRUE if expr.op is Op.UNDEF else any_of(part for part in parts if part is not FALSE)
    return conditions.get(root, FALSE)


def _defined_part(root: Expr) -> Expr:
    return rewrite(root, lambda e: const(0, e.type) if e.op is Op.UNDEF else e, lambda e: e.has(Op.UNDEF))


def unplaced_error(graph: Graph, name: str, plan: Plan, open_loops: list[str]) -> ForgelineError:
    """A stage calls a Func that is not computed in any loop around it."""
    level = graph.funcs[name].compute_at
    assert level is not None
    places = ["compute_root()", *(f"compute_at({label})" for label in open_loops)]
    return ForgelineError(
        f"{name} is computed at the following invalid location: {level.func}'s loop over {level.var}. "
        f"{plan.stage.label} uses it outside that loop, or there is no such loop. "
        f"Around that use are: {', '.join(places)}.",
        level.site,
    )
