"""The threads of a GPU block. Each is a generator, which yields where it must meet the others."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from typing import Any, NamedTuple

from forgeline.ir.expr import Expr, Op
from forgeline.ir.gpus import WARP_SIZE
from forgeline.ir.interpreter.expressions import combiner
from forgeline.ir.interpreter.outcome import InterpreterError
from forgeline.ir.stmt import Barrier


class WarpMeeting(NamedTuple):
    expr: Expr
    operands: list[Any]


class Stall(NamedTuple):
    """The thread waits for something that another will do, and must be resumed to look again."""

    has_moved: bool  # Whether it did anything since it last looked.


Meeting = Barrier | WarpMeeting | Stall
Thread = Generator[Meeting, Any, None]


def _resume(thread: Thread, answer: Any) -> Meeting | None:
    try:
        return thread.send(answer)
    except StopIteration:
        return None


def _answers(meetings: Sequence[Meeting | None]) -> list[Any]:
    asking = [meeting for meeting in meetings if isinstance(meeting, WarpMeeting)]
    expr = asking[0].expr
    if len(asking) != WARP_SIZE or any(meeting.expr is not expr for meeting in asking):
        raise InterpreterError(f"not all {WARP_SIZE} lanes of a warp take part in {expr!r}")
    values = [meeting.operands[0] for meeting in asking]
    if expr.op is Op.WARP_REDUCE:
        return [combiner(expr)(values)] * WARP_SIZE
    return [values[meeting.operands[1] % WARP_SIZE] for meeting in asking]


def _run_warp(warp: Sequence[Thread], meetings: list[Meeting | None]) -> tuple[list[Meeting | None], bool]:
    """Let stalled threads look again, and run until each must wait for other warps. Says if anything happened."""
    has_moved = False
    for lane, meeting in enumerate(meetings):
        if isinstance(meeting, Stall):
            meetings[lane] = _resume(warp[lane], None)
            has_moved |= meetings[lane] != Stall(has_moved=False)
    while WarpMeeting in (kinds := set(map(type, meetings))) and Stall not in kinds:
        meetings = [_resume(thread, answer) for thread, answer in zip(warp, _answers(meetings), strict=True)]
    return meetings, has_moved


def _run_block(threads: Sequence[Thread]) -> list[Meeting | None]:
    """Run until each thread is at a barrier or has ended."""
    meetings: list[Meeting | None] = [Stall(has_moved=True)] * len(threads)
    while any(isinstance(meeting, Stall) for meeting in meetings):
        is_stuck = True
        for start in range(0, len(threads), WARP_SIZE):
            warp = slice(start, start + WARP_SIZE)
            meetings[warp], has_moved = _run_warp(threads[warp], meetings[warp])
            is_stuck &= not has_moved
        if is_stuck:
            raise InterpreterError("threads wait for something that never happens")
    return meetings


def in_step(threads: Sequence[Thread]) -> Thread:
    """Run threads to their ends, and yield each barrier once all have reached it."""
    while threads:
        first, *others = _run_block(threads)
        if any(meeting is not first for meeting in others):
            raise InterpreterError("the threads of a block do not all reach the same barrier")
        if first is None:
            return
        yield first
