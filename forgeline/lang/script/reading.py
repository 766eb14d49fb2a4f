"""Reading a whole function or stream: to be exported, to be called apart, or to be inlined in a pipeline."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace

from forgeline.contract.errors import ForgelineError, blame
from forgeline.contract.signature import Argument, Results, Signature
from forgeline.ir.depth import deep_recursion
from forgeline.ir.expr import FALSE, ZERO, Expr, const, eq, le, load, var
from forgeline.ir.module import CAPACITY_BUFFER, REFUSE_QUERY, Routine, result_buffer
from forgeline.ir.stmt import Block, Fault, If, Memory, Return, Stmt, Store
from forgeline.ir.types import BOOL, INT32, Type
from forgeline.lang.expr import as_number
from forgeline.lang.registry import checked_name
from forgeline.lang.script import arrays, machine, parameters, values
from forgeline.lang.script.annotations import (
    ValueType,
    item_annotation,
    leaves,
    optional_type,
    required_type,
    tensor_use,
)
from forgeline.lang.script.body import ScriptBody
from forgeline.lang.script.calls import read_body
from forgeline.lang.script.code import Callees, Code, Local
from forgeline.lang.script.flow import Structurer, Yield
from forgeline.lang.script.frame import Frame
from forgeline.lang.script.scalars import Value
from forgeline.lang.script.source import Source
from forgeline.lang.script.versioning import version_loops

MOST_CALLS_UNDER_WAY = 1000
_MOST_STACK_BYTES_IN_CALLEE = 256
DEPTH = Argument("depth$", "scalar", INT32.name)


def declared_arguments(source: Source) -> list[Argument]:
    """An array's type is empty where a param gives it."""
    arguments, tuples = [], parameters.tuple_types(source)
    for name, parameter in source.signature.parameters.items():
        with blame(source.parameter_site(name)):
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise ForgelineError(f"{source.name} must name each of its arguments, with no *args or **keywords")
            checked_name(name, "an argument or a param", source.parameter_site(name))
            if name in tuples:
                members = parameters.members(name, tuples[name])
                if taken := members.keys() & source.signature.parameters:
                    raise ForgelineError(f"a member of the tuple '{name}' is passed as '{min(taken)}'; rename one")
                arguments += [Argument(member, "scalar", type_.name) for member, type_ in members.items()]
            elif name not in source.params:
                arguments.append(_argument(parameter, source.annotation(name)))
    return arguments


def _argument(parameter: inspect.Parameter, annotation: object) -> Argument:
    if use := tensor_use(annotation):
        return Argument(parameter.name, use._role, use.type.name if use.type else "", len(use.shape))
    type_ = optional_type(annotation)
    if not isinstance(type_, Type):
        raise ForgelineError(
            f"argument '{parameter.name}' must be annotated as bool, int, float, Annotated[int, fl.Int(64)] or the "
            'like, or as an array, such as Annotated[Tensor, In(fl.UInt(8), "height width")]'
        )
    if parameter.default is not parameter.empty:
        values.coerced(parameter.default, type_, f"'{parameter.name}'")
    return Argument(parameter.name, "scalar", type_.name, default=as_number(parameter.default))


def declared_result(source: Source) -> ValueType | None:
    with blame(source.site):
        annotation = source.annotation("return")
        if source.is_generator:
            return required_type(item_annotation(annotation), f"in `-> Iterator[T]` of stream {source.name}, T")
        return None if annotation is None else required_type(annotation, f"the result of {source.name}")


def signature_of(source: Source, params: Mapping[str, object], *, noalias: bool) -> Signature:
    declared = declared_arguments(source)
    names = tuple(each.name for each in declared if each.is_buffer and not noalias)
    arguments = [
        replace(each, type=each.type or str(params[f"{each.name}.type"]), may_overlap=names * each.is_written)
        for each in declared
    ]
    return Signature(tuple(arguments), inspect.getdoc(source.function) or "", _results(declared_result(source)))


def _results(type_: ValueType | None) -> Results:
    return Results(() if type_ is None else tuple(leaf.name for leaf in leaves(type_)), isinstance(type_, tuple))


def _value_of(argument: Argument) -> Value:
    type_ = Type.parse(argument.type)
    if argument.is_buffer:
        return arrays.argument(argument.name, type_, argument.dimensions, is_writable=argument.is_written)
    return var(argument.name, type_)


def _structured(code: Code, block: Sequence[Stmt]) -> tuple[list[Local], Block]:
    """The flags that it needs, and the block in the IR's own statements."""
    structurer = Structurer(may_jump=not code.is_embedded)
    stmts = structurer.structured(block)
    return [Local(flag, BOOL) for flag in structurer.flags], (*(Store(f, (), FALSE) for f in structurer.flags), *stmts)


def _stored_result(code: Code, result: Value) -> ValueType | None:
    if result is None:
        return None
    type_ = values.type_of(result) if all(isinstance(leaf, Expr) for leaf in leaves(result)) else None
    type_ = type_ or values.common_type([result])
    for position, leaf in enumerate(leaves(values.coerced(result, type_, "the result"))):
        code.emit(Store(result_buffer(position), (), leaf))
    return type_


