"""The exported functions of a solver. Each hands its work to the runtime, which calls the compiled steps."""

from __future__ import annotations

from forgeline.abi.mangle import Symbols
from forgeline.codegen.llvm.builder import Builder
from forgeline.codegen.llvm.syntax import Value, global_name, i32
from forgeline.codegen.llvm.unit import Unit
from forgeline.contract.solver_shape import ACTIONS, SolverShape

_SOLVER, _ARRAY, _COUNT = Value("ptr", "%solver"), Value("ptr", "%array"), Value("i32", "%count")


def define_solver(unit: Unit, shape: SolverShape, symbols: Symbols, description: Value) -> None:
    create, destroy, solve, *methods = symbols.solver

    def forward(symbol: str, result: str, callee: str, parameters: tuple[Value, ...], *further: Value) -> None:
        builder = Builder(unit)
        returned = builder.call(result, callee, *parameters, *further)
        builder.emit("ret void" if result == "void" else f"ret {returned}")
        builder.finish(result, symbol, parameters)

    builder = Builder(unit)
    metadata, step = builder.call("ptr", symbols.metadata), Value("ptr", global_name(symbols.argv))
    builder.emit(f"ret {builder.call('ptr', 'fl_rt_solver_create', description, metadata, step)}")
    builder.finish("ptr", create, ())
    forward(destroy, "void", "fl_rt_solver_destroy", (_SOLVER,))
    forward(solve, "i32", "fl_rt_solver_solve", (_SOLVER, Value("ptr", "%options"), Value("ptr", "%summary")))
    for symbol, method in zip(methods, shape.methods, strict=True):
        which = unit.string(method.name), i32(ACTIONS.index(method.action)), i32(method.owner)
        forward(symbol, "i32", "fl_rt_solver_move", (_SOLVER, _ARRAY, _COUNT), *which)
