"""Compile a definition and call it in this process."""

from __future__ import annotations

import collections.abc
import ctypes
from typing import TYPE_CHECKING, Any

from forgeline.abi.mangle import symbols
from forgeline.codegen.jit import load
from forgeline.contract.errors import ForgelineError
from forgeline.contract.frozen import frozen
from forgeline.contract.host import host_target
from forgeline.contract.signature import Signature
from forgeline.contract.target import Target
from forgeline.driver.compile import compile_definition
from forgeline.run.glue import python_function, start_glue
from forgeline.run.runtime_library import runtime, runtime_symbols

if TYPE_CHECKING:
    from forgeline.lang.definition import Definition

Function = collections.abc.Callable[..., Any]

# The user's name for a function could be that of one which its code calls, such as `floor`.
_SYMBOL = "fl_jit_function"


@frozen
class Callable:
    """Takes the signature's arguments by position or name, and `stream=`. A failing call raises ForgelineError."""

    signature: Signature
    call: Function  # The same as calling this object, without a Python frame.
    enqueue: Function  # Leaves a `Buffer` that the GPU writes on the device, and does not wait for it.

    def __call__(self, /, *arguments: object, **keywords: object) -> Any:
        return self.call(*arguments, **keywords)


def jit(definition: Definition, name: str) -> Callable:
    """Compile for the definition's target, which this machine must be able to run."""
    check_runs_here(definition.target)
    _check_externs(definition, name)
    compiled = compile_definition(definition, name, symbol=_SYMBOL)["object"]
    return load_object(compiled, definition.signature, _SYMBOL, definition.target)


def _check_externs(definition: Definition, name: str) -> None:
    for callee in definition.outside:
        if callee.is_raw and callee.name not in runtime_symbols() and not hasattr(ctypes.CDLL(None), callee.name):
            raise ForgelineError(
                f"{name} calls the C function {callee.name}, which this process does not have; "
                "load its library first, with ctypes.CDLL(path, ctypes.RTLD_GLOBAL)",
                callee.site,
            )


def load_object(compiled: bytes, signature: Signature, symbol: str, target: Target) -> Callable:
    """Load an object that exports `symbol` and its companions."""
    names = symbols(signature, symbol, "", target)
    code = _LoadedCode(compiled, names.argv, names.metadata)
    if signature.solver:
        made = _solver_class(signature, names.solver, code)
        return Callable(signature, made, made)
    step = code.address(names.step) if signature.state else None
    call, enqueue = (
        python_function(code.argv, code.metadata, code, step=step, leave_on_device=stays) for stays in (False, True)
    )
    if target.has("profile"):
        return Callable(signature, _reporting_profile(call), _reporting_profile(enqueue))
    return Callable(signature, call, enqueue)


def _solver_class(signature: Signature, entry_points: tuple[str, ...], code: _LoadedCode) -> Function:
    from forgeline.abi import solver_class, solvers

    start_glue()
    addresses = [*map(runtime_symbols().__getitem__, solver_class.RUNTIME_FUNCTIONS), *map(code.address, entry_points)]
    return solver_class.solver_class(*solvers.class_arguments(signature, code.name), addresses, ForgelineError, code)


def check_runs_here(target: Target) -> None:
    host = host_target()
    if not target.is_same_kind(host) or not target.cpu_features <= host.cpu_features:
        raise ForgelineError(f"code for {target} cannot run on this machine, which is {host}. Compile it to a file.")


class _Metadata(ctypes.Structure):
    """The start of an `fl_metadata_t`."""

    _fields_ = (("numbers", ctypes.c_int32 * 2), ("arguments", ctypes.c_void_p), ("name", ctypes.c_char_p))


class _LoadedCode:
    def __init__(self, compiled: bytes, argv_symbol: str, metadata_symbol: str) -> None:
        self._library = load(compiled, symbols=runtime_symbols())
        self.address = self._library.address
        self.argv = self._library.address(argv_symbol)
        self.metadata = self._library.address(metadata_symbol)
        self._identity = ctypes.c_void_p(ctypes.CFUNCTYPE(ctypes.c_void_p)(self.metadata)())
        self.name = (_Metadata.from_address(self._identity.value or 0).name or b"").decode()
        self._forget = runtime().fl_rt_cache_forget

    def __del__(self) -> None:
        if hasattr(self, "_forget"):
            self._forget(self._identity)


def _reporting_profile(function: Function) -> Function:
    def run_and_report(*arguments: object, **keywords: object) -> Any:
        try:
            result = function(*arguments, **keywords)
            runtime().fl_profile_report()
            return result
        finally:
            runtime().fl_profile_reset()

    return run_and_report
