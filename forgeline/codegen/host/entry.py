"""The ways into a module's body: from outside, and from another module in the same object."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from forgeline.abi.mangle import Symbols
from forgeline.codegen.emit.program import Program
from forgeline.codegen.host.body import NO_QUERY, argv_entry, begin_body, finish_body, module_metadata
from forgeline.codegen.host.exports import ARGV, define_calls, define_direct_call, define_variant_functions
from forgeline.codegen.host.shapes import call_nearest
from forgeline.codegen.host.streams import define_stream
from forgeline.codegen.llvm.builder import Builder
from forgeline.codegen.llvm.syntax import Value
from forgeline.contract.errors import ForgelineError
from forgeline.ir.module import Sizes, result_buffer


def _define_body(program: Program, device_module: Value | None, *, checks_arguments: bool) -> str:
    signature = program.module.signature
    first, count = len(signature.arguments), len(signature.result_types)
    fn = begin_body(program, {result_buffer(at): partial(argv_entry, first + at) for at in range(count)})
    is_query = NO_QUERY
    if checks_arguments:
        entered = fn.call("i32", "fl_rt_enter", module_metadata(program), ARGV)
        fn.unwinder.exit_if(fn.assign("i1", f"icmp slt {entered}, 0"), lambda: entered)
        is_query = fn.assign("i1", f"icmp ne {entered}, 0")
    return finish_body(fn, (ARGV,), ARGV, is_query, device_module)


def define_callee(program: Program, symbol: str, device_module: Value | None) -> None:
    """The arguments of compiled Python were checked as its caller was read. A pipeline checks its own."""
    signature = program.module.signature
    body = _define_body(program, device_module, checks_arguments=signature.results is None)
    define_direct_call(program.unit, signature, symbol, body, "internal i32")


def define_shape_variant(program: Program, device_module: Value | None) -> str:
    return _define_body(program, device_module, checks_arguments=True)


def define_entry_points(
    program: Program, symbols: Symbols, device_module: Value | None, shapes: Sequence[tuple[Sizes, str | None]] = ()
) -> None:
    """`shapes` gives the symbol of the body for each, or None for the program's own."""
    unit, module = program.unit, program.module
    if module.signature.state:
        define_stream(program, symbols)
    else:
        exported = Builder(unit)
        body = _define_body(program, device_module, checks_arguments=True)
        if shapes:
            call_nearest(exported, module.signature, [(sizes, other or body) for sizes, other in shapes])
        else:
            exported.emit(f"ret {exported.call('i32', body, ARGV)}")
        exported.finish("i32", symbols.argv, (ARGV,))
    if symbols.function in unit.declared:
        raise ForgelineError(
            f"a function cannot be named {symbols.function}, since its own code calls one of that name"
        )
    define_calls(unit, module.signature, symbols)
    define_variant_functions(unit, module.name, symbols, [module.target])
    builder = Builder(unit)
    builder.emit(f"ret {module_metadata(program)}")
    builder.finish("ptr", symbols.metadata, ())
