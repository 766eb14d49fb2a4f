"""Flat modules written by hand, and ways to run them."""

import numpy as np

from forgeline.codegen.artifacts import Artifacts
from forgeline.contract.host import host_target
from forgeline.contract.signature import Argument, Signature
from forgeline.ir.interpreter import run_module
from forgeline.ir.module import Module
from forgeline.ir.verifier import verify
from forgeline.run.callable import load_object


def scalar(name, type_):
    return Argument(name, "scalar", type_.name)


def source(name, type_):
    return Argument(name, "input", type_.name, 1)


def result(name, type_, **more):
    return Argument(name, "inout", type_.name, 1, **more)


def module_of(arguments, *body, target=None, **more):
    module = Module("subject", target or host_target(), Signature(tuple(arguments)), body, is_flat=True, **more)
    verify(module)
    return module


def compiled(module):
    return load_object(Artifacts(module).host.object(), module.signature, module.name, module.target)


def copies(arguments):
    return [each.copy() if isinstance(each, np.ndarray) else each for each in arguments]


def assert_runs_as_interpreted(module, *arguments, build=compiled):
    """Returns the arguments as the compiled code left them."""
    expected, actual = copies(arguments), copies(arguments)
    run_module(module, expected)
    build(module)(*actual)
    for argument, ours, theirs in zip(module.signature.arguments, actual, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, err_msg=argument.name)
    return actual
