"""`extern` and `numba_function`: functions of other compilers, as things that expressions can call."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Sequence
from typing import Any

from forgeline.contract.errors import Site, blame
from forgeline.contract.frozen import frozen
from forgeline.ir import expr as ir
from forgeline.ir import types as ir_types
from forgeline.ir.module import Routine, result_buffer
from forgeline.ir.outside import Outside
from forgeline.ir.stmt import Store
from forgeline.lang import promotion
from forgeline.lang.expr import as_number, show, to_ir, wrap
from forgeline.lang.outside.declared import always, declarations, declare
from forgeline.lang.sites import fail, user_site, wrong_type
from forgeline.lang.types import Type, value_type


@frozen
class Extern:
    """Called on expressions, tiles or an element kernel's scalars, it gives one of those."""

    _name: str
    _result: ir_types.Type | None
    _parameters: tuple[ir_types.Type, ...]
    _is_pure: bool = False
    _carrier: ir_types.Type | None = None  # The type that the result comes back in, if that is another.

    def _call(self, arguments: Sequence[ir.Expr]) -> ir.Expr:
        """The arguments have the parameters' types. Without a result, the call is an int32 0."""
        result = self._result or ir_types.INT32
        return ir.cast(result, ir.call(self._name, self._carrier or result, *arguments, pure=self._is_pure))

    def _routine(self) -> Routine:
        """The call, as tile and element kernels make it."""
        if self._result is None:
            fail(f"{self._name} returns nothing, so a kernel has no use for it.")
        variables = tuple(ir.var(f"argument{at}$", type_) for at, type_ in enumerate(self._parameters))
        return Routine(self._name, variables, (self._result,), (Store(result_buffer(0), (), self._call(variables)),))

    def _check_count(self, arguments: Sequence[object]) -> None:
        if len(arguments) != len(self._parameters):
            fail(f"{self._name} takes {len(self._parameters)} arguments, but is given {len(arguments)}.")

    def __call__(self, *arguments: Any) -> Any:
        self._check_count(arguments)
        if own := [each for each in arguments if hasattr(type(each), "_fl_call")]:
            return own[0]._fl_call(self, arguments, {})
        return wrap(self._call([self._converted(position, value) for position, value in enumerate(arguments)]))

    def _converted(self, position: int, value: object) -> ir.Expr:
        type_, number = self._parameters[position], as_number(value)
        if isinstance(value, str) and type_ is ir_types.HANDLE:
            return ir.string(value)
        if number is not None and (type_.is_float or (type_.is_integer and type_.wrap(number) == number)):
            return ir.const(number, type_)
        given = to_ir(value, f"argument {position} of {self._name}")
        converted = promotion.lossless_cast(type_, given)
        if converted is None:
            fail(
                f"Argument {position} of {self._name} must be {type_}, but is {show(given)}, of type {given.type}. "
                "Use an explicit cast."
            )
        return converted


def _c_type(name: str, type_: Type) -> ir_types.Type:
    scalar = value_type(type_)
    if scalar.is_float and scalar.bits == 16:
        fail(f"{name} cannot pass {scalar}, which C compilers do not agree on. Pass its bits as a UInt(16).")
    return scalar


def extern(name: str, result: Type | None, parameters: Sequence[Type], *, pure: bool = False) -> Extern:
    """Declare a C function, with None for a `void` result. The link, or for the JIT the process, must supply it.

    `pure` promises that it has no effect and that its result depends on its arguments alone, so that calls may be
    merged, moved and dropped.
    """
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        fail(f"{name!r} is not the name of a C function.")
    if not isinstance(parameters, list | tuple):
        wrong_type(f"The parameters of {name}", "a list of types", parameters)
    if pure and result is None:
        fail(f"{name} returns nothing, so it cannot be pure.")
    types = tuple(_c_type(name, each) for each in parameters)
    function = Extern(name, None if result is None else _c_type(name, result), types, pure)
    refusal = f"the C function {name} cannot be called inside a GPU kernel; compute that stage on the CPU"
    declare(name, always(Outside(name, user_site(), is_raw=True, returns_nothing=not result, device_refusal=refusal)))
    return function


def numba_function(function: object, signature: object) -> Extern:
    """Call a function written for numba or numba-cuda, on scalars: `signature` is like "float32(float32, int32)".

    It must have no effect. numba-cuda compiles it for GPU kernels, and numba for this machine's CPU.
    """
    site: Site | None = user_site()
    with blame(site):
        from forgeline.lang.outside import numba_bridge

        plain = numba_bridge.python_function(function)
        if plain is None:
            wrong_type("The function", "a Python function, or one under @cuda.jit or @njit", function)
        result, parameters = numba_bridge.scalar_types(plain.__name__, signature)
    if len(parameters) != plain.__code__.co_argcount:
        fail(
            f"{plain.__name__} takes {plain.__code__.co_argcount} arguments, but its signature gives {len(parameters)}."
        )
    stem = "numba_" + re.sub(r"\W", "_", plain.__name__, flags=re.ASCII)
    candidates = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
    name = next(candidate for candidate in candidates if candidate not in declarations())
    declare(name, functools.cache(functools.partial(numba_bridge.compile_function, function, signature, name, site)))
    carrier = ir_types.UINT8 if result == "bool" else None
    return Extern(name, ir_types.Type.parse(result), tuple(map(ir_types.Type.parse, parameters)), True, carrier)
