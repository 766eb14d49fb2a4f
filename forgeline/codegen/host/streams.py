"""A stream's state, and the two functions that all its other entry points come down to: to start it, and to step."""

from __future__ import annotations

from functools import partial

from forgeline.abi.mangle import Symbols
from forgeline.codegen.emit.function import Function
from forgeline.codegen.emit.program import Program
from forgeline.codegen.host.body import NO_QUERY, Reader, begin_body, finish_body, module_metadata
from forgeline.codegen.host.exports import ARGV, CAPACITY, ITEMS, STATE
from forgeline.codegen.llvm.builder import Builder
from forgeline.codegen.llvm.syntax import NULL, Value, i32, stored_type_name
from forgeline.contract.signature import StateField
from forgeline.ir.module import CAPACITY_BUFFER, COUNT_BUFFER, result_buffer, state_buffer
from forgeline.ir.types import Type

_COUNT = Value("ptr", "%count")
_RESUME, _FIRST_ARGUMENT = 0, 1  # Positions in the state.
_FINISHED = i32(-1)


def _field_type(field: StateField) -> str:
    element = "ptr" if field.role != "value" or field.type == "handle" else stored_type_name(Type.parse(field.type))
    return element if field.count == 1 else f"[{field.count} x {element}]"


class _State:
    def __init__(self, fields: tuple[StateField, ...]) -> None:
        self.fields = fields
        self.layout = f"{{{', '.join(map(_field_type, fields))}}}"

    def address(self, position: int, builder: Builder, state: Value = STATE) -> Value:
        return builder.assign("ptr", f"getelementptr {self.layout}, {state}, i32 0, i32 {position}")

    def size(self, builder: Builder) -> Value:
        return builder.convert("ptrtoint", builder.offset(NULL, self.layout, 1), "i64")


def define_stream(program: Program, symbols: Symbols) -> None:
    state = _State(program.module.signature.state)
    _define_step(program, state, symbols, _define_body(program, state))
    _define_start(program, state, symbols)


def _item(position: int, fn: Function) -> Value:
    return fn.load("ptr", fn.offset(ITEMS, "ptr", position))


def _define_body(program: Program, state: _State) -> str:
    signature = program.module.signature
    supplied: dict[str, Reader] = {
        CAPACITY_BUFFER: lambda fn: fn.fill(fn.slot("i32"), [CAPACITY]),
        COUNT_BUFFER: lambda _: _COUNT,
    }
    supplied |= {result_buffer(position): partial(_item, position) for position in range(len(signature.result_types))}
    for position, field in enumerate(state.fields):
        supplied[field.name] = supplied[state_buffer(field.name)] = partial(state.address, position)
    fn = begin_body(program, supplied)
    argv = []
    for position, argument in enumerate(signature.arguments, _FIRST_ARGUMENT):
        address = state.address(position, fn)
        argv.append(fn.load("ptr", address) if argument.is_buffer else address)
    table = fn.fill(fn.slot(f"[{len(argv)} x ptr]"), argv)
    return finish_body(fn, (STATE, CAPACITY, ITEMS, _COUNT), table, NO_QUERY, None)


def _define_step(program: Program, state: _State, symbols: Symbols, body: str) -> None:
    """It ends the stream when asked to, after an error, and after the last item."""
    builder = Builder(program.unit)
    wanted, running, ending, done = (builder.label(hint) for hint in ("wanted", "running", "ending", "done"))
    result, resume = builder.fill(builder.slot("i32"), [i32(0)]), state.address(_RESUME, builder)

    def is_negative(value: Value) -> Value:
        return builder.assign("i1", f"icmp slt {value}, 0")

    builder.branch(is_negative(CAPACITY), ending, wanted)
    builder.start(wanted)
    builder.branch(is_negative(builder.load("i32", resume)), done, running)
    builder.start(running)
    status = builder.call("i32", body, STATE, CAPACITY, ITEMS, result)
    builder.store(
        builder.assign("i32", f"select {is_negative(status)}, {status}, {builder.load('i32', result)}"), result
    )
    builder.branch(is_negative(builder.assign("i32", f"or {status}, {builder.load('i32', resume).text}")), ending, done)
    builder.start(ending)
    builder.store(_FINISHED, resume)
    for position, field in enumerate(state.fields):
        if field.role == "memory":
            builder.call("void", "fl_rt_free", builder.load("ptr", state.address(position, builder)))
            builder.store(NULL, state.address(position, builder))
    builder.fall_into(done)
    builder.emit(f"ret {builder.load('i32', result)}")
    builder.finish("i32", symbols.step, (STATE, CAPACITY, ITEMS))


def _define_start(program: Program, state: _State, symbols: Symbols) -> None:
    """A step for no items checks the arguments' shapes."""
    builder, arguments = Builder(program.unit), program.module.signature.arguments
    refused, accepted = builder.label("refused"), builder.label("accepted")
    status = builder.call("i32", "fl_rt_enter_stream", module_metadata(program), ARGV, state.size(builder))
    builder.branch(builder.assign("i1", f"icmp ne {status}, 0"), refused, accepted)
    builder.start(refused)
    builder.emit(f"ret {status}")
    builder.start(accepted)
    *entries, own = (builder.load("ptr", builder.offset(ARGV, "ptr", at)) for at in range(len(arguments) + 1))
    for position, (argument, entry) in enumerate(zip(arguments, entries, strict=True), _FIRST_ARGUMENT):
        value = entry if argument.is_buffer else builder.load(_field_type(state.fields[position]), entry)
        builder.store(value, state.address(position, builder, own))
    builder.emit(f"ret {builder.call('i32', symbols.step, own, i32(0), NULL)}")
    builder.finish("i32", symbols.argv, (ARGV,))
