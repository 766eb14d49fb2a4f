"""A factor's parts as element kernels, for those who write their own method."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from forgeline.contract.errors import Site
from forgeline.contract.solver_shape import Kind, Operand
from forgeline.ir.expr import Expr
from forgeline.lang.element import accessors
from forgeline.lang.element.kernels import Blueprint
from forgeline.lang.element.ports import Port
from forgeline.lang.element.solving.linearization import Linearization, Vector, applied, scaled
from forgeline.lang.element.solving.model import Term, symbols
from forgeline.lang.element.values import Pair, Scalar, algebra, value_type
from forgeline.lang.element.values.manifolds import Manifold
from forgeline.lang.element.values.matrices import matrix_type

_ACCESSORS = {
    Kind.SHARED: (accessors.ReadShared, accessors.AddSharedSum),
    Kind.FIRST: (accessors.ReadPair, accessors.AddPair),
    Kind.UNIQUE: (accessors.ReadUnique, accessors.AddSum),
}


def _kinds(port: Port) -> tuple[Kind, ...]:
    return port.accessor._kinds  # type: ignore[attr-defined, no-any-return]


def _beside(variable: Port, name: str, columns: int, *, is_output: bool) -> Port:
    """An array with a tangent vector or matrix for each variable, which is reached as the variables are."""
    kind, element = _kinds(variable)[0], matrix_type(variable.element.tangent_size, columns)
    options = {"reuse_indices_from": variable.name} if kind is Kind.SHARED else {}
    value: Any = Pair[element] if kind is Kind.FIRST else element  # type: ignore[valid-type]
    return Port(name, value_type(value), _ACCESSORS[kind][is_output](**options), variable.site)


class FactorKernels:
    def __init__(
        self,
        ports: Sequence[Port],
        trace: Callable[[Mapping[str, object]], tuple[list[Expr], Expr]],
        params: Mapping[str, object],
        site: Site | None,
    ) -> None:
        self._ports, self._trace, self._params, self._site = ports, trace, params, site
        self._operands = [(port, kind) for port in ports for kind in _kinds(port)]
        self._variables = [port for port in ports if _kinds(port)[0] in _ACCESSORS]

    def _places(self, port: Port) -> list[int]:
        return [place for place, (owner, _) in enumerate(self._operands) if owner is port]

    def _blueprint(
        self,
        further: Sequence[Port],
        outputs: Sequence[Port],
        results: Callable[[Linearization], list[Vector]],
        doc: str,
    ) -> Blueprint:
        inputs = [*self._ports, *further]
        names = [each for at, (port, _) in enumerate(self._operands) for each in symbols(f"x{at}", port.element.size)]
        names += [
            each for port in self._variables if further for own in self._directions(port).values() for each in own
        ]

        def function(*values: object, **params: object) -> list[Any]:
            residual, loss = self._trace(params)
            operands = tuple(Operand(port.name, kind, port.element.size, 0) for port, kind in self._operands)
            manifolds = {at: Manifold.of(port.element) for port in self._variables for at in self._places(port)}
            flat = [
                each
                for own in results(Linearization(Term("", operands, tuple(residual), loss), manifolds))
                for each in own
            ]
            given = [
                each._expr for port, value in zip(inputs, values, strict=True) for each in port.kind.to_storage(value)
            ]
            scalars = map(Scalar, algebra.substituted(flat, dict(zip(names, given, strict=True))))
            return [port.kind.from_storage([next(scalars) for _ in range(port.kind.size)]) for port in outputs]

        return Blueprint(inputs, outputs, function, self._site, doc, self._params)

    def _directions(self, port: Port) -> dict[int, Vector]:
        return {place: symbols(f"direction{place}", port.element.tangent_size) for place in self._places(port)}

    def cost(self) -> Blueprint:
        output = Port("cost", value_type(Scalar), accessors.WriteSum(), self._site)
        return self._blueprint([], [output], lambda linear: [[linear.cost]], "The total cost.")

    def linearize(self) -> Blueprint:
        size = len(self._trace({})[0])
        outputs = [Port("residual", value_type(matrix_type(size, 1)), accessors.WriteSequential(), self._site)]
        for port in self._variables:
            for what, columns in (("gradient", 1), ("block", port.element.tangent_size)):
                outputs.append(_beside(port, f"{port.name}_{what}", columns, is_output=True))

        def results(linear: Linearization) -> list[Vector]:
            found = [linear.residual]
            for port in self._variables:
                found += [
                    applied(linear.columns[at], scaled(linear.residual, linear.weight)) for at in self._places(port)
                ]
                for columns in map(linear.columns.__getitem__, self._places(port)):
                    weighted, axes = [scaled(column, linear.weight) for column in columns], range(len(columns))
                    found += [[algebra.dot(weighted[max(a, b)], columns[min(a, b)]) for a in axes] for b in axes]
            return found

        return self._blueprint(
            [], outputs, results, "Write the residuals, and add to the gradient and the blocks of JᵀJ."
        )

    def product(self) -> Blueprint:
        vectors = [_beside(port, f"{port.name}_vector", 1, is_output=False) for port in self._variables]
        outputs = [_beside(port, f"{port.name}_product", 1, is_output=True) for port in self._variables]
        directions = {place: own for port in self._variables for place, own in self._directions(port).items()}

        def results(linear: Linearization) -> list[Vector]:
            change = scaled(linear.change(directions), linear.weight)
            return [applied(linear.columns[place], change) for place in directions]

        return self._blueprint(vectors, outputs, results, "Add JᵀJ times the vectors to the products.")
