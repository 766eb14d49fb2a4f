"""The function that a module's body becomes, and the names that the body starts with."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from forgeline.abi.mangle import Symbols, body_symbol
from forgeline.codegen.emit.calls import as_handle
from forgeline.codegen.emit.function import Function
from forgeline.codegen.emit.memory import from_stored
from forgeline.codegen.emit.program import Program, host_address
from forgeline.codegen.host import names
from forgeline.codegen.host.allocation import open_heap_ledger
from forgeline.codegen.host.descriptors import DIMENSION_FIELDS, read_field
from forgeline.codegen.host.dialect import HOST
from forgeline.codegen.host.exports import define_direct_call, define_variant_functions, metadata_constant
from forgeline.codegen.host.profile import begin_profile
from forgeline.codegen.llvm.builder import Builder
from forgeline.codegen.llvm.syntax import Value, stored_type_name
from forgeline.contract.errors import ForgelineError
from forgeline.ir.entry import METADATA
from forgeline.ir.module import IS_QUERY, Module, argument_dims, descriptor_var
from forgeline.ir.stmt import Transfer
from forgeline.ir.types import HANDLE, Type
from forgeline.ir.visit import walk

_ARGV = Value("ptr", "%argv")

_Reader = Callable[[Function], Value]


def module_metadata(program: Program) -> Value:
    module = program.module
    on_device = {stmt.buffer for stmt in walk(module.body) if isinstance(stmt, Transfer)}
    return metadata_constant(program.unit, module.signature, module.name, on_device)


def _argument(position: int, fn: Function) -> Value:
    return fn.load("ptr", fn.offset(_ARGV, "ptr", position))


def _scalar(position: int, type_: Type, fn: Function) -> Value:
    if type_ is HANDLE:
        return as_handle(fn, fn.load("ptr", _argument(position, fn)))
    return from_stored(fn, fn.load(stored_type_name(type_), _argument(position, fn)), type_)


def _descriptor(position: int, fn: Function) -> Value:
    return as_handle(fn, _argument(position, fn))


def _host(position: int, fn: Function) -> Value:
    return read_field(fn, _argument(position, fn), "host")


def _shape(position: int, word: int, fn: Function) -> Value:
    return fn.load("i32", fn.offset(read_field(fn, _argument(position, fn), "dim"), "i32", word))


def _readers(module: Module) -> dict[str, _Reader]:
    readers: dict[str, _Reader] = {METADATA.data: lambda fn: as_handle(fn, module_metadata(fn.program))}
    for position, argument in enumerate(module.signature.arguments):
        if not argument.is_buffer:
            readers[argument.name] = partial(_scalar, position, Type.parse(argument.type))
            continue
        readers[host_address(argument.name)] = partial(_host, position)
        readers[descriptor_var(argument.name).data] = partial(_descriptor, position)
        for dimension, dim in enumerate(argument_dims(argument.name, argument.dimensions)):
            for field, variable in enumerate(dim):
                readers[variable.data] = partial(_shape, position, dimension * len(DIMENSION_FIELDS) + field)
    return readers


def _define_body(program: Program, symbol: str, metadata: Value, device_module: Value | None) -> None:
    readers = _readers(program.module)

    def resolve(fn: Function, name: str) -> Value | None:
        return readers[name](fn) if name in readers else program.constant_address(name)

    fn = Function(program, HOST, resolve)
    entered = fn.call("i32", "fl_rt_enter", metadata, _ARGV)
    fn.unwinder.exit_if(fn.assign("i1", f"icmp slt {entered}, 0"), lambda: entered)
    fn.place_prologue()
    fn.bind(IS_QUERY.data, fn.assign("i1", f"icmp ne {entered}, 0"))
    fn.bind(names.METADATA, metadata)
    fn.bind(names.ARGV, _ARGV)
    if device_module is not None:
        fn.bind(names.DEVICE_MODULE, device_module)
    with fn.unwinder.scope():
        if program.module.target.has("profile"):
            begin_profile(fn)
        open_heap_ledger(fn)
        fn.block(program.regrouped(program.module.body, fn.machine))
    fn.unwinder.finish()
    module = program.module
    body = body_symbol(module.signature, module.name, module.target, module.identity, module.abi_tags)
    fn.finish("internal i32", body, (_ARGV,), "noinline")
    exported = Builder(program.unit)
    exported.emit(f"ret {exported.call('i32', body, _ARGV)}")
    exported.finish("i32", symbol, (_ARGV,))


def define_entry_points(program: Program, symbols: Symbols, device_module: Value | None) -> None:
    unit, module, metadata = program.unit, program.module, module_metadata(program)
    _define_body(program, symbols.argv, metadata, device_module)
    if symbols.function in unit.declared:
        raise ForgelineError(
            f"a function cannot be named {symbols.function}, since its own code calls one of that name"
        )
    define_direct_call(unit, module.signature, symbols)
    define_variant_functions(unit, module.name, symbols, [module.target])
    builder = Builder(unit)
    builder.emit(f"ret {metadata}")
    builder.finish("ptr", symbols.metadata, ())
