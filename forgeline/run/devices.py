"""The runtime's devices, for a `Buffer` that is sent to one outside a call."""

from __future__ import annotations

import ctypes

from forgeline.contract.target import Target
from forgeline.run.glue import start_glue
from forgeline.run.runtime_library import runtime, runtime_symbols


def device_interface(target: Target) -> int:
    """The address of the table of operations on the target's CUDA device, real or emulated."""
    start_glue()
    driver = runtime_symbols()["fl_rt_emulated_driver" if target.has("cuda_emulated") else "fl_rt_cuda_driver"]
    find = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(("fl_rt_device_interface", runtime()))
    return int(find(driver))
