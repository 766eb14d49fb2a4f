"""The exported functions that are the same for one variant and for a dispatcher among several."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from forgeline.abi.mangle import Symbols
from forgeline.abi.metadata import Integer, Pointer, Record, metadata
from forgeline.codegen.emit.calls import as_handle, extension
from forgeline.codegen.llvm.builder import Builder
from forgeline.codegen.llvm.syntax import NULL, Value, i32, stored_type_name, type_name
from forgeline.codegen.llvm.unit import Unit, struct
from forgeline.contract.signature import Argument, Signature
from forgeline.contract.target import Target
from forgeline.ir.types import HANDLE, Type

_NOT_CHOSEN = -1


def _constant(unit: Unit, field: Integer | Pointer | Record) -> Value:
    if isinstance(field, Integer):
        return Value(f"i{field.bits}", str(field.value))
    if isinstance(field, Record):
        return struct([_constant(unit, inner) for inner in field.fields])
    if field.target is None:
        return NULL
    return unit.string(field.target) if isinstance(field.target, str) else unit.constant(_constant(unit, field.target))


def metadata_constant(unit: Unit, signature: Signature, name: str, on_device: Collection[str]) -> Value:
    return unit.constant(_constant(unit, metadata(signature, name, str(unit.machine.target), on_device)))


def _parameter(argument: Argument, name: str) -> Value:
    type_ = Type.parse(argument.type)
    if argument.is_buffer or type_ is HANDLE:
        return Value("ptr", name)
    return Value(f"{type_name(type_)} {extension(type_)}".rstrip(), name)


def define_direct_call(unit: Unit, signature: Signature, symbols: Symbols) -> None:
    """The function that takes its arguments as C does, and hands their addresses to the one that takes `argv`."""
    builder = Builder(unit)
    parameters = [_parameter(argument, builder.name()) for argument in signature.arguments]
    addresses = []
    for argument, parameter in zip(signature.arguments, parameters, strict=True):
        if argument.is_buffer:
            addresses.append(parameter)
            continue
        type_ = Type.parse(argument.type)
        value = as_handle(builder, parameter) if type_ is HANDLE else Value(type_name(type_), parameter.text)
        addresses.append(builder.slot("i64"))
        builder.store(builder.convert("zext", value, stored_type_name(type_)), addresses[-1])
    builder.emit(f"ret {builder.call('i32', symbols.argv, builder.scratch(addresses))}")
    builder.finish("i32", symbols.function, parameters)


def define_variant_functions(unit: Unit, name: str, symbols: Symbols, targets: Sequence[Target]) -> Value:
    """The functions that tell and set which variant runs. Returns the state that they share."""
    texts = unit.constant(struct([unit.string(str(target)) for target in targets]))
    state = unit.variable(struct([i32(_NOT_CHOSEN), i32(len(targets)), unit.string(name), texts]))
    getter = Builder(unit)
    getter.emit(f"ret {getter.call('ptr', 'fl_rt_variant_name', state)}")
    getter.finish("ptr", symbols.variant, ())
    setter, wanted = Builder(unit), Value("ptr", "%target")
    setter.emit(f"ret {setter.call('i32', 'fl_rt_variant_set', state, wanted)}")
    setter.finish("i32", symbols.set_variant, (wanted,))
    return state
