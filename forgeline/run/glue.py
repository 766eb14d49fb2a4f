"""Machine code in this process as a Python function, made by the same C glue that extensions use."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

from forgeline.contract.errors import ForgelineError
from forgeline.run.runtime_library import runtime

_ONE_ERROR_TYPE = 1
_LEAVE_ON_DEVICE = 2

# Unlike a plain foreign function, this kind holds the GIL and may raise.
_CreateFunction = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.py_object, ctypes.c_int)


class _Export(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("call", ctypes.c_void_p),
        ("metadata", ctypes.c_void_p),
        ("documentation", ctypes.c_char_p),
        ("step", ctypes.c_void_p),
    )


def python_function(
    argv: int, metadata: int, owner: object, *, step: int | None = None, leave_on_device: bool = False
) -> Callable[..., Any]:
    """Wrap the addresses of `name_argv` and `name_metadata`. The result keeps `owner` alive, and raises ForgelineError.

    With `leave_on_device`, a `Buffer` that the GPU writes is not waited for or copied back. A stream has a `step`.
    """
    create = _CreateFunction(("fl_py_create_function", runtime()))
    options = _ONE_ERROR_TYPE | (_LEAVE_ON_DEVICE if leave_on_device else 0)
    function: Callable[..., Any] = create(
        ctypes.byref(_Export(call=argv, metadata=metadata, step=step)), ForgelineError, owner, options
    )
    return function


@cache
def layout_function(name: str) -> Callable[..., None]:
    create = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_char_p, ctypes.py_object, ctypes.c_int)
    function: Callable[..., None] = create(("fl_py_layout_function", runtime()))(
        name.encode(), ForgelineError, _ONE_ERROR_TYPE
    )
    return function


@cache
def check_function() -> Callable[..., None]:
    """An extension's `cuda_check`."""
    create = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object, ctypes.c_int)
    function: Callable[..., None] = create(("fl_py_check_function", runtime()))(ForgelineError, _ONE_ERROR_TYPE)
    return function


def start_glue() -> None:
    """From now on the runtime's errors are left for Python to raise, and its printing goes to `sys.stdout`."""
    ctypes.PYFUNCTYPE(ctypes.c_int)(("fl_py_start", runtime()))()
