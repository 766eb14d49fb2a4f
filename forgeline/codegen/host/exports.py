"""The exported functions that are the same for one variant and for a dispatcher among several."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from forgeline.abi.mangle import Symbols
from forgeline.abi.metadata import Integer, Pointer, Record, metadata
from forgeline.abi.solvers import description
from forgeline.codegen.emit.calls import as_handle, extension
from forgeline.codegen.host.solvers import define_solver
from forgeline.codegen.llvm.builder import Builder
from forgeline.codegen.llvm.syntax import NULL, Value, i32, stored_type_name, type_name
from forgeline.codegen.llvm.unit import Unit, struct
from forgeline.contract.signature import Argument, Signature
from forgeline.contract.target import Target
from forgeline.ir.types import HANDLE, Type

_NOT_CHOSEN = -1

ARGV = Value("ptr", "%argv")
STATE, CAPACITY, ITEMS = Value("ptr", "%state"), Value("i32", "%capacity"), Value("ptr", "%items")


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


def define_calls(unit: Unit, signature: Signature, symbols: Symbols) -> None:
    """The entry points that take their arguments as C does."""
    if signature.solver:
        define_solver(unit, signature.solver, symbols, unit.constant(_constant(unit, description(signature.solver))))
        return
    define_direct_call(unit, signature, symbols.function, symbols.argv)
    if not signature.state:
        return
    items = [Value("ptr", f"%item{position}") for position in range(len(signature.result_types))]
    for symbol, parameters in ((symbols.next, (STATE, *items)), (symbols.fill, (STATE, CAPACITY, *items))):
        builder = Builder(unit)
        capacity = builder.call("i32", "llvm.smax.i32", CAPACITY, i32(0)) if CAPACITY in parameters else i32(1)
        builder.emit(f"ret {builder.call('i32', symbols.step, STATE, capacity, builder.scratch(items))}")
        builder.finish("i32", symbol, parameters)
    builder = Builder(unit)
    builder.call("i32", symbols.step, STATE, i32(-1), NULL)
    builder.emit("ret void")
    builder.finish("void", symbols.finalize, (STATE,))


def define_direct_call(unit: Unit, signature: Signature, symbol: str, argv_symbol: str, prefix: str = "i32") -> None:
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
    written = [STATE] if signature.state else [Value("ptr", builder.name()) for _ in signature.result_types]
    builder.emit(f"ret {builder.call('i32', argv_symbol, builder.scratch(addresses + written))}")
    builder.finish(prefix, symbol, written + parameters if signature.state else parameters + written)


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
