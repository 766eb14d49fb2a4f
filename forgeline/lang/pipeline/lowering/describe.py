"""An outline of the loop nest in the user's names, without its arithmetic."""

from __future__ import annotations

from collections.abc import Iterator

from forgeline.arith.affine import constant_difference
from forgeline.ir.expr import Op
from forgeline.ir.stmt import Atomic, Block, Critical, For, If, LoopKind, Stage, Stmt, Store
from forgeline.ir.visit import map_stmts, own_blocks
from forgeline.lang.pipeline.lowering.graph import Graph
from forgeline.lang.pipeline.lowering.markers import Realize

_STEP = "  "


def describe(graph: Graph, nest: Block) -> str:
    def is_once(loop: For) -> bool:
        return constant_difference(loop.end, loop.begin) == 1 and loop.kind is LoopKind.SERIAL

    def bare(stmt: Stmt) -> Stmt | Block:
        """Conditions, and loops of one turn, are not shown."""
        is_hidden = isinstance(stmt, If | Critical) or (isinstance(stmt, For) and is_once(stmt))
        return tuple(inner for block in own_blocks(stmt) for inner in block) if is_hidden else stmt

    return "".join(f"{line}\n" for line in _outline(graph, map_stmts(nest, bare), ""))


def _outline(graph: Graph, block: Block, indent: str) -> Iterator[str]:
    producing = None
    for stmt in block:
        func = stmt.name.partition(".")[0] if isinstance(stmt, Stage) else None
        if producing not in (None, func) and isinstance(stmt, Stage | For | Store | Atomic):
            yield f"{indent}consume {producing}:"
            indent, producing = indent + _STEP, None
        match stmt:
            case Stage():
                if func != producing:
                    yield f"{indent}produce {func}:"
                producing = func
                yield from _outline(graph, stmt.body, indent + _STEP)
            case Realize() if stmt.windows:
                yield f"{indent}store {stmt.func.name}:"
                indent += _STEP
            case Store() | Atomic() if name := graph.owners.get(stmt.buffer):
                if stmt.buffer == graph.funcs[name].buffers[0]:
                    yield f"{indent}{name}(...) = ..."
            case For():
                is_constant = stmt.begin.op is Op.CONST and stmt.end.op is Op.CONST
                extent = f" in [{stmt.begin.data}, {stmt.end.data - 1}]" if is_constant else ""
                yield f"{indent}{stmt.kind.value} {stmt.name.split('.')[2]}{extent}:"
                yield from _outline(graph, stmt.body, indent + _STEP)
