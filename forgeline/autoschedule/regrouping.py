"""Give a reduction with too few independent points more of them, by `rfactor`, before anything else is chosen.

total[()] += f[r.x, r.y]      ->      part[lane, band] += f[8 * ro + lane, 16 * band + ri]
                                      total[()] += part[r.lane, r.band]
"""

from __future__ import annotations

import math
from typing import NamedTuple

from forgeline.arith.affine import affine_of
from forgeline.autoschedule.estimates import SHORT
from forgeline.autoschedule.graph import ESTIMATED, Freedom, FuncGraph, Node, computed, pure_vars, reduction_box
from forgeline.autoschedule.ranges import extent, loads_in
from forgeline.autoschedule.script import Script, Term
from forgeline.contract.target import Target
from forgeline.ir.expr import STRICT, Expr, Op, var
from forgeline.ir.visit import postorder, substitute
from forgeline.lang.names import identifier, label_of
from forgeline.lang.pipeline.model import StageDef
from forgeline.lang.pipeline.naming import Namespace
from forgeline.lang.pipeline.reducers import find_reducer

_GPU_POINTS = 1 << 15  # Enough independent points to keep a GPU busy.
_GPU_TURNS = 64  # A thread that takes more steps than this is worth relieving.
_GPU_BANDS = 256
_GPU_BINS = 8192
_WARP = 32
_CPU_WORK = 1 << 17  # With fewer steps in all, threads do not repay their start.
_CPU_BINS = 1 << 16
_DEEPEST_LOOK = 4


class _Factoring(NamedTuple):
    lanes: tuple[int, int] | None = None  # The position of an RVar, and how many of its turns run side by side.
    bands: tuple[int, int] | None = None  # The position of an RVar, and how many of its turns make one band.


def is_regroupable(node: Node, index: int) -> bool:
    """Whether the turns of an update may be taken in any order, with no change but for the rounding of floats."""
    stage = node.func.stages[index]
    own = set(node.func.buffers)
    combining = postorder(stage.values, lambda expr: not own.isdisjoint(expr.reads) and expr.op is not Op.LOAD)
    if any(expr.type.is_float and (expr.data == STRICT or expr.type.bits < 32) for expr in combining):
        return False
    has_ties = any(expr.op in (Op.LT, Op.LE) for expr in combining)  # Which of equal extremes wins would change.
    return not has_ties and not node.has_effects and find_reducer(node.live, node.live.stages[index]) is not None


def regroup(graph: FuncGraph, script: Script, target: Target, cores: int) -> bool:
    """Returns whether anything changed. The merging stages may then be worth factoring in their turn."""
    has_changed = False
    for node in graph.funcs:
        if node.freedom not in (Freedom.STORED, Freedom.ROOT) or node.func.is_memoized:
            continue
        for index, stage in enumerate(node.func.stages):
            if stage.reductions and is_regroupable(node, index):
                factoring = _factoring(graph, node, index, target, cores)
                if factoring is not None:
                    _apply(script, node, index, factoring)
                    has_changed = True
    return has_changed


def _reads(graph: FuncGraph, exprs: list[Expr], depth: int = 0) -> list[tuple[Node, tuple[Expr, ...]]]:
    """Where inputs and other reductions are read, through the Funcs in between."""
    found = []
    for load in loads_in(exprs)[:8]:
        node = graph.owners[load.data]
        if node.definition and len(node.func.stages) == 1 and depth < _DEEPEST_LOOK:
            point = dict(zip(node.func.vars, load.args, strict=True))
            inner = _reads(graph, list(node.func.stages[0].values), depth + 1)[:8]
            found += [(source, tuple(substitute(arg, point) for arg in args)) for source, args in inner]
        else:
            found.append((node, load.args))
    return found


