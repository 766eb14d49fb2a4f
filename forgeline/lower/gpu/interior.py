"""Give the blocks of a kernel that are far from every edge a version of their own.

    gpu_block xo:                               gpu_block xo:
        gpu_thread xi: inp[clamp(x - 1)]            if 1 <= xo and inp is aligned:  gpu_thread xi: inp[x - 1]
                                                    else:                           gpu_thread xi: inp[clamp(x - 1)]

The test is the same for all threads of a block, so barriers are safe on either side. Where a thread touches
neighbouring elements of an argument, it also asks for the alignment that lets those become one access.
"""

from __future__ import annotations

import dataclasses
import functools
import math

from forgeline.arith.affine import affine_of, excess
from forgeline.arith.intervals import without_hints
from forgeline.arith.monotonic import Solution, solve
from forgeline.ir.expr import FALSE, ONE, Expr, Op, all_of, eq, le, maximum, minimum, var
from forgeline.ir.module import Module, argument_dims, is_aligned, shape_var
from forgeline.ir.stmt import Block, For, If, Let, LoopKind, Store
from forgeline.ir.types import INT32
from forgeline.ir.visit import all_exprs, find, map_exprs, substitute, walk
from forgeline.lower.gpu.accesses import WIDEST_BYTES
from forgeline.lower.gpu.nests import nesting
from forgeline.lower.hints import Hint, Position, PositionedRewriter
from forgeline.lower.steady import SteadyState

_WITHIN_A_THREAD = (LoopKind.UNROLLED, LoopKind.VECTORIZED)
_FEWEST_CHECKS_SAVED = 3  # With fewer, the test costs a thread as much as it saves.


def version_interiors(module: Module) -> Module:
    if not module.target.has("cuda"):
        return module
    ranks = {argument.name: argument.dimensions for argument in module.signature.arguments if argument.is_buffer}
    return dataclasses.replace(module, body=_Versioner(ranks).block(module.body))


class _Versioner(PositionedRewriter):
    def __init__(self, ranks: dict[str, int]) -> None:
        super().__init__()
        self._ranks = ranks
        self._origins = {shape_var(name, "min", 0) for name in ranks}

    def loop(self, loop: For) -> Block:
        is_innermost = loop.kind is LoopKind.GPU_BLOCK and not nesting(loop.body, LoopKind.GPU_BLOCK)
        return (self._versioned(loop) if is_innermost else self.descend(loop),)

    def _versioned(self, loop: For) -> For:
        blocks = [each.name for each in self.position.loops if each.kind is LoopKind.GPU_BLOCK]

        def wanted(hint: Hint, position: Position) -> bool:
            return not position.moving(hint.condition).isdisjoint(blocks)

        state = SteadyState(self.simplify, loop, self.position, wanted)
        body = map_exprs(state.body, lambda expr: without_hints(expr, Op.LIKELY))
        alignment = self._alignment(body)
        if len(state.taken) < _FEWEST_CHECKS_SAVED and not alignment:
            return loop
        tests = [*self._within(state.limits, blocks[::-1]), *alignment]
        condition = self.simplify(all_of(sorted(dict.fromkeys(map(self.simplify, tests)), key=self._cost)))
        return loop if condition is FALSE else dataclasses.replace(loop, body=(If(condition, body, loop.body),))

    def _cost(self, test: Expr) -> tuple[bool, int]:
        """Tests that the host can make come first, so that they fold into one flag."""
        return bool(test.reads), self.facts.level_of(test)

    def _within(self, limits: Solution, blocks: list[str]) -> list[Expr]:
        """The limits on the innermost of the block loops, as at most two tests for each of them."""
        counter, outer = var(blocks[0]), Solution()
        tests = [le(functools.reduce(maximum, limits.lows), counter)] if limits.lows else []
        tests += [le(counter, functools.reduce(minimum, limits.highs))] if limits.highs else []
        if len(blocks) == 1:
            return tests + limits.conditions
        for condition in limits.conditions:
            expanded = self.facts.expand(condition, self.facts.levels[blocks[1]])
            form = excess(self.simplify(without_hints(expanded, Op.LIKELY)))
            solution = solve(form, blocks[1]) if form and all(atom.type is INT32 for atom in form.terms) else None
            if solution is None:
                outer.conditions.append(condition)
            else:
                outer.include(solution)
        return tests + self._within(outer, blocks[1:])

    def _alignment(self, body: Block) -> list[Expr]:
        values: dict[str, Expr] = {}
        for stmt in walk(body):
            if isinstance(stmt, Let) and not stmt.value.reads:
                values[stmt.name] = substitute(stmt.value, values)
        kinds = {var(stmt.name): stmt.kind for stmt in walk(body) if isinstance(stmt, For)}
        accesses = [(load.data, load.type, load.args) for load in find(all_exprs(body), Op.LOAD)]
        accesses += [(stmt.buffer, stmt.value.type, stmt.indices) for stmt in walk(body) if isinstance(stmt, Store)]
        conditions = []
        for buffer, type_, indices in accesses:
            if buffer not in self._ranks or not indices or indices[0].reads or type_.is_bool:
                continue
            terms = affine_of(self.simplify(substitute(indices[0], values))).terms
            is_run = any(step == 1 and kinds.get(atom) in _WITHIN_A_THREAD for atom, step in terms.items())
            steps = [step for atom, step in terms.items() if kinds.get(atom) is LoopKind.GPU_THREAD]
            width = math.gcd(WIDEST_BYTES // type_.bytes, *steps)
            dims = argument_dims(buffer, self._ranks[buffer])
            if width > 1 and (is_run or steps) and self.simplify(dims[0].stride) is ONE:
                origins = [atom for atom in terms if atom in self._origins]
                multiples = [dims[0].min, *origins, *(dim.stride for dim in dims[1:])]
                conditions += [
                    is_aligned(buffer, dims, width * type_.bytes),
                    *(eq(each % width, 0) for each in multiples),
                ]
        return conditions
