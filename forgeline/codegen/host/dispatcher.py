"""A function that hands each call to the best of its variants that the processor can run."""

from __future__ import annotations

from collections.abc import Sequence

from forgeline.abi.mangle import symbols
from forgeline.codegen.host.exports import ARGV, CAPACITY, ITEMS, STATE, define_calls, define_variant_functions
from forgeline.codegen.llvm.builder import Builder
from forgeline.codegen.llvm.syntax import Value
from forgeline.codegen.llvm.unit import Unit
from forgeline.codegen.machine import cpu_machine
from forgeline.contract.signature import Signature
from forgeline.contract.target import Target


def dispatcher_unit(signature: Signature, name: str, variants: Sequence[tuple[Target, str]], namespace: str) -> Unit:
    """`variants` gives each one's target and symbol, best first."""
    targets = [target for target, _ in variants]
    # It must itself run on any processor, if only to say that no variant does.
    unit = Unit(cpu_machine(targets[-1].without_features(*targets[-1].cpu_features)))
    exported = symbols(signature, name, namespace, targets[-1])
    inner = [symbols(signature, symbol, "", target) for target, symbol in variants]
    state = define_variant_functions(unit, name, exported, targets)

    forwarded = {exported.argv: ([each.argv for each in inner], (ARGV,))}
    stepping = {exported.step: ([each.step for each in inner], (STATE, CAPACITY, ITEMS))} if signature.state else {}
    for symbol, (callees, parameters) in (*forwarded.items(), *stepping.items()):
        builder = Builder(unit)
        builder.emit(f"ret {_switch(builder, state, 'i32', callees, *parameters)}")
        builder.finish("i32", symbol, parameters)

    builder = Builder(unit)
    _switch(builder, state, "ptr", [each.metadata for each in inner])
    builder.emit(f"ret {builder.call('ptr', inner[-1].metadata)}")
    builder.finish("ptr", exported.metadata, ())

    define_calls(unit, signature, exported)
    return unit


def _switch(builder: Builder, state: Value, result: str, callees: Sequence[str], *args: Value) -> Value:
    """Return what the chosen callee does. The code that follows runs if none can be chosen, and is given the error."""
    chosen = builder.call("i32", "fl_rt_variant_index", state)
    labels, none = [builder.label("variant") for _ in callees], builder.label("none")
    cases = " ".join(f"i32 {number}, label %{label}" for number, label in enumerate(labels))
    builder.emit(f"switch {chosen}, label %{none} [{cases}]")
    for label, callee in zip(labels, callees, strict=True):
        builder.start(label)
        builder.emit(f"ret {builder.call(result, callee, *args)}")
    builder.start(none)
    return chosen
