"""The job that runs a file of `@cuda.jit` kernels, and makes a definition of a launcher for each."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Sequence
from typing import Any

from forgeline.abi.launchers import launchers_header
from forgeline.abi.mangle import kernel_symbol
from forgeline.codegen.cuda.effects import unwritten_parameters
from forgeline.contract.errors import ForgelineError, Site, blame, suggestion
from forgeline.contract.jobs import NumbaJob, Result
from forgeline.contract.reads import text_digest
from forgeline.contract.signature import Argument
from forgeline.contract.target import Target
from forgeline.driver.evaluate import with_sources
from forgeline.driver.importing import prepare_numba
from forgeline.ir.outside import Outside
from forgeline.lang.definition import Definition
from forgeline.lang.outside.launcher import Launcher, data_positions


def evaluate_kernels(job: NumbaJob) -> Result:
    rule_site, target = Site(*job.rule_site), Target.parse(job.target)
    with blame(rule_site):
        prepare_numba()

    def define(modules: Sequence[str]) -> dict[str, bytes]:
        kernels = _kernels_in(modules)
        files: dict[str, bytes] = {}
        signatures = {}
        for name, (kernel, signature) in job.kernels.items():
            if kernel not in kernels:
                remedy = suggestion(kernel, kernels) or f"; the kernels there are: {', '.join(kernels) or 'none'}"
                raise ForgelineError(f"{', '.join(job.sources)} has no @cuda.jit kernel '{kernel}'{remedy}", rule_site)
            definition = Definition(_launcher(name, kernels[kernel], signature, target), target)
            text, sites = definition.dumps()
            files |= {f"{name}.definition": text.encode(), f"{name}.sites": sites.encode()}
            signatures[name] = definition.signature
        return files | {"c_header": launchers_header(signatures, job.namespace).encode()}

    return with_sources(job.sources, job, rule_site, define)


def _kernels_in(modules: Sequence[str]) -> dict[str, Any]:
    from forgeline.lang.outside import numba_bridge

    loaded = [sys.modules[name] for name in modules if name in sys.modules]
    return {name: value for module in loaded for name, value in vars(module).items() if numba_bridge.is_kernel(value)}


def _launcher(name: str, kernel: Any, signature: str, target: Target) -> Launcher:
    from forgeline.lang.outside import numba_bridge

    parameters, code, most_registers = numba_bridge.compile_kernel(kernel, signature)
    modules = code.modules(name)
    unwritten = unwritten_parameters(modules, name)
    written = tuple(array for array, position in data_positions(parameters).items() if position not in unwritten)
    arguments = [Argument(each.name, "inout" if each.layout else "scalar", each.type) for each in parameters]
    symbol = kernel_symbol([name], arguments, text_digest("".join(modules)))
    objects = code.objects(symbol, target)
    outside = Outside(symbol, numba_bridge.site_of(kernel), device_objects=objects, most_registers=most_registers)
    return Launcher(parameters, written, outside, inspect.getdoc(kernel.py_func) or "")
