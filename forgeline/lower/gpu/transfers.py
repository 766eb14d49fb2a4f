"""Decide which side each buffer lives on, and keep the two sides in step where there are two.

launch k(inp, f)              to_device(inp); launch k(inp, f); wrote_device(f)
out[x] = f[x]         ->      to_host(f); to_host(out); out[x] = f[x]; wrote_host(out)

A transfer copies only if the dirty flags say so.
"""

from __future__ import annotations

import dataclasses

from forgeline.ir.expr import Op
from forgeline.ir.module import Module, descriptor_var
from forgeline.ir.stmt import Allocate, Block, Launch, Memory, Move, Stmt, Transfer
from forgeline.ir.visit import find, map_stmt, own_exprs, walk
from forgeline.lower.reindex import buffers_written


def insert_transfers(module: Module) -> Module:
    if not module.target.has("cuda") or not (module.is_scheduled or module.kernels):
        return module
    return dataclasses.replace(module, body=_Transfers(module).block(module.body))


class _Transfers:
    def __init__(self, module: Module) -> None:
        self._kernels = {kernel.name: kernel for kernel in module.kernels}
        arguments = {argument.name for argument in module.signature.arguments if argument.is_buffer}
        self._descriptors = {descriptor_var(name).data: name for name in arguments}
        self._on_device = {name for stmt in walk(module.body) if isinstance(stmt, Launch) for name in stmt.buffers}
        on_host = {name for stmt in walk(module.body) for name in self._host_reads(stmt)} | buffers_written(module.body)
        self._tracked = arguments | (self._on_device & on_host)

    def _host_reads(self, stmt: Stmt) -> set[str]:
        exprs = own_exprs(stmt)
        found = {access.data for access in find(exprs, Op.LOAD, Op.LOAD_IF)} | self._lent(stmt)
        return found | {self._descriptors[name] for expr in exprs for name in expr.free if name in self._descriptors}

    def _lent(self, stmt: Stmt) -> set[str]:
        """The buffers whose memory is handed to other code, which may read and write it."""
        return {address.data for address in find(find(own_exprs(stmt), Op.CALL), Op.ADDRESS)}

    def _moves(self, buffers: set[str], move: Move) -> list[Stmt]:
        return [Transfer(name, move) for name in sorted(buffers & self._tracked)]

    def block(self, block: Block) -> Block:
        result: list[Stmt] = []
        for stmt in block:
            inside = list(walk((stmt,)))
            if isinstance(stmt, Launch):
                written = {buffer.name for buffer in self._kernels[stmt.kernel].buffers if buffer.is_written}
                result += [
                    *self._moves(set(stmt.buffers), Move.TO_DEVICE),
                    stmt,
                    *self._moves(written, Move.WROTE_DEVICE),
                ]
            elif isinstance(stmt, Allocate) and stmt.name in self._on_device:
                memory = Memory.MIRRORED if stmt.name in self._tracked else Memory.DEVICE
                result.append(dataclasses.replace(stmt, memory=memory))
            elif any(isinstance(inner, Launch) for inner in inside):
                result += [*self._moves(self._host_reads(stmt), Move.TO_HOST), map_stmt(stmt, None, self.block)]
            else:
                own = {inner.name for inner in inside if isinstance(inner, Allocate)}
                written = buffers_written((stmt,)).union(*map(self._lent, inside)) - own
                touched = written.union(*map(self._host_reads, inside)) - own
                result += [*self._moves(touched, Move.TO_HOST), stmt, *self._moves(written, Move.WROTE_HOST)]
        return tuple(result)
