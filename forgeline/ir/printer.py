"""IR as Python-like text, for people to read."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from forgeline.contract.signature import Argument
from forgeline.ir import stmt as s
from forgeline.ir.expr import Expr
from forgeline.ir.expr_text import ExprWriter
from forgeline.ir.instructions import INSTRUCTIONS
from forgeline.ir.module import Kernel, Module
from forgeline.ir.visit import own_blocks, own_exprs

_Texts = Mapping[Expr, str]
_INDENT = "    "


class Line(NamedTuple):
    """A line of the listing, with the lines that are indented under it."""

    text: str
    children: tuple[Line, ...] = ()


def format_expr(expr: Expr) -> str:
    """One line; any temporaries follow a "where"."""
    assignments, texts = ExprWriter().write([expr])
    return f"{texts[expr]} where {'; '.join(assignments)}" if assignments else texts[expr]


def format_block(block: s.Block) -> str:
    return _indented(_block_lines(block, ExprWriter()))


def format_module(module: Module) -> str:
    return _indented(outline(module))


def format_loop_nest(block: s.Block) -> str:
    """Only the allocations, stages, loops and stores, without their expressions."""
    return _indented(_nest_lines(block))


def _nest_lines(block: s.Block) -> tuple[Line, ...]:
    lines: list[Line] = []
    for stmt in block:
        inner = tuple(line for each in own_blocks(stmt) for line in _nest_lines(each))
        summary = _SUMMARIES.get(type(stmt))
        lines.extend(inner if summary is None else [Line(summary(stmt), inner)])
    return tuple(lines)


def outline(module: Module) -> tuple[Line, ...]:
    """The listing of a module, as a tree."""
    writer = ExprWriter()
    lines = [Line(f"# target: {module.target}")]
    for constant in module.constants:
        bounds = ", ".join(f"{low}:{low + extent}" for low, extent in constant.bounds)
        lines.append(Line(f"constant {constant.name}: {constant.type}[{bounds}]"))
    for kernel in module.kernels:
        lines += [Line(""), Line(_kernel_heading(kernel), _block_lines(kernel.body, writer))]
    arguments = ", ".join(map(_argument, module.signature.arguments))
    return (*lines, Line(""), Line(f"def {module.name}({arguments}):", _block_lines(module.body, writer)))


def _indented(lines: tuple[Line, ...]) -> str:
    rows = []
    stack = [(line, 0) for line in reversed(lines)]
    while stack:
        line, depth = stack.pop()
        rows.append(f"{_INDENT * depth}{line.text}\n")
        stack.extend((child, depth + 1) for child in reversed(line.children))
    return "".join(rows)


def _argument(argument: Argument) -> str:
    if not argument.is_buffer:
        return f"{argument.name}: {argument.type}"
    return f"{argument.name}: {argument.role}[{argument.type}, {argument.dimensions}]"


def _kernel_heading(kernel: Kernel) -> str:
    scalars = [f"{scalar.data}: {scalar.type}" for scalar in kernel.scalars]
    buffers = [f"{each.name}: {'inout' if each.is_written else 'input'}[{each.type}]" for each in kernel.buffers]
    buffers += [f"{each.name}: map[{each.buffer}, box={each.box}, swizzle={each.swizzle}]" for each in kernel.maps]
    shape = f"  # threads: {kernel.threads}" if kernel.threads else ""
    return f"kernel {kernel.name}({', '.join(scalars + buffers)}):{shape}"


def _block_lines(block: s.Block, writer: ExprWriter) -> tuple[Line, ...]:
    lines: list[Line] = []
    for stmt in block:
        assignments, texts = writer.write(own_exprs(stmt))
        lines.extend(map(Line, assignments))
        blocks = own_blocks(stmt)
        heading = _HEADINGS[type(stmt)](stmt, texts)
        lines.append(Line(heading, _block_lines(blocks[0], writer) if blocks else ()))
        if isinstance(stmt, s.If) and stmt.otherwise:
            lines.append(Line("else:", _block_lines(stmt.otherwise, writer)))
    return tuple(lines) or (Line("pass"),)


def _joined(exprs: Iterable[Expr], texts: _Texts) -> str:
    return ", ".join(texts[expr] for expr in exprs)


def _groups(groups: Iterable[Iterable[Expr]], texts: _Texts) -> str:
    return ", ".join(f"({_joined(group, texts)})" for group in groups)


def _element(stmt: s.Store | s.Atomic | s.Prefetch, texts: _Texts) -> str:
    return f"{stmt.buffer}[{_joined(stmt.indices, texts) or '()'}]"


def _message(message: s.Message, texts: _Texts) -> str:
    return ", ".join(repr(part) if isinstance(part, str) else texts[part] for part in message)


def _store(stmt: s.Store, texts: _Texts) -> str:
    mask = f" where {texts[stmt.mask]}" if stmt.mask is not None else ""
    return f"{_element(stmt, texts)} = {texts[stmt.value]}{mask}" + "  # streaming" * stmt.is_streaming


def _for(stmt: s.For, texts: _Texts) -> str:
    kind = "range" if stmt.kind is s.LoopKind.SERIAL else stmt.kind.value
    note = "" if stmt.partition is s.Partition.AUTO else f"  # partition: {stmt.partition.value}"
    return f"for {stmt.name} in {kind}({texts[stmt.begin]}, {texts[stmt.end]}):{note}"


def _allocate(stmt: s.Allocate, texts: _Texts) -> str:
    parts = [stmt.type.name, texts[stmt.size], stmt.memory.value]
    if stmt.dims:
        parts.append(f"dims=[{_groups(stmt.dims, texts)}]")
    if stmt.offset is not None:
        parts.append(f"offset={texts[stmt.offset]}")
    return f"{stmt.name} = allocate({', '.join(parts)})"


def _assert(stmt: s.Assert, texts: _Texts) -> str:
    code = f", code={texts[stmt.code]}" if stmt.code is not None else ""
    return f"assert {texts[stmt.condition]}, {stmt.fault.value}({_message(stmt.message, texts)}{code})"


def _trace(stmt: s.Trace, texts: _Texts) -> str:
    parts = [stmt.event, repr(stmt.func), f"[{_joined(stmt.coordinates, texts)}]"]
    if stmt.value is not None:
        parts.append(f"value[{stmt.value_index}]={texts[stmt.value]}")
    if stmt.tag:
        parts.append(f"tag={stmt.tag!r}")
    return f"trace({', '.join(parts)})"


def _launch(stmt: s.Launch, texts: _Texts) -> str:
    shape = f"grid=({_joined(stmt.grid, texts)}), threads=({_joined(stmt.threads, texts)})"
    maps = [f"map({_groups(axes, texts)})" for axes in stmt.maps]
    arguments = ", ".join([*(texts[scalar] for scalar in stmt.scalars), *stmt.buffers, *maps])
    return f"launch {stmt.kernel}[{shape}, shared={texts[stmt.shared_bytes]}]({arguments})"


def _instruction(stmt: s.Instruction, texts: _Texts) -> str:
    options = [f"{name}={value}" for name, value in zip(INSTRUCTIONS[stmt.name].options, stmt.options, strict=False)]
    return f"{stmt.name}({', '.join([*(texts[operand] for operand in stmt.operands), *options])})"


def _tile_product(stmt: s.TileProduct, texts: _Texts) -> str:
    tiles, verb = _groups((stmt.result, stmt.left, stmt.right), texts), "set" if stmt.replaces else "add"
    return f"{verb}_tile_product({tiles}, shape={tuple(stmt.shape)}, depth={texts[stmt.depth]})"


_HEADINGS: dict[type[s.Stmt], Callable[[Any, _Texts], str]] = {
    s.Let: lambda stmt, texts: f"{stmt.name} = {texts[stmt.value]}",
    s.Store: _store,
    s.Atomic: lambda stmt, texts: f"atomic {_element(stmt, texts)} = lambda {stmt.old}: {texts[stmt.value]}",
    s.Evaluate: lambda stmt, texts: texts[stmt.value],
    s.For: _for,
    s.While: lambda stmt, texts: f"while {texts[stmt.condition]}:",
    s.Break: lambda *_: "break",
    s.Continue: lambda *_: "continue",
    s.Return: lambda *_: "return",
    s.If: lambda stmt, texts: f"if {texts[stmt.condition]}:",
    s.Stage: lambda stmt, _: f"stage {stmt.name}:",
    s.Critical: lambda *_: "critical:",
    s.Allocate: _allocate,
    s.Free: lambda stmt, _: f"free({stmt.name})",
    s.Defer: lambda stmt, texts: f"defer {texts[stmt.call]}",
    s.Assert: _assert,
    s.Require: lambda stmt, texts: f"require({stmt.buffer}, [{_groups(stmt.bounds, texts)}])",
    s.Propose: lambda stmt, texts: f"propose({stmt.buffer}, [{_groups(stmt.dims, texts)}])",
    s.Print: lambda stmt, texts: f"print({_message(stmt.message, texts)})",
    s.Trace: _trace,
    s.Prefetch: lambda stmt, texts: f"prefetch({_element(stmt, texts)})",
    s.Transfer: lambda stmt, _: f"{stmt.move.value}({stmt.buffer})",
    s.Launch: _launch,
    s.Barrier: lambda *_: "barrier()",
    s.Instruction: _instruction,
    s.TileProduct: _tile_product,
}

_SUMMARIES: dict[type[s.Stmt], Callable[[Any], str]] = {
    s.Allocate: lambda stmt: f"store {stmt.name}",
    s.Stage: lambda stmt: f"produce {stmt.name}:",
    s.For: lambda stmt: f"{stmt.kind.value} {stmt.name}:",
    s.Store: lambda stmt: f"{stmt.buffer}(...) = ...",
    s.Atomic: lambda stmt: f"atomic {stmt.buffer}(...) = ...",
}
