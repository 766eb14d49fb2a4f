"""`solver`: a generator for a whole least-squares solver, from a list of factors."""

from __future__ import annotations

import re
import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from forgeline.contract.errors import blame, suggestion
from forgeline.contract.solver_shape import Operand
from forgeline.contract.target import Target
from forgeline.ir.types import Type as IrType
from forgeline.lang import hook, registry, tunables
from forgeline.lang.decorated import Decorated
from forgeline.lang.definition import Definition
from forgeline.lang.element.kernels import checked_param, checked_settings
from forgeline.lang.element.ports import at_port
from forgeline.lang.element.solving.elimination import arranged
from forgeline.lang.element.solving.factors import Factor, as_factors, role_of
from forgeline.lang.element.solving.model import Pool, Problem, Term, padded
from forgeline.lang.element.values import ValueType, value_type
from forgeline.lang.element.values.manifolds import Manifold
from forgeline.lang.registry import DeclaredArgument, DeclaredParam, Entry, Setting
from forgeline.lang.sites import fail, placed_at, user_site
from forgeline.lang.types import Type

_LARGEST_VARIABLE = 128  # Degrees of freedom. Each is a register, and its code is written out.


def _class_name(kind: ValueType) -> str:
    return re.sub(r"^Matrix\((\d+), (\d+)\)$", r"Matrix\1x\2", kind.name)


def _variable_classes(factors: Sequence[Factor]) -> dict[str, ValueType]:
    classes: dict[str, ValueType] = {}
    for port in (port for factor in factors for port in factor._ports):
        with at_port(port.name, port.site):
            registry.checked_name(port.name.strip("_"), "an argument of a factor")
            if not role_of(port)._is_variable:
                continue
            name = _class_name(kind := port.element)
            registry.checked_name(name.strip("_"), "a class of variables")
            if classes.setdefault(name, kind).cls is not kind.cls:
                fail(f"two different classes of variables are named {name}; rename one")
            if kind.tangent_size > _LARGEST_VARIABLE:
                fail(
                    f"a variable has at most {_LARGEST_VARIABLE} degrees of freedom, and {name} has {kind.tangent_size}"
                )
    return classes


class _Blueprint:
    def __init__(self, factors: Sequence[Factor], dtype: Type, eliminate: Sequence[object] | None, doc: str) -> None:
        self.site, self._factors, self._doc = user_site(), factors, doc
        if not factors:
            fail("a solver needs at least one factor")
        if repeated := [name for name, count in Counter(factor.name for factor in factors).items() if count > 1]:
            fail(f'two of these factors are named {repeated[0]}; give one another, with @el.factor(name="…")')
        self._classes = _variable_classes(factors)
        self._eliminate = None if eliminate is None else [self._named(each) for each in eliminate]
        self._defaults: dict[str, Any] = {"dtype": dtype}
        for factor in factors:
            for key, default in factor._params.items():
                if self._defaults.setdefault(key, default) != default:
                    fail(f"the factors share the param '{key}', so they must give it one default", factor._source.site)

    def _named(self, given: object) -> str:
        name = given if isinstance(given, str) else _class_name(value_type(given))
        if name not in self._classes:
            fail(f"cannot eliminate {name}, which is no class of variables here{suggestion(name, self._classes)}")
        return name

    def params(self) -> tuple[DeclaredParam, ...]:
        return tuple(DeclaredParam(name, type(default).__name__, default) for name, default in self._defaults.items())

    def arguments(self) -> tuple[DeclaredArgument, ...]:
        real = (self._defaults["dtype"]._ir_type.name,)
        return tuple(DeclaredArgument(name, "inout", real, 2) for name in self._classes)

    def _term(self, factor: Factor, params: Mapping[str, object], real: IrType) -> Term:
        operands = []
        for port in factor._ports:
            role, size = role_of(port), port.element.size
            pool = list(self._classes).index(_class_name(port.element)) if role._is_variable else -1
            operands += [Operand(port.name, int(kind), size, padded(size, real), pool) for kind in role._kinds]
        residual, loss = factor._traced(params)
        return Term(factor.name, tuple(operands), tuple(residual), loss)

    def define(self, name: str, target: Target, settings: Mapping[str, Setting]) -> Definition:
        # A kernel's settings suit a solver too: its sums always repeat, and no caller depends on its blocks.
        params = self._defaults | checked_settings(name, self._defaults, settings, self.site)
        real = params["dtype"]._ir_type
        terms = tuple(self._term(factor, params, real) for factor in self._factors)
        tunables.refuse_unknown(settings.keys() - params.keys(), params, self.site)
        with placed_at(self.site):
            pools = arranged(
                [Pool(key, Manifold.of(kind)) for key, kind in self._classes.items()], terms, self._eliminate
            )
            problem = Problem(pools, terms, real, target.has("cuda"), self._doc)
            methods = Counter(method.name for method in problem.shape.methods)
            if repeated := [each for each, count in methods.items() if count > 1 or each == "set_variant"]:
                fail(f"{name} would have two functions named {repeated[0]}; rename a factor, an argument or a class")
        return Definition(problem, target, params)


class Solver(Decorated):
    """What `solver` makes. Compiling it gives the class that an extension would have."""

    def _load(self, definition: Definition, arguments: Mapping[str, object] | None) -> Any:
        with blame(user_site()):
            return hook.jit(definition, self._fl_entry.name).call

    def __call__(self, target: object = None, **params: object) -> Any:
        """A new, empty solver. Each target and set of params is compiled once."""
        return self._compiled_for(params, {}, target)()


def solver(
    name: str,
    factors: Iterable[Factor],
    *,
    dtype: object = "float32",
    eliminate: Sequence[object] | None = None,
    doc: str = "",
) -> Solver:
    """Register a Levenberg-Marquardt solver for these factors.

    `dtype` is the default of that param. `eliminate` lists the classes of variables to solve for in terms of the
    others, in place of those that would be chosen.
    """
    registry.checked_name(name, "a solver")
    if not (eliminate is None or isinstance(eliminate, list | tuple)):
        eliminate = [eliminate]
    with blame(user_site()):
        blueprint = _Blueprint(as_factors(factors), checked_param("dtype", Type, dtype), eliminate, doc)
    caller = sys._getframe(1)
    entry = Entry(name, blueprint, caller.f_globals.get("__name__", ""), blueprint.site)
    # A function that makes a solver may be called many times.
    is_repeat = caller.f_locals is not caller.f_globals and name in registry.entries()
    return Solver("solver", entry if is_repeat else registry.register(entry))
