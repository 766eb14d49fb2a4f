"""Which code repays LLVM's slower passes. Most does not, since the emitter shares and hoists values itself."""

from __future__ import annotations

from collections import Counter

from forgeline.ir.expr import Op
from forgeline.ir.stmt import Block, For, Store, While, written_buffer
from forgeline.ir.visit import all_exprs, find, walk

_FEWEST_WORTH_PACKING = 4
_OPERATIONS_AN_ACCESS, _OPERATIONS_IN_A_FUNCTION = 4, 8


def reloads_its_stores(body: Block) -> bool:
    """Then values may stay in registers from one turn of a loop to the next."""
    written = {written_buffer(stmt) for stmt in walk(body)}
    return any(not written.isdisjoint(expr.reads) for expr in all_exprs(body))


def fills_or_copies(body: Block) -> bool:
    """Then a scalar loop may become memset or memcpy."""
    stores = [stmt.value for stmt in body if isinstance(stmt, Store)]
    if len(stores) != 1 or stores[0].type.lanes > 1:
        return False
    return stores[0].op is Op.CONST or (
        stores[0].op is Op.LOAD and not any(index.has(Op.MIN) for index in stores[0].args)
    )


def has_unrolled_scalars(body: Block) -> bool:
    """Whether a stage is unrolled and not vectorised. LLVM may then pack its scalars into vectors."""
    vectorised = {stmt.buffer for stmt in walk(body) if isinstance(stmt, Store) and stmt.value.type.lanes > 1}
    for loop in walk(body):
        if isinstance(loop, For):
            counts = Counter(stmt.buffer for stmt in loop.body if isinstance(stmt, Store))
            if any(count >= _FEWEST_WORTH_PACKING and name not in vectorised for name, count in counts.items()):
                return True
    return False


def is_bound_by_memory(body: Block) -> bool:
    """Whether no inner loop does much arithmetic on floats for each element that it moves.

    Then 512-bit vectors lose on some processors, since an array is seldom aligned for them.
    """
    loops = [stmt.body for stmt in walk(body) if isinstance(stmt, For | While)]
    return all(_moves_much(each) for each in loops if not any(isinstance(stmt, For | While) for stmt in walk(each)))


def _moves_much(body: Block) -> bool:
    exprs = all_exprs(body)
    stored = [stmt.indices[0] for stmt in walk(body) if isinstance(stmt, Store)]
    indices = [*(each.args[0] for each in find(exprs, Op.LOAD)), *stored]
    floats = [each for each in find(exprs, Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.INTRINSIC) if each.type.is_float]
    operations = sum(_OPERATIONS_IN_A_FUNCTION if each.op in (Op.DIV, Op.INTRINSIC) else 1 for each in floats)
    return operations <= _OPERATIONS_AN_ACCESS * sum(index.op is not Op.CONST for index in indices)
