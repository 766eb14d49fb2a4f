"""Do a job in this process, and turn whatever goes wrong into a result."""

from __future__ import annotations

import importlib

from forgeline.contract.jobs import (
    CompileJob,
    DiscoverJob,
    DispatchJob,
    EvaluateJob,
    ExtensionJob,
    Job,
    MeasureJob,
    NumbaJob,
    Result,
)
from forgeline.driver.failures import describe_exception

# By name, so that a worker that only evaluates never imports LLVM.
_HANDLERS: dict[type[Job], tuple[str, str]] = {
    DiscoverJob: ("forgeline.driver.evaluate", "discover"),
    EvaluateJob: ("forgeline.driver.evaluate", "evaluate"),
    NumbaJob: ("forgeline.driver.numba_kernels", "evaluate_kernels"),
    CompileJob: ("forgeline.driver.compile_jobs", "compile_variant"),
    DispatchJob: ("forgeline.driver.compile_jobs", "compile_dispatch"),
    ExtensionJob: ("forgeline.driver.compile_jobs", "write_extension"),
    MeasureJob: ("forgeline.tune.measure", "measure"),
}


def modules_for(job: Job) -> list[str]:
    return [_HANDLERS[type(job)][0]] if type(job) in _HANDLERS else []


def all_modules() -> list[str]:
    """That a build may need."""
    return [module for kind, (module, _) in _HANDLERS.items() if kind is not MeasureJob]


def perform(job: Job) -> Result:
    """Discovering and evaluating change the interpreter for good, so the process should end afterwards."""
    module, function = _HANDLERS[type(job)]
    try:
        result: Result = getattr(importlib.import_module(module), function)(job)
    except Exception as error:
        return Result(error=describe_exception(error))
    return result
