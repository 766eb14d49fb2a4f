"""What a solver's header, its Python class and the runtime know of it. `runtime/solver/shape.h` is the C side.

The compiled function of a solver runs one step of the method on the runtime's arrays; the runtime does the rest.
"""

from __future__ import annotations

import enum
from typing import Literal, NamedTuple

from forgeline.contract.frozen import frozen


class Kind(enum.IntEnum):
    """How factor i reaches an operand. The first four are variables."""

    SHARED = 0  # By an array of indices.
    FIRST = 1  # Element i; the next operand is the SECOND of the pair.
    SECOND = 2  # Element i + 1.
    UNIQUE = 3  # Element 0.
    SEQUENTIAL = 4  # Constant i.
    INDEXED = 5  # A constant from a table, by an array of indices.
    UNIFORM = 6  # The one constant.


@frozen
class PoolShape:
    """The variables of one class. The last three count the scalars that the runtime provides for each."""

    name: str
    size: int
    stride: int
    work: int
    row: int


@frozen
class Operand:
    name: str
    code: int  # A `Kind`.
    size: int
    stride: int
    pool: int = -1
    kept: int = 0  # The scalars that are stored for each factor, in the order of this variable.

    @property
    def kind(self) -> Kind:
        return Kind(self.code)

    @property
    def is_variable(self) -> bool:
        return self.pool >= 0


@frozen
class FactorShape:
    name: str
    operands: tuple[Operand, ...]


class Method(NamedTuple):
    """One of the functions that move an array in or out. The runtime knows it by its action and its owner."""

    name: str
    action: Literal["set", "get", "fix", "indices", "constants"]
    owner: int  # A pool, or an operand as counted through all the factors.
    width: int  # The scalars of an element; 0 for indices.
    doc: str


ACTIONS = ("set", "get", "fix", "indices", "constants")


@frozen
class SolverShape:
    type: str
    lanes: int  # How many factors run side by side.
    pools: tuple[PoolShape, ...]
    factors: tuple[FactorShape, ...]
    is_on_device: bool = False

    @property
    def methods(self) -> list[Method]:
        methods = []
        for at, pool in enumerate(self.pools):
            name = pool.name
            methods += [
                Method(f"set_{name}", "set", at, pool.size, f"Give every {name} its value, and so their number."),
                Method(f"get_{name}", "get", at, pool.size, f"The present value of every {name}."),
                Method(f"fix_{name}", "fix", at, 0, f"Hold these of the {name}s still, and free all the others."),
            ]
        operands = [(factor, operand) for factor in self.factors for operand in factor.operands]
        for at, (factor, operand) in enumerate(operands):
            name, what = f"set_{factor.name}_{operand.name}", f"{operand.name} of each {factor.name}"
            if operand.kind is Kind.SHARED:
                methods.append(Method(name, "indices", at, 0, f"Which {self.pools[operand.pool].name} is the {what}."))
            elif not operand.is_variable:
                methods.append(Method(name, "constants", at, operand.size, _CONSTANT_DOCS[operand.kind].format(what)))
            if operand.kind is Kind.INDEXED:
                methods.append(Method(f"{name}_indices", "indices", at, 0, f"Which row of that table is the {what}."))
        return methods


_CONSTANT_DOCS = {
    Kind.SEQUENTIAL: "The {}.",
    Kind.INDEXED: "The table that holds the {}.",
    Kind.UNIFORM: "The one value that is the {}.",
}
