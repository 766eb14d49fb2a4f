"""What functions, streams, kernels and solvers have in common: each is a generator that this process can also run."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping
from types import FunctionType
from typing import Any, cast

from forgeline.contract.host import with_local_gpus
from forgeline.lang.callable import Callable
from forgeline.lang.definition import Definition
from forgeline.lang.descriptor import Descriptor
from forgeline.lang.registry import Entry
from forgeline.lang.sites import user_site
from forgeline.lang.target import compiler_target

_TARGET_VARIABLE = "HL_JIT_TARGET"


def is_on_gpu(array: object) -> bool:
    is_cuda = getattr(array, "is_cuda", None)
    return hasattr(array, "__cuda_array_interface__") if is_cuda is None else bool(is_cuda)


class Decorated:
    """`defined` is the function or class as it was written, if there is one. `py_func` has the function."""

    py_func: Any = None

    def __init__(self, kind: str, entry: Entry, defined: object = None) -> None:
        if isinstance(defined, FunctionType):
            functools.update_wrapper(cast(Any, self), defined)
            self.py_func = defined
        self._kind, self._fl_entry, self._defined = kind, entry, defined
        self._compiled: dict[object, Any] = {}

    def __repr__(self) -> str:
        return f"<forgeline {self._kind} {self._fl_entry.name}>"

    @property
    def descriptor(self) -> Descriptor:
        return Descriptor(self._fl_entry, self._defined)

    def compile_to_callable(self, target: object = None, generator_params: Mapping[str, object] | None = None) -> Any:
        """Compile in this process, by default for the host."""
        return self._load(self._define(target, dict(generator_params or {})), None)

    def _define(self, target: object, params: Mapping[str, object]) -> Definition:
        sites = dict.fromkeys(params, user_site())
        return self._fl_entry.define(compiler_target(target, _TARGET_VARIABLE), params, sites)

    def _load(self, definition: Definition, arguments: Mapping[str, object] | None) -> Any:
        """`arguments` are those of the call that needs it, if one does."""
        return Callable(definition, self._fl_entry.function_name)

    def _compiled_for(
        self, params: Mapping[str, object], arguments: Mapping[str, object], target: object = None
    ) -> Any:
        """Compile once for each target and set of params. The target gains CUDA if an argument is on the GPU."""
        needs_gpu = any(map(is_on_gpu, arguments.values()))
        key = os.environ.get(_TARGET_VARIABLE) if target is None else str(target), needs_gpu, repr(params)
        if key not in self._compiled:
            chosen = compiler_target(target, _TARGET_VARIABLE)
            if needs_gpu and not chosen.has("cuda"):
                chosen = with_local_gpus(chosen.with_features("cuda"))
            self._compiled[key] = self._load(self._define(chosen, params), arguments)
        return self._compiled[key]
