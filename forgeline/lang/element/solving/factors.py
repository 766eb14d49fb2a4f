"""`@factor`: a function that gives a residual, and the annotations that say what its arguments are."""

from __future__ import annotations

import functools
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from typing import Any, ClassVar, overload

from forgeline.contract.solver_shape import Kind
from forgeline.ir.expr import Expr
from forgeline.lang import registry
from forgeline.lang.element import accessors
from forgeline.lang.element.kernels import Kernel, users_params
from forgeline.lang.element.ports import Port, at_port, declared_inputs
from forgeline.lang.element.solving import factor_kernels
from forgeline.lang.element.solving.losses import Loss
from forgeline.lang.element.solving.model import SQUARED_NORM, symbols
from forgeline.lang.element.values import Scalar, type_of_value, value_type
from forgeline.lang.element.values.algebra import EPSILON
from forgeline.lang.element.values.calls import written_out
from forgeline.lang.element.values.groups import LieGroup
from forgeline.lang.element.values.scalars import expr_of
from forgeline.lang.script.source import Source, decorator
from forgeline.lang.sites import fail, wrong_type


class Role(accessors.Accessor):
    """What an argument of a factor is. It is read as the accessor that it derives from is."""

    _kinds: ClassVar[tuple[Kind, ...]]  # Of its operands; a pair has two.
    _successor: ClassVar[str] = ""
    _is_for_factors = True

    def __init__(self, **options: Any) -> None:
        if options:
            fail(f"{type(self).__name__} takes no options, such as '{next(iter(options))}'")
        super().__init__()

    @property
    def _is_variable(self) -> bool:
        return self._kinds[0] <= Kind.UNIQUE


class TunableShared(Role, accessors.ReadShared):
    """A variable, chosen by an index for each factor."""

    _kinds = (Kind.SHARED,)


class TunableUnique(Role, accessors.ReadUnique):
    """The one variable of its class, for every factor."""

    _kinds = (Kind.UNIQUE,)


class TunablePair(Role, accessors.ReadPair):
    """Variables i and i + 1, for factor i."""

    _kinds = (Kind.FIRST, Kind.SECOND)


class ConstantSequential(Role, accessors.ReadSequential):
    """A constant for each factor."""

    _kinds = (Kind.SEQUENTIAL,)


class ConstantShared(Role, accessors.ReadShared):
    """A constant from a table, chosen by an index for each factor; the indices repeat."""

    _kinds = (Kind.INDEXED,)


class ConstantIndexed(Role, accessors.ReadIndexed):
    """A constant from a table, chosen by an index for each factor."""

    _kinds = (Kind.INDEXED,)


class ConstantUnique(Role, accessors.ReadUnique):
    """One constant, for every factor."""

    _kinds = (Kind.UNIFORM,)


class Tunable(TunableShared):
    """Deprecated: use TunableShared."""

    _successor = "TunableShared"


class Constant(ConstantSequential):
    """Deprecated: use ConstantSequential."""

    _successor = "ConstantSequential"


def role_of(port: Port) -> Role:
    if not isinstance(role := port.accessor, Role):
        fail(
            "an argument of a factor is TunableShared, TunableUnique, TunablePair, ConstantSequential, "
            f"ConstantShared, ConstantIndexed or ConstantUnique, not {role}"
        )
    return role


def _check_argument(port: Port) -> None:
    with at_port(port.name, port.site):
        role = role_of(port)
        if role._is_pair and not port.kind.element:
            fail(f"{role} needs a pair, such as Pair[{port.kind.name}], not {port.kind.name}")
        if port.kind.element and not role._is_pair:
            fail(f"{port.kind.name} needs TunablePair, not {role}")
    if role._successor:
        message, (file, line) = f"{role} is deprecated; use {role._successor}", port.site or ("<unknown>", 0)
        # Python hides this category outside the main program, which the files of a build never are.
        warnings.warn_explicit(message, DeprecationWarning, file, line, module="__main__")


def _flattened(result: object) -> list[Scalar]:
    if isinstance(result, list | tuple):
        return [scalar for part in result for scalar in _flattened(part)]
    if isinstance(result, LieGroup):
        fail(f"a residual cannot be a {type(result).__name__}; return its to_tangent(), or use local_coordinates")
    if result is None:
        fail("it returns nothing; a factor returns its residual")
    return type_of_value(result).to_storage(result)


