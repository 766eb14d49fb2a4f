"""Run IR directly, at any stage of lowering: slowly, and with every access checked.

It is the plain statement of what each operation means, against which passes and the code generator are tested.
"""

from forgeline.ir.interpreter.expressions import evaluate
from forgeline.ir.interpreter.memory import Descriptor, Pointer
from forgeline.ir.interpreter.module import Query, run_module
from forgeline.ir.interpreter.outcome import CallFailed, InterpreterError, Outcome, UndefinedValueError

__all__ = [
    "CallFailed",
    "Descriptor",
    "InterpreterError",
    "Outcome",
    "Pointer",
    "Query",
    "UndefinedValueError",
    "evaluate",
    "run_module",
]
