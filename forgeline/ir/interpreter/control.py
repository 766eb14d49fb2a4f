"""Blocks, loops and launches. Every kind of loop runs in order."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from forgeline.ir import stmt as s
from forgeline.ir.expr import Expr
from forgeline.ir.instructions import steps
from forgeline.ir.interpreter.effects import EFFECTS, shape_of
from forgeline.ir.interpreter.expressions import WARP_OPERATIONS, Frame
from forgeline.ir.interpreter.instructions import BoundMap, Hardware
from forgeline.ir.interpreter.memory import Buffer, SharedBuffer
from forgeline.ir.interpreter.outcome import CallFailed, InterpreterError
from forgeline.ir.interpreter.threads import Thread, WarpMeeting, in_step
from forgeline.ir.module import Kernel, Module, descriptor_var
from forgeline.ir.visit import find, own_exprs, walk

_MOST_BYTES = 2**31 - 1


class _Break(Exception):
    pass


class _Continue(Exception):
    pass


class _Return(Exception):
    pass


_JUMPS: dict[type[s.Stmt], type[Exception]] = {s.Break: _Break, s.Continue: _Continue, s.Return: _Return}


def _bind(exits: contextlib.ExitStack, table: dict[str, Any], name: str, value: Any) -> None:
    if name in table:
        exits.callback(table.__setitem__, name, table[name])
    else:
        exits.callback(table.pop, name, None)
    table[name] = value


class Runner:
    """Runs the statements of one thread. `shared` is its block's memory, in a kernel."""

    def __init__(self, module: Module, frame: Frame, shared: list[Any] | None = None) -> None:
        self._module = module
        self._frame = frame
        self._shared = shared

    def run(self, body: s.Block) -> Thread:
        with contextlib.suppress(_Return):
            yield from self._block(body)

    def _block(self, block: s.Block) -> Thread:
        frame = self._frame
        with contextlib.ExitStack() as exits:
            for stmt in block:
                kind = type(stmt)
                if frame.ids is not None and kind is not s.While:
                    yield from self._meet_warp(own_exprs(stmt))
                if kind in EFFECTS:
                    EFFECTS[kind](frame, stmt)
                elif kind in _SCOPED:
                    _SCOPED[kind](self, stmt, exits)
                elif kind in _JUMPS:
                    raise _JUMPS[kind]
                else:
                    yield from _NESTING[kind](self, stmt)

    def _meet_warp(self, exprs: list[Expr]) -> Thread:
        for expr in find(exprs, *WARP_OPERATIONS):
            self._frame.from_warp[expr] = yield WarpMeeting(expr, self._frame.values(expr.args))

    def _let(self, stmt: s.Let, exits: contextlib.ExitStack) -> None:
        _bind(exits, self._frame.variables, stmt.name, self._frame.values((stmt.value,))[0])

    def _allocate(self, stmt: s.Allocate, exits: contextlib.ExitStack) -> None:
        frame = self._frame
        (size,), shape = frame.defined(stmt.size), shape_of(frame, stmt.dims)
        if size * stmt.type.bytes > _MOST_BYTES:
            raise CallFailed(s.Fault.TOO_LARGE, f"{stmt.name} needs {size} elements of {stmt.type}")
        buffer = Buffer(stmt.name, stmt.type, shape, range(size))
        if stmt.memory is s.Memory.SHARED and self._shared is not None:
            start = 0 if stmt.offset is None else frame.defined(stmt.offset)[0]
            buffer = SharedBuffer(stmt.name, stmt.type, shape, size, start, self._shared)
        elif stmt.memory is s.Memory.DEVICE:
            buffer.current_on = "both"
        elif stmt.memory is s.Memory.MIRRORED:
            _bind(exits, frame.variables, descriptor_var(stmt.name).data, buffer)
        _bind(exits, frame.buffers, stmt.name, buffer)

    def _free(self, stmt: s.Free, _: contextlib.ExitStack) -> None:
        del self._frame.buffers[self._frame.buffer(stmt.name).name]

    def _defer(self, stmt: s.Defer, exits: contextlib.ExitStack) -> None:
        exits.callback(self._frame.functions[stmt.call.data[0]], *self._frame.values(stmt.call.args))

    def _if(self, stmt: s.If) -> Thread:
        return self._block(stmt.then if self._frame.defined(stmt.condition)[0] else stmt.otherwise)

    def _body(self, stmt: s.Stage | s.Critical) -> Thread:
        return self._block(stmt.body)

    def _barrier(self, stmt: s.Barrier) -> Thread:
        yield stmt

    def _instruction(self, stmt: s.Instruction) -> Thread:
        frame = self._frame
        if frame.ids is None:
            raise InterpreterError(f"{stmt.name} is outside every kernel")
        for step in steps(stmt):
            yield from frame.hardware.run(step, frame.ids["thread", 0], frame.values(step.operands))

    def _for(self, stmt: s.For) -> Thread:
        frame = self._frame
        turns = range(*frame.defined(stmt.begin, stmt.end))
        if stmt.kind is s.LoopKind.GPU_THREAD and any(isinstance(inner, s.Barrier) for inner in walk(stmt.body)):
            yield from in_step([self._fork({stmt.name: turn}).run(stmt.body) for turn in turns])
            return
        with contextlib.ExitStack() as exits, contextlib.suppress(_Break):
            _bind(exits, frame.variables, stmt.name, None)
            for turn in turns:
                frame.variables[stmt.name] = turn
                with contextlib.suppress(_Continue):
                    yield from self._block(stmt.body)

    def _fork(self, variables: Mapping[str, Any]) -> Runner:
        frame = copy.copy(self._frame)
        frame.variables, frame.buffers = {**frame.variables, **variables}, dict(frame.buffers)
        return Runner(self._module, frame, self._shared)

    def _while(self, stmt: s.While) -> Thread:
        with contextlib.suppress(_Break):
            while True:
                yield from self._meet_warp([stmt.condition])
                if not self._frame.defined(stmt.condition)[0]:
                    return
                with contextlib.suppress(_Continue):
                    yield from self._block(stmt.body)

    def _launch(self, stmt: s.Launch) -> Thread:
        host = self._frame
        kernel = {kernel.name: kernel for kernel in self._module.kernels}[stmt.kernel]
        grid, threads = host.defined(*stmt.grid), host.defined(*stmt.threads)
        if kernel.threads not in (None, tuple(threads)):
            raise InterpreterError(f"{kernel.name} is made for {kernel.threads} threads, and is given {threads}")
        start = self._kernel_frame(kernel, stmt)
        for block in _ids("block", grid):
            shared: list[Any] = [None] * host.defined(stmt.shared_bytes)[0]
            start.hardware = Hardware()
            frames = [dataclasses.replace(start, ids=block | ids, from_warp={}) for ids in _ids("thread", threads)]
            yield from in_step([Runner(self._module, frame, shared)._fork({}).run(kernel.body) for frame in frames])

    def _kernel_frame(self, kernel: Kernel, stmt: s.Launch) -> Frame:
        host = self._frame
        buffers = {constant.name: host.buffer(constant.name) for constant in self._module.constants}
        for parameter, name in zip(kernel.buffers, stmt.buffers, strict=True):
            buffers[parameter.name] = host.buffer(name)
            if host.buffer(name).current_on == "host":
                raise InterpreterError(f"{kernel.name} is given {name}, which is current only on the host")
        variables = dict(zip((scalar.data for scalar in kernel.scalars), host.values(stmt.scalars), strict=True))
        for each, axes in zip(kernel.maps, stmt.maps, strict=True):
            variables[each.name] = BoundMap(each, buffers[each.buffer], shape_of(host, axes))
        return dataclasses.replace(host, variables=variables, buffers=buffers)


def _ids(kind: str, extents: list[int]) -> Iterable[dict[tuple[str, int], int]]:
    """In the order of linear ids, in which x changes fastest."""
    for position in itertools.product(*map(range, reversed(extents))):
        yield {(kind, axis): number for axis, number in enumerate(reversed(position))}


_SCOPED: dict[type[s.Stmt], Callable[[Runner, Any, contextlib.ExitStack], None]] = {
    s.Let: Runner._let,
    s.Allocate: Runner._allocate,
    s.Free: Runner._free,
    s.Defer: Runner._defer,
}
_NESTING: dict[type[s.Stmt], Callable[[Runner, Any], Thread]] = {
    s.If: Runner._if,
    s.For: Runner._for,
    s.While: Runner._while,
    s.Stage: Runner._body,
    s.Critical: Runner._body,
    s.Barrier: Runner._barrier,
    s.Instruction: Runner._instruction,
    s.Launch: Runner._launch,
}
