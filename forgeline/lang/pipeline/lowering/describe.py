"""An outline of the loop nest in the user's names, without its arithmetic."""

from __future__ import annotations

from forgeline.ir.expr import Op
from forgeline.ir.stmt import Atomic, Block, For, Stage, Store
from forgeline.ir.visit import own_blocks
from forgeline.lang.pipeline.lowering.graph import Graph
from forgeline.lang.pipeline.lowering.markers import Realize


def describe(graph: Graph, nest: Block) -> str:
    lines: list[str] = []

    def outline(block: Block, depth: int) -> None:
        producing = None
        for stmt in block:
            if isinstance(stmt, Stage):
                func = stmt.name.partition(".")[0]
                if func != producing:
                    depth = consume(producing, depth)
                    lines.append(f"{'  ' * depth}produce {func}:")
                producing = func
                outline(stmt.body, depth + 1)
                continue
            if isinstance(stmt, For | Store | Atomic | Realize) or stmt.BLOCKS:
                depth, producing = consume(producing, depth), None
            indent = "  " * depth
            if isinstance(stmt, Realize) and stmt.windows:
                lines.append(f"{indent}store {stmt.func.name}:")
                depth += 1
            elif isinstance(stmt, Store | Atomic) and graph.funcs.get(graph.owners.get(stmt.buffer, "")):
                func = graph.owners[stmt.buffer]
                lines.extend([f"{indent}{func}(...) = ..."] * (stmt.buffer == graph.funcs[func].buffers[0]))
            elif isinstance(stmt, For):
                is_constant = stmt.begin.op is Op.CONST and stmt.end.op is Op.CONST
                extent = f" in [{stmt.begin.data}, {stmt.end.data - 1}]" if is_constant else ""
                lines.append(f"{indent}{stmt.kind.value} {stmt.name.split('.')[2]}{extent}:")
            for inner in own_blocks(stmt):
                outline(inner, depth + isinstance(stmt, For))

    def consume(func: str | None, depth: int) -> int:
        if func is None:
            return depth
        lines.append(f"{'  ' * depth}consume {func}:")
        return depth + 1

    outline(nest, 0)
    return "".join(f"{line}\n" for line in lines)
