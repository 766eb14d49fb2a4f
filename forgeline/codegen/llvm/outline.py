"""Long sequences that seldom run, emitted once as functions: LLVM's time goes with the size of its input."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from forgeline.codegen.llvm.builder import Builder
from forgeline.codegen.llvm.lanes import shape
from forgeline.codegen.llvm.syntax import Value


def call_outlined(
    caller: Builder,
    purpose: str,
    result: str,
    body: Callable[..., Value | None],
    *args: Value,
    memory: str = "readwrite",
) -> Value:
    """Call a helper that `body(builder, *parameters)` emits. Its purpose and types must decide what it does.

    `memory` says, in LLVM's words, what it touches.
    """
    name = re.sub(r"[^\w$]", "", "$".join([purpose, result, *(arg.type for arg in args)]))
    if not caller.unit.defines(name):
        helper = Builder(caller.unit)
        parameters = [Value(arg.type, helper.name()) for arg in args]
        helper.emit(f"ret {body(helper, *parameters) or 'void'}")
        helper.finish(f"private {result}", name, parameters, f"noinline willreturn memory({memory})")
    return caller.call(result, name, *args, is_pure=memory == "none")


@contextmanager
def if_all_set(helper: Builder, mask: Value) -> Iterator[None]:
    """Wrap a helper's quick way out, which must end by returning."""
    quick, slow = helper.label("quick"), helper.label("slow")
    helper.branch(helper.call("i1", f"llvm.vector.reduce.and.v{shape(mask)[0]}i1", mask), quick, slow)
    helper.start(quick)
    with helper.conditional():
        yield
    helper.start(slow)
