"""Tile programs as text."""

from __future__ import annotations

from collections.abc import Iterator

from forgeline.ir.expr import TRUE, Expr
from forgeline.ir.printer import format_expr
from forgeline.ir.stmt import Message
from forgeline.lang.tile import program as p


def format_program(program: p.Program) -> str:
    sizes = [
        f"{p.block_variable(number)} = {each.given or 'default'}" for number, each in enumerate(program.block_sizes)
    ]
    return "\n".join([*sizes, *_lines(program.body)]) + "\n"


def _text(expr: Expr) -> str:
    return "; ".join(format_expr(expr).splitlines())


def _axes(shape: p.Shape) -> str:
    return ", ".join(axis.name for axis in shape)


def _declared(value: p.Value) -> str:
    return f"{value.name}: {value.type}" + (f"[{_axes(value.shape)}]" if value.shape else "")


def _access(operation: p.Load | p.Store) -> str:
    mask = "" if operation.mask is TRUE else f" where {_text(operation.mask)}"
    return f"{operation.array.name}[{', '.join(_text(index.expr) for index in operation.indices)}]{mask}"


def _message(message: Message) -> str:
    return repr("".join(part if isinstance(part, str) else f"{{{_text(part)}}}" for part in message))


def _line(op: p.Operation) -> str:
    match op:
        case p.Map():
            return f"{_declared(op.result)} = {_text(op.expr)}"
        case p.Load():
            return f"{_declared(op.result)} = load {_access(op)}"
        case p.Store():
            verb = "store" if op.combine is None else f"atomic {op.combine.name.lower()}"
            return f"{verb} {_access(op)} = {op.value.name}"
        case p.Reduce():
            return f"{_declared(op.result)} = reduce {op.op.name.lower()}({op.source.name} over {_axes(op.axes)})"
        case p.Scan():
            return f"{_declared(op.result)} = scan {op.op.name.lower()}({op.source.name} over {op.axis.name})"
        case p.Dot():
            addend = f"{op.addend.name} + " if op.addend else ""
            return f"{_declared(op.result)} = {addend}dot({op.left.name}, {op.right.name} over {op.axis.name})"
        case p.Take():
            return f"{_declared(op.result)} = take {op.source.name}[{', '.join(map(_text, op.positions))}]"
        case p.Check():
            return f"check[{_axes(op.shape)}] {_text(op.condition)}, {_message(op.message)}"
        case p.Print():
            return f"print {_message(op.message)}"
        case p.Allocate():
            return f"{op.array.name} = allocate {op.array.type}[{', '.join(map(_text, op.array.shape))}]"
    raise TypeError(op)


def _loop(loop: p.Loop) -> Iterator[str]:
    kind = "parallel" if loop.is_parallel else "serial"
    ranges = (f"{r.axis.name} in {kind}({_text(r.begin)}, {_text(r.end)}, {_text(r.axis.size)})" for r in loop.ranges)
    carried = ", ".join(f"{_declared(carry.value)} = {carry.initial.name}" for carry in loop.carries)
    yield f"for {', '.join(ranges)}{carried and f' carrying {carried}'}:"
    yield from (f"    {line}" for line in _lines(loop.body))
    yield from (f"    next {each.value.name} = {each.update.name} -> {each.result.name}" for each in loop.carries)


def _branches(op: p.If) -> Iterator[str]:
    yield f"if {_text(op.condition)}:"
    yield from (f"    {line}" for line in _lines(op.then))
    if op.otherwise:
        yield "else:"
        yield from (f"    {line}" for line in _lines(op.otherwise))
    yield from (f"{_declared(each.result)} = merge({each.then.name}, {each.otherwise.name})" for each in op.merges)


def _lines(body: p.Operations) -> Iterator[str]:
    for op in body:
        yield from _loop(op) if isinstance(op, p.Loop) else _branches(op) if isinstance(op, p.If) else [_line(op)]
