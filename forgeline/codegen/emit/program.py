"""What the functions made from one module, for one machine, have in common."""

from __future__ import annotations

from forgeline.codegen.expand.rules import Expander
from forgeline.codegen.llvm.syntax import Value
from forgeline.codegen.llvm.unit import Unit
from forgeline.codegen.machine import Machine
from forgeline.codegen.regroup.statements import regroup
from forgeline.ir.module import Module
from forgeline.ir.stmt import Block
from forgeline.ir.types import Type

_GLOBAL_SPACE = 1
_VECTOR_BYTES = 64


def host_address(buffer: str) -> str:
    """The name that is bound to a buffer's memory."""
    return f"&{buffer}"


class Program:
    def __init__(self, module: Module, machine: Machine, unit: Unit | None = None) -> None:
        self.module = module
        self.unit = unit or Unit(machine)
        self.expansion = Expander(machine)
        self._constants = {host_address(constant.name): constant for constant in module.constants}
        self._alias_groups = _alias_groups(module)
        # Of the buffers in scope, which each allocation updates.
        self.element_types = {each.name: Type.parse(each.type) for each in module.signature.arguments if each.is_buffer}
        self.element_types.update((constant.name, constant.type) for constant in module.constants)

    def constant_address(self, name: str) -> Value | None:
        """The constant whose `host_address` has this name, if there is one."""
        if name not in self._constants:
            return None
        space = _GLOBAL_SPACE if self.unit.machine.family == "gpu" else 0
        return self.unit.data(self._constants[name].data + bytes(_VECTOR_BYTES), _VECTOR_BYTES, space)

    def regrouped(self, body: Block, machine: Machine) -> Block:
        return regroup(body, machine, [name for name, group in self._alias_groups.items() if len(group) > 1])

    def aliases(self, buffer: str) -> frozenset[str]:
        """The buffers that a store to this one may change."""
        return self._alias_groups.get(buffer) or frozenset((buffer,))

    def alias_tag(self, buffer: str) -> str:
        return self.unit.alias_tag(min(self.aliases(buffer)))


def _alias_groups(module: Module) -> dict[str, frozenset[str]]:
    groups: dict[str, frozenset[str]] = {}
    for argument in module.signature.arguments:
        names = (argument.name, *argument.may_overlap)
        group = frozenset(names).union(*(groups.get(name, ()) for name in names))
        groups.update(dict.fromkeys(group, group))
    return groups
