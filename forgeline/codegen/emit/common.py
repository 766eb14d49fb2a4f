"""The operations and statements that are emitted alike for the host and for kernels."""

from __future__ import annotations

from forgeline.codegen.emit import arithmetic, atomics, calls, control, memory, stack, vectors
from forgeline.codegen.emit.function import ExprTable, OperandTable, StmtTable

EXPRESSIONS: ExprTable = {**arithmetic.EXPRESSIONS, **vectors.EXPRESSIONS, **calls.EXPRESSIONS, **memory.EXPRESSIONS}
OPERANDS: OperandTable = {**arithmetic.OPERANDS, **vectors.OPERANDS, **memory.OPERANDS}
STATEMENTS: StmtTable = {**control.STATEMENTS, **memory.STATEMENTS, **atomics.STATEMENTS, **stack.STATEMENTS}
