"""The threads of a GPU block. Each is a generator, which yields where it must meet the others."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from typing import Any, NamedTuple

from forgeline.ir.expr import Expr, Op
from forgeline.ir.interpreter.expressions import combiner
from forgeline.ir.interpreter.outcome import InterpreterError
from forgeline.ir.stmt import Barrier

_WARP_SIZE = 32


class WarpMeeting(NamedTuple):
    expr: Expr
    operands: list[Any]


Meeting = Barrier | WarpMeeting
Thread = Generator[Meeting, Any, None]


def _resume(thread: Thread, answer: Any) -> Meeting | None:
    try:
        return thread.send(answer)
    except StopIteration:
        return None


def _answers(meetings: Sequence[Meeting | None]) -> list[Any]:
    asking = [meeting for meeting in meetings if isinstance(meeting, WarpMeeting)]
    expr = asking[0].expr
    if len(asking) != _WARP_SIZE or any(meeting.expr is not expr for meeting in asking):
        raise InterpreterError(f"not all {_WARP_SIZE} lanes of a warp take part in {expr!r}")
    values = [meeting.operands[0] for meeting in asking]
    if expr.op is Op.WARP_REDUCE:
        return [combiner(expr)(values)] * _WARP_SIZE
    return [values[meeting.operands[1] % _WARP_SIZE] for meeting in asking]


def _run_warp(warp: Sequence[Thread]) -> list[Meeting | None]:
    """Run until each thread is at a barrier or has ended."""
    meetings = [_resume(thread, None) for thread in warp]
    while any(isinstance(meeting, WarpMeeting) for meeting in meetings):
        meetings = [_resume(thread, answer) for thread, answer in zip(warp, _answers(meetings), strict=True)]
    return meetings


def in_step(threads: Sequence[Thread]) -> Thread:
    """Run threads to their ends, and yield each barrier once all have reached it."""
    while threads:
        warps = (threads[start : start + _WARP_SIZE] for start in range(0, len(threads), _WARP_SIZE))
        first, *others = (meeting for warp in warps for meeting in _run_warp(warp))
        if any(meeting is not first for meeting in others):
            raise InterpreterError("the threads of a block do not all reach the same barrier")
        if first is None:
            return
        yield first
