"""`numba_device`: one of our functions, as a device function in a kernel written for numba-cuda."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from forgeline.abi.mangle import kernel_symbol
from forgeline.contract.errors import blame
from forgeline.contract.reads import text_digest
from forgeline.contract.signature import Argument, Signature
from forgeline.contract.target import Target
from forgeline.ir import expr as ir
from forgeline.ir.module import Module
from forgeline.ir.stmt import Store
from forgeline.ir.types import Type
from forgeline.ir.visit import find
from forgeline.lang import hook, promotion, routines
from forgeline.lang.expr import to_ir, wrap
from forgeline.lang.records import Writer
from forgeline.lang.sites import user_site, wrong_type

# Only the passes see it. The code is for any GPU, whatever the host.
_TARGET = Target("x86", 64, "linux", frozenset())


def numba_device(function: Callable[..., object], signature: object, /, **params: object) -> Any:
    """Something that a `@cuda.jit` kernel can call on scalars: `signature` is like "int32(float32, float32)".

    `function` is an `@fl.function`, or any Python that makes an expression from expressions; it is also given `params`.
    """
    if not callable(function):
        wrong_type("The function", "an @fl.function, or a Python function of expressions", function)
    name = getattr(function, "__name__", "function")
    with blame(user_site()):
        from forgeline.lang.outside import numba_bridge

        result, types = numba_bridge.scalar_types(name, signature)
        scalars = [Argument(f"argument{position}", "scalar", type_) for position, type_ in enumerate(types)]
        value = function(*(wrap(ir.var(scalar.name, Type.parse(scalar.type))) for scalar in scalars), **params)
        stored = promotion.cast(Type.parse(result), to_ir(value, f"the result of {name}"))
        arguments = Signature((*scalars, Argument("result", "output", result)))
        called = {routine.name: routine for call in find(stored, ir.Op.CALL) if (routine := routines.called_by(call))}
        module = Module(name, _TARGET, arguments, (Store("result", (), stored),), routines=tuple(called.values()))
        writer = Writer()
        symbol = kernel_symbol([name], scalars, text_digest(repr([writer.write(stored), writer.table])))
        return numba_bridge.declare_device_function(symbol, signature, hook.device_function(module, symbol))