def read(source: Source, signature: Signature, params: Mapping[str, object], callees: Callees) -> ScriptBody:
    """With `DEPTH` as its last argument, it is a callee."""
    code = Code(callees)
    frame = Frame(code, source)
    given = {each.name: _value_of(each) for each in signature.arguments}
    with deep_recursion(), blame(source.site):
        with code.into([]) as checks:
            if DEPTH.name in given:
                code.call_depth = given.pop(DEPTH.name)
                limit = f"calls are nested more than {MOST_CALLS_UNDER_WAY} deep"
                code.check(le(code.call_depth, MOST_CALLS_UNDER_WAY), Fault.TOO_DEEP, limit)
            given = parameters.gathered(source, given)
            arguments = parameters.check_shapes(frame, given | {name: params[name] for name in source.params})
        finish = _stream if source.is_generator else _function
        body = finish(frame, arguments, signature, tuple(checks))
    return replace(body, constants=tuple(code.constants.values()))


def _check_flat(source: Source, type_: ValueType | None) -> None:
    if isinstance(type_, tuple) and any(isinstance(member, tuple) for member in type_):
        raise ForgelineError(f"{source.name} cannot be exported, since it gives tuples within a tuple")


def _memory_in_callee(local: Local) -> Memory:
    """Many calls may be under way, so each takes little of the stack."""
    return Memory.AUTO if local.fits_in(_MOST_STACK_BYTES_IN_CALLEE) else Memory.HEAP


def _function(frame: Frame, arguments: Mapping[str, Value], signature: Signature, checks: Block) -> ScriptBody:
    code = frame.code
    type_ = _stored_result(code, read_body(frame, arguments))
    is_callee = code.call_depth is not ZERO
    if not is_callee:
        _check_flat(frame.source, type_)
    elif type_ is not None and declared_result(frame.source) is None:
        raise ForgelineError(f"{frame.source.name} is recursive or not inlined, so its result must be annotated")
    flags, work = _structured(code, version_loops(code.block))
    results = [Local(result_buffer(position), leaf) for position, leaf in enumerate(leaves(type_ or ()))]
    opening = (
        REFUSE_QUERY,
        *checks,
        *(result.allocation(Memory.CALLER) for result in results),
        *(local.allocation(_memory_in_callee(local) if is_callee else Memory.AUTO) for local in (*code.locals, *flags)),
    )
    return ScriptBody(replace(signature, results=_results(type_)), opening, work)


def read_items(frame: Frame, arguments: Mapping[str, Value], type_: ValueType) -> None:
    """A stream's body, with a `Yield` for each of its own."""
    code, points = frame.code, itertools.count(1)

    def produce(item: Value) -> None:
        code.emit(Yield(next(points), tuple(leaves(values.coerced(item, type_, f"an item of {frame.source.name}")))))

    read_body(frame, arguments, produce)


def _stream(frame: Frame, arguments: Mapping[str, Value], signature: Signature, checks: Block) -> ScriptBody:
    code, type_ = frame.code, declared_result(frame.source)
    assert type_ is not None and code.callees is not None
    _check_flat(frame.source, type_)
    read_items(frame, arguments, type_)
    code.block = list(version_loops(code.block))
    built = machine.build_machine(code, signature)
    flags, work = _structured(code, built.body)
    calls_pipelines = any(body.signature.results is None for body in code.callees.bodies.values())
    signature = replace(signature, results=replace(_results(type_), state=built.state, calls_pipelines=calls_pipelines))
    opening = (
        *machine.caller_allocations(signature),
        If(eq(load(CAPACITY_BUFFER, INT32), 0), (*checks, Return())),
        *built.allocations,
        *(flag.allocation() for flag in flags),
    )
    return ScriptBody(signature, opening, work)


def read_routine(source: Source, arguments: Mapping[str, Value]) -> tuple[Routine, ValueType]:
    """The arguments are `spread`. The run-time values among them are variables, which become its parameters."""
    code = Code(None)
    frame = Frame(code, source)
    with deep_recursion(), blame(source.site):
        type_ = _stored_result(
            code, read_body(frame, parameters.check_shapes(frame, parameters.gathered(source, arguments)))
        )
        if type_ is None:
            raise ForgelineError(f"{source.name} returns nothing, so a pipeline or a kernel has no use for it")
        inputs = tuple(value for value in arguments.values() if isinstance(value, Expr))
        return as_routine(source.name, code, inputs, tuple(leaves(type_))), type_


def as_routine(name: str, code: Code, inputs: tuple[Expr, ...], results: tuple[Type, ...]) -> Routine:
    flags, work = _structured(code, code.block)
    variables = [local for local in code.locals if not local.shape]
    body = (
        *(local.allocation(Memory.STACK) for local in (*code.locals, *flags)),
        *(Store(local.name, (), const(0, local.type)) for local in variables),  # Idle lanes read them too.
        *work,
    )
    return Routine(name, inputs, results, body, tuple(code.constants.values()))
