"""Values that are read from an input at a fixed place and that decide bounds, such as a radius or an offset.

    g[x] = f[x + offsets[0]]      ->      offsets.setting.0 = offsets[0];  g[x] = f[x + offsets.setting.0]

They are read before the arguments can be checked, so each read guards itself; the checks then report what it skipped.
"""

from __future__ import annotations

from collections.abc import Collection

from forgeline.contract.signature import Signature
from forgeline.ir.expr import Expr, Op, all_of, bitcast, le, load_if, lt, ne, var
from forgeline.ir.module import argument_dims, first_address
from forgeline.ir.stmt import Block, Let
from forgeline.ir.types import UINT64
from forgeline.ir.visit import rewrite
from forgeline.lang.pipeline.lowering.markers import Touch


class Settings:
    def __init__(self, signature: Signature) -> None:
        self._inputs = {argument.name for argument in signature.arguments if argument.role == "input"}
        self._variables: dict[Expr, Expr] = {}

    def lift(self, root: Expr, varying: Collection[str] = ()) -> Expr:
        """Put variables in place of the loads from inputs that do not depend on `varying`."""

        def lifted(expr: Expr) -> Expr:
            is_fixed = expr.free.isdisjoint(varying) and not any(arg.reads for arg in expr.args)
            if expr.op is not Op.LOAD or expr.data not in self._inputs or not is_fixed:
                return expr
            return self._variables.setdefault(expr, var(f"{expr.data}.setting.{len(self._variables)}", expr.type))

        return rewrite(root, lifted, lambda expr: expr.reads)

    def reads(self) -> Block:
        return tuple(Let(variable.data, _guarded(load)) for load, variable in self._variables.items())

    def touches(self) -> Block:
        return tuple(Touch(load.data, tuple((at, at) for at in load.args)) for load in self._variables)


def _guarded(load: Expr) -> Expr:
    dims = argument_dims(load.data, len(load.args))
    memory = bitcast(UINT64, first_address(load.data, dims))
    inside = [le(dim.min, at) & lt(at, dim.min + dim.extent) for dim, at in zip(dims, load.args, strict=True)]
    return load_if(load.data, load.type, all_of([ne(memory, 0), *inside]), *load.args)
