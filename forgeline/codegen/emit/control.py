"""Names, branches and serial loops."""

from __future__ import annotations

from forgeline.codegen.emit.effort import fills_or_copies, reloads_its_stores
from forgeline.codegen.emit.function import Function, Loop, StmtTable
from forgeline.ir import stmt as s
from forgeline.ir.visit import walk


def _let(fn: Function, stmt: s.Let) -> None:
    fn.bind(stmt.name, fn.value(stmt.value))


def _evaluate(fn: Function, stmt: s.Evaluate) -> None:
    fn.value(stmt.value)


def _if(fn: Function, stmt: s.If) -> None:
    then, joined = fn.label("then"), fn.label("joined")
    otherwise = fn.label("otherwise") if stmt.otherwise else joined
    condition = fn.value(stmt.condition)
    fn.needs_all_passes |= fn.is_invariant(condition)
    fn.branch(condition, then, otherwise, is_rare=stmt.odds is s.Odds.RARE)
    fn.start(then)
    if stmt.odds is s.Odds.PATTERNED:
        fn.call("void", "llvm.sideeffect")  # It costs nothing, and keeps LLVM from making selects of the branch.
    fn.block(stmt.then)
    if stmt.otherwise:
        fn.jump(joined)
        fn.start(otherwise)
        fn.block(stmt.otherwise)
    fn.fall_into(joined)


def _open_loop(fn: Function, body: s.Block, next_turn: str, done: str) -> None:
    is_innermost = not any(isinstance(stmt, s.For | s.While) for stmt in walk(body))
    fn.loops.append(Loop(next_turn, done, len(fn.unwinder.pending), is_innermost))
    fn.needs_all_passes |= is_innermost and (reloads_its_stores(body) or fills_or_copies(body))


def serial_loop(fn: Function, stmt: s.For) -> None:
    with fn.counted_loop(fn.value(stmt.begin), fn.value(stmt.end)) as (counter, next_turn, done), fn.scope():
        _open_loop(fn, stmt.body, next_turn, done)
        fn.bind(stmt.name, counter)
        fn.block(stmt.body)
        fn.loops.pop()


def _while(fn: Function, stmt: s.While) -> None:
    test, body, done = fn.label("test"), fn.label("body"), fn.label("done")
    fn.forget_loads()
    with fn.loop(), fn.scope():
        fn.fall_into(test)
        _open_loop(fn, stmt.body, test, done)
        fn.branch(fn.value(stmt.condition), body, done)
        fn.start(body)
        fn.block(stmt.body)
        fn.loops.pop()
    fn.jump(test)
    fn.start(done)


def _leave_turn(fn: Function, stmt: s.Break | s.Continue) -> None:
    loop = fn.loops[-1]
    fn.unwinder.leave_blocks(loop.held)
    fn.jump(loop.done if isinstance(stmt, s.Break) else loop.next_turn)
    fn.start(fn.label("unreached"))


STATEMENTS: StmtTable = {
    s.Let: _let,
    s.Evaluate: _evaluate,
    s.If: _if,
    s.For: serial_loop,
    s.While: _while,
    s.Break: _leave_turn,
    s.Continue: _leave_turn,
    s.Stage: lambda fn, stmt: fn.block(stmt.body),
}
