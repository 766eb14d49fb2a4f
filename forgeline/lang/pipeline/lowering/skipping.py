"""Find the Funcs whose values are only selected for some values of the scalar arguments.

g[x] = select(sharpen, f[x], inp[x])          f is computed only if sharpen
"""

from __future__ import annotations

from forgeline.arith.simplify import Simplifier
from forgeline.ir.expr import FALSE, TRUE, Expr, Op
from forgeline.ir.visit import find, replace_nodes
from forgeline.lang.pipeline.lowering.graph import Graph, StageNode

_MOST_CONDITIONS_TRIED = 6
_DEEPEST_CONDITION = 12


def needed_when(graph: Graph) -> dict[str, Expr]:
    """For each Func, a condition on the arguments without which nothing depends on it."""
    simplify = Simplifier()
    needed = {name: TRUE if name in graph.pipeline.outputs else FALSE for name in graph.funcs}
    for name, func in reversed(graph.funcs.items()):
        if needed[name].depth > _DEEPEST_CONDITION:
            needed[name] = TRUE
        uses = [_uses(graph, stage, simplify) for stage in graph.stages[name]]
        for conditions in [dict.fromkeys(graph.callees[name], TRUE)] if func.extern else uses:
            for callee, condition in conditions.items():
                if callee != name:
                    needed[callee] = simplify(needed[callee] | (needed[name] & condition))
    return needed


def _uses(graph: Graph, stage: StageNode, simplify: Simplifier) -> dict[str, Expr]:
    uses = dict.fromkeys(stage.reads, TRUE)
    own = {*stage.func.vars, *(reduction.var for reduction in stage.definition.reductions)}
    conditions = dict.fromkeys(choice.args[0] for choice in find(stage.exprs, Op.SELECT) if choice.reads)
    uniform = [condition for condition in conditions if not condition.reads and own.isdisjoint(condition.free)]
    for condition in uniform[:_MOST_CONDITIONS_TRIED]:
        for value, otherwise in ((TRUE, ~condition), (FALSE, condition)):
            left = [simplify(replace_nodes(expr, {condition: value})) for expr in stage.exprs]
            still_read = {graph.owners.get(buffer) for expr in left for buffer in expr.reads}
            uses |= {name: uses[name] & otherwise for name in uses if name not in still_read}
    return uses