def _factoring(graph: FuncGraph, node: Node, index: int, target: Target, cores: int) -> _Factoring | None:
    stage, region = node.func.stages[index], node.regions[ESTIMATED]
    sizes = {name: extent(region[axis]) for name, axis in pure_vars(node.func, stage).items()}
    turns = [extent(span) for span in reduction_box(stage, graph.ranges[ESTIMATED]).values()]
    points, steps, on_gpu = math.prod(sizes.values()), math.prod(turns), target.has("cuda")
    if len(sizes) < len(node.func.vars):
        bins = math.prod(map(extent, region)) // points
        is_histogram = any(arg.reads for arg in stage.args) and bins <= (_GPU_BINS if on_gpu else _CPU_BINS)
        count = min((_GPU_BANDS if on_gpu else 2 * cores) // points, steps // (16 * bins))
        bands = _bands(turns, count) if is_histogram and count >= 4 and steps * points >= _CPU_WORK else None
        return bands and _Factoring(bands=bands)

    long = {name for name, size in sizes.items() if size > 2 * SHORT}
    width = _WARP if on_gpu else 4 * target.vector_bytes // max(type_.bytes for type_ in node.types)
    along = [at for at in _dense_rvars(graph, stage, long) if turns[at] >= 2 * width]
    lanes = None
    if along and (steps > _GPU_TURNS or not on_gpu):
        while on_gpu and points * width < _GPU_POINTS and 2 * width <= min(turns[along[0]], steps // 8, _GPU_BANDS):
            width *= 2
        lanes, points, steps = (along[0], width), points * width, steps // width
        turns[along[0]] = -(-turns[along[0]] // width)
    count = 0
    if on_gpu and steps > _GPU_TURNS and points < _GPU_POINTS:
        count = min(4 * _GPU_POINTS // points, steps // 16)
    elif not on_gpu and points < 64 * cores and points * steps >= _CPU_WORK:
        count = min(2 * cores, steps // 64)
    if (bands := _bands(turns, count)) or lanes:
        return _Factoring(lanes, bands)
    # An output cannot be wrapped, so its sums can only stay in registers if they are moved into a Func of their own.
    return _Factoring() if node.is_output and long and steps >= 16 and not stage.predicate else None


def _bands(turns: list[int], count: int) -> tuple[int, int] | None:
    """Cut the outermost RVar that is long enough."""
    position = max(reversed(range(len(turns))), key=lambda at: min(turns[at], _GPU_BANDS))
    return (position, -(-turns[position] // count)) if min(count, turns[position]) >= 2 else None


def _dense_rvars(graph: FuncGraph, stage: StageDef, long: set[str]) -> list[int]:
    """The RVars that walk along memory in the largest operands, if none of the long pure variables does."""
    rvars = [reduction.var for reduction in stage.reductions]
    dense = []
    for source, args in _reads(graph, computed(stage)):
        moving = frozenset().union(*(arg.free for arg in args))
        if long <= moving and not moving.isdisjoint(rvars):
            dense.append(args[source.order[0]])
    if not all(long.isdisjoint(index.free) for index in dense):
        return []
    return [at for at, name in enumerate(rvars) if not long or any(_follows(index, name) for index in dense)]


def _follows(index: Expr, name: str) -> bool:
    return name in index.free and affine_of(index).terms.get(var(name), 1) in (1, -1)


def _apply(script: Script, node: Node, index: int, factoring: _Factoring) -> None:
    func, live = script.source(node.live), node.live.stages[index]
    names = Namespace(label_of(name) for name in (*node.live.vars, *(loop.var for loop in live.schedule.loops)))
    update = func.call("update", index - 1)
    kept: list[tuple[Term, Term]] = []

    def split(position: int, factor: int, word: str) -> tuple[Term, Term, Term]:
        old = live.reductions[position].var
        whole = script.variable(node.live, index, old)
        inner = script.new_variable(names.claim(f"r_{word}", "_"), is_reduction=True)
        script.do(update, "split", whole, whole, inner, factor)
        return whole, inner, script.new_variable(names.claim(word, "_"), is_reduction=False)

    script.paragraph()
    if factoring.lanes:
        _, inner, lane = split(*factoring.lanes, "lane")
        kept.append((inner, lane))
    if factoring.bands:
        outer, _, band = split(*factoring.bands, "band")
        kept.append((outer, band))
    parts = script.named(f"{identifier(node.live.label)}_parts", update.call("rfactor", kept))
    if factoring.lanes and node.live.vars:
        script.do(
            parts, "reorder_storage", kept[0][1], *(script.variable(node.live, 0, each) for each in node.live.vars)
        )
