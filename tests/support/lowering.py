"""A pipeline's IR before and after the passes, and what it does when run."""

import numpy as np

import forgeline as fl
from forgeline.ir.expr import Op
from forgeline.ir.interpreter import run_module
from forgeline.ir.verifier import verify
from forgeline.ir.visit import all_exprs, find, walk
from forgeline.lower.passes import run_passes


def scheduled(func, target="host"):
    return func.compile_to_module(func.infer_arguments(), "f", fl.Target(target))._definition.lower("f")


def lowered(func, target="host"):
    return run_passes(scheduled(func, target), lambda _name, module, _seconds: verify(module))


def statements(block, kind):
    return [stmt for stmt in walk(block) if isinstance(stmt, kind)]


def vector_loads(block, buffer):
    return [load for load in find(all_exprs(block), Op.LOAD) if load.data == buffer and load.type.lanes > 1]


def assert_computes(func, inputs, expected, target="host"):
    """Both in the interpreter, which checks every access, and compiled. Returns the lowered module."""
    module = lowered(func, target)
    compiled = func.compile_to_callable(func.infer_arguments(), fl.Target(target))
    for run in (lambda *arguments: run_module(module, arguments), compiled):
        output = np.zeros_like(expected)
        run(*inputs, output)
        np.testing.assert_array_equal(output, expected)
    return module


def pixels(*shape, dtype=np.int32, seed=0):
    return np.random.default_rng(seed).integers(0, 100, shape).astype(dtype)
