"""A function or a stream that has been read, as the body of a `Definition`."""

from __future__ import annotations

from forgeline.contract.frozen import frozen
from forgeline.contract.signature import Signature
from forgeline.contract.target import Target
from forgeline.ir.expr import TRUE, all_of, eq
from forgeline.ir.module import Constant, Module, shape_var
from forgeline.ir.stmt import Block, If, While
from forgeline.ir.visit import walk
from forgeline.lang.definition import Body


@frozen
class Callee:
    symbol: str
    name: str
    body: Body


@frozen
class ScriptBody:
    signature: Signature
    opening: Block  # The checks of the arguments, and the allocations.
    work: Block
    constants: tuple[Constant, ...] = ()
    callees: tuple[Callee, ...] = ()
    abi_tags: tuple[str, ...] = ()

    def lower(self, name: str, target: Target) -> Module:
        return Module(
            name,
            target,
            self.signature,
            self.opening + self._versioned(),
            self.constants,
            abi_tags=self.abi_tags,
            callees=tuple((each.symbol, each.body.lower(each.name, target)) for each in self.callees),
            is_scheduled=False,
        )

    def _versioned(self) -> Block:
        """Any strides will do, but loops can be vectorised only in the copy where each last axis is dense."""
        arrays = [argument.name for argument in self.signature.arguments if argument.dimensions]
        is_dense = all_of(eq(shape_var(name, "stride", 0), 1) for name in arrays)
        if is_dense is TRUE or not any(isinstance(stmt, While) for stmt in walk(self.work)):
            return self.work
        return (If(is_dense, self.work, self.work),)