class Factor:
    """What `@factor` makes. Calling it calls the function, so one factor can be written in terms of another."""

    def __init__(self, source: Source, name: str, loss: Callable[[Scalar], Scalar] | None) -> None:
        functools.update_wrapper(self, source.function)
        self._source, self._loss, self.name = source, loss, name
        self._ports, self._params = declared_inputs(source, "TunableShared"), users_params(source)
        for port in self._ports:
            _check_argument(port)
        if not any(role_of(port)._is_variable for port in self._ports):
            fail(f"{name} has nothing to optimise; mark an argument as TunableShared, for example", source.site)

    def __repr__(self) -> str:
        return f"<forgeline factor {self.name}>"

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        return self._source.function(*args, **keywords)

    def _traced(self, params: Mapping[str, object]) -> tuple[list[Expr], Expr]:
        """The residual and the loss, as `Term` holds them."""
        source, arguments, known = self._source, [], {EPSILON.data, SQUARED_NORM.data}
        places = iter(range(2 * len(self._ports)))
        for port in self._ports:
            storage = [each for _ in role_of(port)._kinds for each in symbols(f"x{next(places)}", port.element.size)]
            arguments.append(port.kind.from_storage(list(map(Scalar, storage))))
            known |= {each.data for each in storage}
        result = source.function(*arguments, **{key: params.get(key, value) for key, value in self._params.items()})
        with at_port(f"the result of {self.name}", source.annotation_sites("return")[0]):
            residual = written_out(scalar._expr for scalar in _flattened(result))
            declared = source.annotation("return") if "return" in source.function.__annotations__ else None
            if hasattr(declared, "storage_dim") and (kind := value_type(declared)).size != len(residual):
                fail(f"it is declared as a {kind.name}, but has {len(residual)} scalars")
            if not residual:
                fail("it is empty")
            loss = expr_of(self._loss(Scalar(SQUARED_NORM)), "what its loss gives") if self._loss else SQUARED_NORM
            if strangers := sorted(loss.free.union(*(each.free for each in residual)) - known):
                fail(f"it depends on the symbol '{strangers[0]}', which is not from this factor's arguments")
            return residual, written_out([loss])[0]

    def _kernel(self, name: str, what: str) -> Kernel:
        blueprint = getattr(
            factor_kernels.FactorKernels(self._ports, self._traced, self._params, self._source.site), what
        )
        name = registry.checked_name(name, "a kernel") if name else f"<factor>.{self.name}_{what}"
        return Kernel(name, blueprint(), sys._getframe(2).f_globals.get("__name__", self._source.function.__module__))

    def cost_kernel(self, name: str = "") -> Kernel:
        """A kernel from the arguments to the total cost. With a name, it is also a generator."""
        return self._kernel(name, "cost")

    def linearize_kernel(self, name: str = "") -> Kernel:
        """A kernel that writes the residuals, and adds to each variable's gradient and diagonal block of JᵀJ."""
        return self._kernel(name, "linearize")

    def product_kernel(self, name: str = "") -> Kernel:
        """A kernel that takes a vector for each variable after the arguments, and adds JᵀJ times them to others."""
        return self._kernel(name, "product")


_Loss = Callable[[Scalar], Scalar] | type[Loss] | None


@overload
def factor(python: Callable[..., Any], /, *, name: str = "", loss: _Loss = None) -> Factor: ...
@overload
def factor(*, name: str = "", loss: _Loss = None) -> Callable[[Callable[..., Any]], Factor]: ...
def factor(python: Callable[..., Any] | None = None, /, *, name: str = "", loss: Any = None) -> Any:
    """Mark a function that returns a residual. Its cost is half the squared norm, or half the `loss` of that."""
    if isinstance(loss, type) and issubclass(loss, Loss):
        loss = loss()
    if not (loss is None or callable(loss)):
        wrong_type("a loss", "something like el.Huber(1.0), or a function of the squared norm", loss)

    def make(source: Source) -> Factor:
        return Factor(source, registry.checked_name(name or source.name, "a factor"), loss)

    return decorator("factor", python, make)


def as_factors(given: object) -> Sequence[Factor]:
    if not isinstance(given, Factor | Iterable) or isinstance(given, str | Set):  # A set has no order to build in.
        wrong_type("the factors of a solver", "a list", given)
    factors = [given] if isinstance(given, Factor) else list(given)
    for each in factors:
        if not isinstance(each, Factor):
            wrong_type("each of a solver's factors", "a function marked with @el.factor", each)
    return factors
