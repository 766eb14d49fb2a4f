"""Build the loop nest, from the outside in: at each loop, compute what is scheduled there, then go on inside.

for g.y:
    f.y.min, f.y.max = ...
    realize f
    for f.y, f.x:  f[x, y] = ...
    for g.x:       g[x, y] = f[x, y] + f[x, y + 1]
"""

from __future__ import annotations

import functools
from collections.abc import Callable

from forgeline.arith.intervals import Interval
from forgeline.arith.simplify import Simplifier
from forgeline.contract.errors import ForgelineError
from forgeline.ir.expr import FALSE, TRUE, Expr, Op, clamp, le, likely, lt, maximum, minimum, promise, var
from forgeline.ir.stmt import Assert, Block, Fault, For, If, Let, Partition, Stage, Stmt
from forgeline.ir.visit import find, rewrite
from forgeline.lang.pipeline.lowering import extern, fusion, memoize, prefetch, tracing
from forgeline.lang.pipeline.lowering.body import BodyBuilder, unplaced_error
from forgeline.lang.pipeline.lowering.graph import Graph, Span
from forgeline.lang.pipeline.lowering.loops import Guard, Plan, plan_loops
from forgeline.lang.pipeline.lowering.markers import CheckArguments, Realize
from forgeline.lang.pipeline.lowering.placement import Place, Production, Storage
from forgeline.lang.pipeline.lowering.skipping import needed_when
from forgeline.lang.pipeline.lowering.sliding import OpenLoop
from forgeline.lang.pipeline.model import OUTERMOST, FuncDef, Level, Schedule


def _guarded(condition: Expr, body: Block) -> Block:
    return body if condition is TRUE or not body else () if condition is FALSE else (If(condition, body),)


def _is_at(level: Level | None, running: list[Plan], depth: int) -> bool:
    if level is None or level.func is None or not running:
        return level is not None and level.func is None and not running
    return any(
        level.func == plan.stage.func.name
        and level.stage in (None, plan.stage.index)
        and level.var == (plan.loops[depth - 1].loop.var if depth else OUTERMOST)
        for plan in running
    )


