"""A module's body as a PTX function that another compiler's kernels can call.

It has numba's convention: the address of the result comes first, and it returns 0 or the code of a failed check.
"""

from __future__ import annotations

from forgeline.codegen.cuda import kernel as kernels
from forgeline.codegen.cuda.ptx import assembly_of, start_function
from forgeline.codegen.emit.program import Program, host_address
from forgeline.codegen.llvm.syntax import Value, i32
from forgeline.codegen.machine import gpu_machine
from forgeline.ir.depth import deep_recursion
from forgeline.ir.expr import var
from forgeline.ir.module import Kernel, Module
from forgeline.ir.types import Type

_RESULT = Value("ptr", "%result")


def device_function_ptx(module: Module, symbol: str) -> str:
    """The module is flat. Its arguments are scalars, and then a buffer of no dimensions for the result."""
    *scalars, result = module.signature.arguments
    program = Program(module, gpu_machine(module.target))
    variables = tuple(var(scalar.name, Type.parse(scalar.type)) for scalar in scalars)
    fn, parameters = start_function(program, Kernel(symbol, variables, (), module.body))
    status = fn.slot("i32")
    fn.store(i32(0), status)
    fn.bind(kernels.FAULT_FLAG, status)
    fn.bind(host_address(result.name), _RESULT)
    with deep_recursion():
        fn.block(program.regrouped(module.body, program.unit.machine))
    fn.emit(f"ret {fn.load('i32', status)}")
    fn.finish("i32", symbol, [_RESULT, *parameters])
    return assembly_of(program)
