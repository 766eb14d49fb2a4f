"""Walk a loop's `:` axes in ever smaller pieces, where the config leaves that open and the back end's own do not fit.

out[r, 256] = x[r, 256] @ w[256, 256]       w is too large for shared memory, so both its axes get pieces of 64
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from forgeline.contract.errors import ForgelineError, Site
from forgeline.ir.expr import constant_of
from forgeline.ir.module import Module
from forgeline.lang.tile import program as p
from forgeline.lang.tile import visit

_PIECES = (64, 32, 16, 4, 1)


def lower_to_fit(program: p.Program, lower: Callable[[p.Program], Module]) -> Module:
    """If no pieces help, the refusal is the first one, which describes the tiles as the user wrote them."""
    refusals: dict[Site | None, ForgelineError] = {}
    pieces: dict[Site | None, int] = {}
    body = program.body
    while True:
        try:
            return lower(replace(program, body=body))
        except ForgelineError as error:
            site, refused = error.site, body
            first = refusals.setdefault(site, error)
        for piece in _PIECES:
            if body == refused and (site not in pieces or piece < pieces[site]):
                pieces[site] = piece
                body = _in_pieces(program.body, pieces)
        if body == refused:
            raise first


def _in_pieces(body: p.Operations, pieces: dict[Site | None, int]) -> p.Operations:
    changed = []
    for operation in body:
        if isinstance(operation, p.Loop) and operation.is_parallel:
            operation = _cut(operation, pieces[operation.site]) if operation.site in pieces else operation
        elif isinstance(operation, p.Loop | p.If):
            inner: dict[str, Any] = {name: _in_pieces(getattr(operation, name), pieces) for name in operation.BODIES}
            operation = replace(operation, **inner)
        changed.append(operation)
    return tuple(changed)


def _cut(loop: p.Loop, piece: int) -> p.Loop:
    def change(axis: p.Axis) -> p.Axis:
        size = constant_of(axis.size)
        is_open = axis.size is axis.length and axis.piece is None
        return replace(axis, piece=piece) if is_open and (size is None or size > piece) else axis

    return visit.map_axes(loop, change)