class NestBuilder:
    def __init__(self, graph: Graph, simplify: Simplifier) -> None:
        self._graph = graph
        self._simplify = simplify
        self._bodies = BodyBuilder(graph, simplify)
        self._needed = needed_when(graph)
        self._loops: list[OpenLoop] = []
        self._computed: dict[str, None] = {}  # These three tables follow the scopes of the facts.
        self._storage: dict[str, Storage] = {}
        self._hoisted: dict[str, None] = {}
        self._extern_limits: dict[tuple[str, str], tuple[Span, ...]] = {}
        levels = [level for f in graph.funcs.values() for level in (f.compute_at, f.store_at, f.hoist_storage) if level]
        self._named_places = {(level.func, level.var) for level in levels}

    def build(self, outputs: dict[str, list[Interval]]) -> Block:
        return self._place([], 0, lambda: (), outputs)

    def _place(
        self, running: list[Plan], depth: int, inside: Callable[[], Block], outputs: dict[str, list[Interval]]
    ) -> Block:
        """What is stored and computed at one place, followed by what `inside` builds."""
        graph, record = self._graph, self._simplify.facts.record
        called = [name for plan in running for name in plan.stage.reads]
        on_demand = {
            name
            for plan in running
            for name in (plan.stage.reads if depth == len(plan.loops) and len(running) == 1 else ())
            if graph.funcs[name].compute_at is None
        }
        places = {(p.stage.func.name, p.loops[depth - 1].loop.var if depth else OUTERMOST) for p in running}
        if running and not on_demand and places.isdisjoint(self._named_places):
            return inside()
        pending = [graph.funcs[name] for name in graph.reachable([*called, *outputs], self._computed)]
        here = [f.name for f in pending if f.name in on_demand or _is_at(f.compute_at, running, depth)]
        hoisted = [f for f in pending if _is_at(f.hoist_storage, running, depth) and f.name not in self._storage]
        stored = [f for f in pending if _is_at(f.store_at, running, depth)]
        for func in hoisted:
            record(self._hoisted, func.name, None)
        for func in stored:
            record(self._storage, func.name, Storage(len(self._loops)))
        for name in here:
            self._check_storage(graph.funcs[name])
            record(self._computed, name, None)

        lets: list[Stmt] = []
        place = Place(graph, self._simplify, running, depth, self._loops, self._storage, self._extern_limits, lets)
        productions = place.productions(here, [func.name for func in pending], outputs)
        checks = tuple(check for production in productions.values() for check in production.checks)
        early = self._produce({name: each for name, each in productions.items() if each.is_early})
        late = checks + self._produce({name: each for name, each in productions.items() if not each.is_early})
        late += inside()
        for each in reversed(productions.values()):
            late += tracing.consumption(each.func, each.regions[0], "end_consume") if self._is_consumed(each) else ()
        if early:
            loop = self._loops[-1]
            late = _guarded(likely(le(loop.begin, var(loop.early_name))), late)
        memory = [Realize(func) for func in hoisted]
        memory += [self._realize(f, self._storage[f.name]) for f in stored if self._storage[f.name].windows]
        return (*lets, *([] if running else [CheckArguments()]), *memory, *early, *late)

    def _check_storage(self, func: FuncDef) -> None:
        for level, table, how in (
            (func.store_at, self._storage, "stored"),
            (func.hoist_storage, self._hoisted, "hoisted"),
        ):
            if level is not None and func.name not in table:
                raise ForgelineError(
                    f"{func.name} is {how} at an invalid location: {level.func}'s loop over {level.var} must be "
                    f"the loop that {func.name} is computed at, or one around it.",
                    level.site,
                )

    def _realize(self, func: FuncDef, storage: Storage | None = None) -> Realize:
        return Realize(func, tuple(storage.windows) if storage else (), is_hoisted=func.name in self._hoisted)

    def _is_consumed(self, production: Production) -> bool:
        return production.func.name not in self._graph.pipeline.outputs

    def _produce(self, productions: dict[str, Production]) -> Block:
        stmts: list[Stmt] = []
        starts: dict[str, int] = {}
        for group in fusion.stage_groups(self._graph, list(productions)):
            members = [(productions[name], index) for name, index in group]
            for production, index in members:
                if index == 0 and not production.uses_outer_storage and self._is_consumed(production):
                    stmts.append(self._realize(production.func))
                    starts[production.func.name] = len(stmts)
            stmts += self._stages(members)
            for production, index in members:
                func, region = production.func, production.regions[0]
                if index < len(func.stages) - 1 or not self._is_consumed(production):
                    continue
                if func.is_memoized and len(members) == 1 and func.name in starts and func.name not in self._hoisted:
                    start = starts[func.name]
                    stmts[start:] = memoize.cached(self._graph, func, region, tuple(stmts[start:]))
                stmts += tracing.consumption(func, region, "consume")
        return tuple(stmts)

    def _stages(self, members: list[tuple[Production, int]]) -> Block:
        """Stages that share their outer loops, or as a rule just one."""
        first, index = members[0]
        with self._simplify.scope():
            if first.func.extern:
                regions = first.extern_inputs | {first.func.name: tuple(first.regions[0].values())}
                label, body = first.func.name, tuple(extern.produce(self._graph, first.func, regions))
            else:
                stage = self._graph.stages[first.func.name][index]
                label, body = stage.label, self._specialized(members, stage.definition.schedule)
        for production, index in members:
            body = tracing.around_stage(production.func, index, production.regions[0], body)
        body = (Stage(label, body),)
        if len(members) > 1:
            return body
        return _guarded(self._simplify(likely(first.has_work)), _guarded(self._needed[first.func.name], body))

    def _specialized(self, members: list[tuple[Production, int]], schedule: Schedule, taken: int = 0) -> Block:
        """The loops of stages that run together, under the first one's specialisations from `taken` on."""
        if taken < len(schedule.specializations):
            special = schedule.specializations[taken]
            condition = self._simplify(special.condition)
            branches = []
            for holds in (True, False):
                with self._simplify.scope():
                    self._simplify.assume(condition, holds)
                    rest = (special.schedule, 0) if holds else (schedule, taken + 1)
                    branches.append(
                        () if condition is (FALSE if holds else TRUE) else self._specialized(members, *rest)
                    )
            return (If(condition, branches[0], branches[1]),)
        if schedule.failure is not None:
            message = f"A schedule specialized with specialize_fail() was chosen: {schedule.failure}"
            return (Assert(FALSE, Fault.SPECIALIZE, (message,)),)
        plans: list[Plan] = []
        for production, index in members:
            stage = self._graph.stages[production.func.name][index]
            own = stage.definition.schedule if plans else schedule
            region = production.regions[index]
            if stage.definition.schedule.specializations:
                region = {name: (self._pinned(low), self._pinned(high)) for name, (low, high) in region.items()}
            plans.append(plan_loops(stage, own, region, self._simplify))
        return (*(check for plan in plans for check in plan.checks), *self._inside(plans, 0, {}))

    def _pinned(self, bound: Expr) -> Expr:
        """A bound that was named before a specialisation's condition was known, as a constant if it now is one."""
        facts = self._simplify.facts
        expanded = facts.expand(bound, 0)
        ranges = (facts.range_of(each) for each in find(expanded, Op.VAR))
        value = self._simplify(expanded) if all(low == high for low, high in ranges) else bound
        return value if value.op is Op.CONST else bound

    def _inside(self, plans: list[Plan], depth: int, put_off: dict[int, list[Guard]]) -> Block:
        """The body of the loop at this depth. Stages that share it put their guards off until they part."""
        stmts: list[Stmt] = []
        for plan in plans:
            for name, value in plan.lets[depth]:
                self._simplify.bind(name, self._simplify(value if len(plans) == 1 else _enforced(value)), stmts)
        guards = {id(plan): put_off.get(id(plan), []) + plan.guards[depth] for plan in plans}

        def further() -> Block:
            groups = fusion.sharing_loop(self._graph, plans, depth)
            return tuple(stmt for group in groups for stmt in self._apart(group, depth, guards))

        if len(plans) > 1:
            return (*stmts, *self._place(plans, depth, further, {}))
        return (*stmts, *self._under(guards[id(plans[0])], plans[0], depth))

    def _apart(self, group: list[Plan], depth: int, guards: dict[int, list[Guard]]) -> Block:
        with self._simplify.scope():
            return (
                self._loop(group, depth, guards)
                if len(group) > 1
                else self._under(guards[id(group[0])], group[0], depth)
            )

    def _under(self, guards: list[Guard], plan: Plan, depth: int) -> Block:
        """One stage, from its guards at this depth inwards."""
        conditions = []
        for guard in guards:
            conditions.append(self._simplify(guard.condition))
            if guard.is_predicate and self._loops:
                self._loops[-1].skips_turns = True

        def further() -> Block:
            fetches = prefetch.prefetches(self._graph, plan, depth, self._simplify, self._computed)
            return fetches + (self._loop([plan], depth, {}) if depth < len(plan.loops) else self._body(plan))

        body = self._place([plan], depth, further, {})
        for condition in reversed(conditions):
            body = _guarded(condition, body)
        return body

    def _body(self, plan: Plan) -> Block:
        for name in plan.stage.reads:
            if name not in self._computed:
                raise unplaced_error(self._graph, name, plan, [loop.label for loop in self._loops])
        return self._bodies.build(plan)

    def _loop(self, plans: list[Plan], depth: int, put_off: dict[int, list[Guard]]) -> Block:
        simplify, first = self._simplify, plans[0].loops[depth]
        begin = simplify(functools.reduce(minimum, [plan.loops[depth].begin for plan in plans]))
        end = simplify(functools.reduce(maximum, [plan.loops[depth].end for plan in plans]))
        name = first.name if len(plans) == 1 else f"{first.name}.shared"
        with simplify.scope():
            # A loop that may come to start early must not be assumed to start at `begin`.
            may_slide = any(func not in self._computed for func in self._storage)
            simplify.facts.enter_loop(name, None if may_slide else begin, end)
            label = f"{plans[0].stage.func.name}, {first.loop.var}"
            loop = OpenLoop(name, label, begin, first.loop.kind, simplify.facts.levels[name], plans[0])
            stmts: list[Stmt] = []
            for plan in plans if len(plans) > 1 else ():
                own, counter = plan.loops[depth], var(name)
                simplify.bind(own.name, simplify(clamp(likely(counter), own.begin, own.end - 1)), stmts)
                within = Guard(likely(le(own.begin, counter) & lt(counter, own.end)), is_predicate=True)
                put_off = put_off | {id(plan): [*put_off.get(id(plan), []), within]}
            self._loops.append(loop)
            stmts += self._inside(plans, depth + 1, put_off)
            self._loops.pop()
        if loop.warm_up:
            name, counter = loop.early_name, var(loop.early_name)
            stmts.insert(0, Let(loop.name, promise(counter, begin, counter)))
            begin -= loop.warm_up
        is_forced = loop.needs_peeling and first.loop.partition is Partition.AUTO
        partition = Partition.ALWAYS if is_forced else first.loop.partition
        return (For(name, begin, end, tuple(stmts), first.loop.kind, partition, first.loop.site),)


def _enforced(value: Expr) -> Expr:
    """Turn promises into clamps, for code that runs outside the guard that makes them true."""
    return rewrite(value, lambda e: clamp(likely(e.args[0]), *e.args[1:]) if e.op is Op.PROMISE else e)
