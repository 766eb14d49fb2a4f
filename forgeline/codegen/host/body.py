"""The function that a module's body becomes, and the names that the body starts with."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from forgeline.abi.mangle import body_symbol
from forgeline.codegen.emit.calls import as_handle
from forgeline.codegen.emit.function import Function
from forgeline.codegen.emit.memory import from_stored
from forgeline.codegen.emit.program import Program, host_address
from forgeline.codegen.host import names
from forgeline.codegen.host.allocation import open_heap_ledger
from forgeline.codegen.host.descriptors import DIMENSION_FIELDS, read_field
from forgeline.codegen.host.dialect import HOST
from forgeline.codegen.host.exports import metadata_constant
from forgeline.codegen.host.profile import begin_profile
from forgeline.codegen.llvm.syntax import Value, stored_type_name
from forgeline.ir.entry import METADATA
from forgeline.ir.module import IS_QUERY, Module, argument_dims, descriptor_var
from forgeline.ir.stmt import Transfer
from forgeline.ir.types import HANDLE, Type
from forgeline.ir.visit import walk

Reader = Callable[[Function], Value]

NO_QUERY = Value("i1", "false")


def module_metadata(program: Program) -> Value:
    module = program.module
    on_device = {stmt.buffer for stmt in walk(module.body) if isinstance(stmt, Transfer)}
    return metadata_constant(program.unit, module.signature, module.name, on_device)


def argv_entry(position: int, fn: Function) -> Value:
    return fn.load("ptr", fn.offset(fn.lookup(names.ARGV), "ptr", position))


def _scalar(position: int, type_: Type, fn: Function) -> Value:
    if type_ is HANDLE:
        return as_handle(fn, fn.load("ptr", argv_entry(position, fn)))
    return from_stored(fn, fn.load(stored_type_name(type_), argv_entry(position, fn)), type_)


def _descriptor(position: int, fn: Function) -> Value:
    return as_handle(fn, argv_entry(position, fn))


def _host(position: int, fn: Function) -> Value:
    return read_field(fn, argv_entry(position, fn), "host")


def _shape(position: int, word: int, fn: Function) -> Value:
    return fn.load("i32", fn.offset(read_field(fn, argv_entry(position, fn), "dim"), "i32", word))


def _readers(module: Module) -> dict[str, Reader]:
    readers: dict[str, Reader] = {METADATA.data: lambda fn: as_handle(fn, module_metadata(fn.program))}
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


def begin_body(program: Program, supplied: Mapping[str, Reader]) -> Function:
    """`supplied` gives the address of each of the caller's allocations."""
    readers = _readers(program.module) | {names.caller_address(name): read for name, read in supplied.items()}

    def resolve(fn: Function, name: str) -> Value | None:
        return readers[name](fn) if name in readers else program.constant_address(name)

    return Function(program, HOST, resolve)


def finish_body(
    fn: Function, parameters: Sequence[Value], argv: Value, is_query: Value, device_module: Value | None
) -> str:
    """Emit the module's statements, once the arguments are known to be sound. Returns the function's symbol."""
    program, module = fn.program, fn.program.module
    fn.place_prologue()
    fn.bind(IS_QUERY.data, is_query)
    fn.bind(names.METADATA, module_metadata(program))
    fn.bind(names.ARGV, argv)
    if device_module is not None:
        fn.bind(names.DEVICE_MODULE, device_module)
    with fn.unwinder.scope():
        if module.target.has("profile"):
            begin_profile(fn)
        open_heap_ledger(fn)
        fn.block(program.regrouped(module.body, fn.machine))
    fn.unwinder.finish()
    symbol = body_symbol(module.signature, module.name, module.target, module.identity, module.abi_tags)
    fn.finish("internal i32", symbol, parameters, "noinline")
    return symbol
