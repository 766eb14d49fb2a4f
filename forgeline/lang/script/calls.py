"""Reading calls: of other Python, which is inlined, and of what is compiled apart."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Mapping, Sequence
from types import FunctionType
from typing import Any

from forgeline.contract.errors import ForgelineError, blame
from forgeline.contract.signature import Argument, Signature
from forgeline.ir.expr import ZERO, Expr, Op, address_of, call, eq, select
from forgeline.ir.stmt import Assert, Evaluate, Fault
from forgeline.ir.types import HANDLE, INT32, Type
from forgeline.ir.visit import find
from forgeline.lang import callable as native
from forgeline.lang.fragments import Fragment
from forgeline.lang.outside.calls import Extern
from forgeline.lang.registry import Entry
from forgeline.lang.script import arrays, parameters, scalars, values
from forgeline.lang.script.annotations import item_annotation, leaves, optional_type, scalar_type, tensor_use
from forgeline.lang.script.arrays import View
from forgeline.lang.script.code import Callees, Code
from forgeline.lang.script.compiled import Compiled
from forgeline.lang.script.expressions import Expressions, at_once
from forgeline.lang.script.flow import Discard
from forgeline.lang.script.frame import Frame
from forgeline.lang.script.iteration import Consumer, Items
from forgeline.lang.script.library import LIBRARY, PURE_BUILTINS
from forgeline.lang.script.more_maths import WRITTEN_OUT
from forgeline.lang.script.scalars import Value, describe
from forgeline.lang.script.source import Source
from forgeline.lang.script.statements import Statements
from forgeline.lang.tunables import register_tunable

_MOST_NESTED_CALLS = 24


def read_body(frame: Frame, arguments: Mapping[str, Value], consume: Consumer | None = None) -> Value:
    """The arguments' shapes have been checked. Returns the function's result."""
    parameters.bind(frame, arguments)
    with blame(frame.source.site):
        declared = None if consume else optional_type(frame.source.annotation("return"))
    return Statements(frame, Expressions(frame, read_call), consume).function(declared)


def read_call(frame: Frame, callee: Value, args: list[Value], keywords: dict[str, Value]) -> Value:
    code = frame.code
    if isinstance(callee, Compiled):
        return _python(frame, callee._source, parameters.matched(callee._source, args, keywords), callee)
    if isinstance(callee, Extern):
        return _extern(code, callee, args, keywords)
    if isinstance(entry := getattr(callee, "_fl_entry", None), Entry):
        return _pipeline(code, entry, args, keywords)
    if callee is register_tunable or (isinstance(callee, type) and issubclass(callee, Fragment)):
        return at_once(callee, *args, **keywords)
    home, name = str(getattr(callee, "__module__", "")).partition(".")[0], getattr(callee, "__name__", "")
    is_pure = home == "math" or (home == "builtins" and callee in PURE_BUILTINS)
    if is_pure and values.is_known((*args, *keywords.values())):
        return at_once(callee, *args, **keywords)
    if builtin := LIBRARY.get((home, name)):
        at_once(inspect.signature(builtin).bind, code, *args, **keywords)
        return builtin(code, *args, **keywords)
    if home == "math" and name in WRITTEN_OUT:
        return _written_out(frame, WRITTEN_OUT[name], args, keywords)
    if (type_ := scalar_type(callee)) and len(args) == 1 and not keywords:
        return scalars.converted(args[0], type_)
    if isinstance(callee, FunctionType) and home not in ("forgeline", "numpy", *sys.stdlib_module_names):
        return _helper(frame, callee, args, keywords)
    if isinstance(callee, native.Callable):
        raise ForgelineError("a Callable is compiled already; call the kernel, or fl.function(the generator's class)")
    remedies = {"forgeline": "; convert with int(), float() or np.uint8()", "numpy": "; for scalars there is `math`"}
    label = "a function of pipelines" if home == "forgeline" else name or describe(callee)
    raise ForgelineError(f"{label} cannot be called in compiled Python{remedies.get(home, '')}")


def _helper(frame: Frame, callee: Any, args: list[Value], keywords: dict[str, Value]) -> Value:
    source = frame.code.sources[callee] = frame.code.sources.get(callee) or Source(callee)
    return _python(frame, source, parameters.matched(source, args, keywords), None)


def _written_out(frame: Frame, callee: Any, args: list[Value], keywords: dict[str, Value]) -> Value:
    try:
        return _helper(frame, callee, args, keywords)
    except ForgelineError as error:  # The place to blame is the user's call.
        raise ForgelineError(f"in math.{callee.__name__}: {error.message}") from None


def _python(caller: Frame, source: Source, arguments: dict[str, Value], compiled: Compiled | None) -> Value:
    code = caller.code
    is_recursive = any(each.function is source.function for each in (*caller.callers, caller.source))
    if source.is_generator and is_recursive:
        raise ForgelineError(f"a stream cannot be recursive, as {source.name} is here; keep a stack in a local array")
    if compiled and code.callees and not source.is_generator and (is_recursive or not compiled._inline):
        return _apart(code, code.callees, compiled, arguments)
    if is_recursive:
        remedy = "that cannot be inlined in a pipeline or a kernel" if compiled else "mark it with @fl.function"
        raise ForgelineError(f"{source.name} is recursive; {remedy}")
    if len(caller.callers) >= _MOST_NESTED_CALLS:
        raise ForgelineError(f"calls can be inlined {_MOST_NESTED_CALLS} deep; use @fl.function(inline=False)")
    given = {name: values.held(code, value, name) for name, value in arguments.items()}

    def run(consume: Consumer | None = None) -> Value:
        frame = Frame(code, source, caller)
        return read_body(frame, parameters.check_shapes(frame, given), consume and _typed(source, consume))

    return Items(run) if source.is_generator else run()


def _typed(source: Source, consume: Consumer) -> Consumer:
    type_ = optional_type(item_annotation(source.annotation("return")))
    return lambda item: consume(values.coerced(item, type_, f"an item of {source.name}") if type_ else item)


def _extern(code: Code, callee: Extern, args: list[Value], keywords: dict[str, Value]) -> Expr | None:
    if keywords or len(args) != len(callee._parameters):
        raise ForgelineError(f"{callee._name} takes {len(callee._parameters)} arguments, by position")
    passed = [
        value.address if isinstance(value, View) and type_ is HANDLE else _scalar(value, type_, callee._name)
        for value, type_ in zip(args, callee._parameters, strict=True)
    ]
    if callee._result is None:
        code.emit(Evaluate(callee._call(passed)))
        return None
    result = code.variable("result", callee._result)
    code.store(result, callee._call(passed))
    return result


def _scalar(value: Value, type_: Type, callee: str) -> Expr:
    converted: Expr = values.coerced(value, type_, f"an argument of {callee}")
    return converted


def _apart(code: Code, callees: Callees, compiled: Compiled, arguments: dict[str, Value]) -> Value:
    source = compiled._source
    params = {name: arguments.pop(name) for name in source.params}
    if not values.is_known(tuple(params.values())):
        raise ForgelineError(f"the params of {source.name} must be constants")
    for name, value in arguments.items():
        if use := tensor_use(source.annotation(name)):
            params[f"{name}.type"] = parameters.checked_tensor(source, name, use, value).type
    signature, result_type = compiled._interface(params)
    symbol, is_new = callees.symbol(source.name, (source.function, repr(params)))
    if is_new:
        callees.bodies[symbol] = compiled._body_apart(params, callees)
    results = () if result_type is None else values.variables(code, "result", result_type)
    _call(
        code,
        symbol,
        source.name,
        signature,
        [*parameters.spread(source, arguments).values(), code.call_depth + 1],
        leaves(results),
    )
    return None if result_type is None else results


def _pipeline(code: Code, entry: Entry, args: list[Value], keywords: dict[str, Value]) -> None:
    if code.callees is None:
        raise ForgelineError("a function that a pipeline or a kernel calls cannot itself call a pipeline")
    params = {param.name: keywords.pop(param.name) for param in entry.params if param.name in keywords}
    if not values.is_known(tuple(params.values())):
        raise ForgelineError(f"the params of {entry.name} must be constants")
    named = dict(zip((argument.name for argument in entry.arguments), args, strict=False)) | keywords
    for name, value in named.items():
        if isinstance(value, View):
            implied = {f"{name}.type": value.type.name, f"{name}.dim": len(value.axes)}
            params |= {key: implied[key] for key in implied.keys() & entry.missing_params}
    definition = entry.define(code.callees.target, params)
    later = [argument.name for argument in definition.signature.arguments[len(args) :]]
    if sorted(later) != sorted(keywords) or len(args) > len(definition.signature.arguments):
        names = ", ".join(argument.name for argument in definition.signature.arguments)
        raise ForgelineError(f"{entry.name} takes the arguments {names}")
    symbol, _ = code.callees.symbol(entry.name, (entry.name, definition.identity))
    code.callees.bodies[symbol] = definition.body
    _call(code, symbol, entry.name, definition.signature, [*args, *map(keywords.get, later)], [])


def _passed(code: Code, callee: str, argument: Argument, value: Value) -> Expr:
    if not argument.is_buffer:
        return _scalar(value, Type.parse(argument.type), callee)
    if not isinstance(value, View) or (value.type.name, len(value.axes)) != (argument.type, argument.dimensions):
        wanted = f"an array with {argument.dimensions} axes of {argument.type}"
        raise ForgelineError(f"argument '{argument.name}' of {callee} must be {wanted}")
    if argument.is_written and not value.is_writable:
        raise ForgelineError(f"{callee} writes '{argument.name}', but is given an array that is read-only")
    return arrays.descriptor(code, value)


def _call(code: Code, symbol: str, name: str, signature: Signature, args: list[Value], results: Sequence[Expr]) -> None:
    passed = [_passed(code, name, argument, value) for argument, value in zip(signature.arguments, args, strict=True)]
    lent = find(passed, Op.ADDRESS)
    passed = [code.hold(each, "argument") for each in passed]
    for result in results:
        code.emit(Discard(result.data))
    status = code.variable("status", INT32)
    code.store(status, call(symbol, INT32, *passed, *(address_of(each.data) for each in results)))
    uses_device = signature.results is None and code.callees is not None and code.callees.target.has("cuda")
    for argument, descriptor in zip(signature.arguments, passed, strict=True):
        if argument.is_buffer and uses_device:
            settle = "fl_buffer_copy_to_host" if argument.is_written else "fl_buffer_device_sync"
            for function in (settle, "fl_buffer_device_free"):
                code.store(status, select(eq(status, ZERO), code.hold(call(function, INT32, descriptor)), status))
    for address in lent:  # An allocation ends after its last mention, and the calls reached these indirectly.
        code.emit(Evaluate(address))
    code.emit(Assert(eq(status, ZERO), Fault.EXTERN, (), code=status))
