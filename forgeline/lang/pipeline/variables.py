"""`Var`, `RVar` and `RDom`: the coordinates that definitions and schedules are written in."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from forgeline.ir import expr as ir
from forgeline.ir.expr import Op
from forgeline.ir.visit import find
from forgeline.lang.expr import Expr, ExprLike, optional_ir, show, to_condition, to_index, wrap
from forgeline.lang.functions.randomness import POINT
from forgeline.lang.names import Automatic, Name, automatic, derived, label_of, owner_of
from forgeline.lang.pipeline.model import OUTERMOST, Reduction
from forgeline.lang.pipeline.packets import is_position
from forgeline.lang.pipeline.state import ParameterState
from forgeline.lang.sites import WrongIndexError, fail, user_site, wrong_type
from forgeline.lang.types import as_int

PLACEHOLDER = ir.var("_")
_AXES = "xyzw"


def checked_label(name: object, what: str) -> str:
    if not isinstance(name, str):
        wrong_type(f"the name of {what}", "a str", name)
    return name


def fresh_var(stem: str = "v") -> Name:
    return Name(automatic(stem))


def var_key(name: str) -> str:
    """Variables with equal keys are the same loop: those that the user named go by their names."""
    label = label_of(name)
    return name if isinstance(label, Automatic) else label


def implicit_index(name: str) -> int:
    return int(name[1:]) if re.fullmatch(r"_\d+", name) else -1


def implicit_vars(count: int) -> list[ir.Expr]:
    return [ir.var(f"_{index}") for index in range(count)]


def is_pure_var(expr: ir.Expr) -> bool:
    return expr.op is Op.VAR and owner_of(expr.data) is None and expr is not POINT and not is_position(expr.data)


def is_loop_var(expr: ir.Expr) -> bool:
    return is_pure_var(expr) or (expr.op is Op.VAR and isinstance(owner_of(expr.data), Domain))


def require_invariant(expr: ir.Expr, what: str, *, may_read_inputs: bool = False) -> ir.Expr:
    """Refuse an expression that depends on more than parameters and, if allowed, the contents of input buffers."""
    if any(map(is_position, expr.free)):
        fail(f"{what} may not hold a scatter or a gather.")
    for node in find(expr, Op.VAR, Op.LOAD):
        if node.op is Op.LOAD and not (may_read_inputs and isinstance(owner_of(node.data), ParameterState)):
            fail(f"{what} ({show(expr)}) depends on a call to {label_of(node.data)}, but may only use parameters.")
        if is_loop_var(node) or node is POINT:
            culprit = "a random number" if node is POINT else f"Var or RVar {label_of(node.data)}"
            fail(f"{what} ({show(expr)}) depends on {culprit}, but may not depend on any Vars or RVars.")
    return expr


def invariant_index(value: object, what: str) -> ir.Expr:
    return require_invariant(to_index(value, what), what)


class Var(ExprLike):
    """A coordinate. Two with the same name are the same variable."""

    __slots__ = ("_name",)

    def __init__(self, name: str | None = None) -> None:
        self._name = fresh_var() if name is None else "".join(checked_label(name, "a Var"))

    @staticmethod
    def _of(name: str) -> Var:
        self = Var.__new__(Var)
        self._name = name
        return self

    @staticmethod
    def implicit(index: int) -> Var:
        return Var(f"_{index}")

    @staticmethod
    def outermost() -> Var:
        return Var(OUTERMOST)

    def _ir(self) -> ir.Expr:
        return ir.var(self._name)

    def name(self) -> str:
        return label_of(self._name)

    def same_as(self, other: Var) -> bool:
        return self._name == other._name

    def is_implicit(self) -> bool:
        return self.implicit_index() >= 0

    def implicit_index(self) -> int:
        return implicit_index(self._name)

    def is_placeholder(self) -> bool:
        return self._ir() is PLACEHOLDER

    def __str__(self) -> str:
        return self.name()

    def __repr__(self) -> str:
        return f"<halide.Var '{self.name()}'>"


class Range:
    """`Range(min, extent)`. A pair serves wherever one is wanted."""

    def __init__(self, min: Any = None, extent: object = None) -> None:
        pair = min if isinstance(min, tuple) else (min, extent)
        if len(pair) != 2:
            fail(f"Range requires exactly two values, a min and an extent, but was given {len(pair)}.")
        self.min, self.extent = map(Expr, pair)


def as_ranges(region: Any, what: str) -> list[tuple[ir.Expr | None, ir.Expr | None]]:
    if not isinstance(region, list | tuple):
        wrong_type(what, "a list of (min, extent) pairs", region)
    pairs = [(item.min, item.extent) if isinstance(item, Range) else item for item in region]
    for pair in pairs:
        if not isinstance(pair, list | tuple) or len(pair) != 2:
            wrong_type(f"each item of {what}", "a (min, extent) pair", pair)
    return [(optional_ir(low), optional_ir(extent)) for low, extent in pairs]


def buffer_ranges(buffer: Any) -> list[tuple[object, object]]:
    """The (min, extent) pairs of a Buffer or an ImageParam."""
    return [(buffer.dim(axis).min(), buffer.dim(axis).extent()) for axis in range(buffer.dimensions())]


class Domain:
    """The owner of an RDom's variables."""

    def __init__(self, label: str, limits: list[tuple[ir.Expr, ir.Expr]]) -> None:
        self.label = label
        self.reductions = tuple(
            Reduction(Name(derived("{}$" + (_AXES[axis] if axis < len(_AXES) else str(axis)), label), self), *limit)
            for axis, limit in enumerate(limits)
        )
        self.predicate: ir.Expr | None = None
        self.is_sealed = False


class RVar(ExprLike):
    """One dimension of an RDom, or a name for a loop that is made from one."""

    __slots__ = ("_name", "_reduction")

    def __init__(self, name: str | RDom | None = None) -> None:
        self._reduction: Reduction | None = None
        if isinstance(name, RDom):
            self._reduction = name._only("an RVar")
            self._name = self._reduction.var
        else:
            self._name = fresh_var("r") if name is None else checked_label(name, "an RVar")

    @staticmethod
    def _of(reduction: Reduction) -> RVar:
        self = RVar(reduction.var)
        self._reduction = reduction
        return self

    def _ir(self) -> ir.Expr:
        if self._reduction is None:
            fail(f"Use of undefined RDom dimension: {self.name()} belongs to no RDom, so it can only name a loop.")
        return ir.var(self._name)

    def name(self) -> str:
        return label_of(self._name)

    def min(self) -> Expr:
        return wrap(self._reduction.min if self._reduction else None)

    def extent(self) -> Expr:
        return wrap(self._reduction.extent if self._reduction else None)

    def __repr__(self) -> str:
        limits = f"({show(self._reduction.min)}, {show(self._reduction.extent)})" if self._reduction else ""
        return f"<halide.RVar {self.name()}{limits}>"


class RDom(ExprLike):
    """A box to iterate over in an update: `RDom([(min, extent), …], name)`, or that of a Buffer or ImageParam."""

    __slots__ = ("_domain",)

    def __init__(self, region: Any = None, name: str = "", *, buffer: Any = None, image_param: Any = None) -> None:
        source = next((given for given in (region, buffer, image_param) if given is not None), None)
        self._domain: Domain | None = None
        if source is None:
            return
        label = checked_label(name, "an RDom") or automatic("r")
        if hasattr(source, "dim"):
            source = buffer_ranges(source)
        limits = []
        for axis, pair in enumerate(as_ranges(source, "the region of an RDom")):
            what = f"A bound of the RDom {label} in dimension {axis}"
            first, count = (require_invariant(to_index(wrap(end), what), what, may_read_inputs=True) for end in pair)
            limits.append((first, count))
        self._domain = Domain(label, limits)

    def _defined(self) -> Domain:
        if self._domain is None:
            fail("This RDom is undefined; give it a list of (min, extent) pairs.")
        return self._domain

    def _only(self, what: str) -> Reduction:
        domain = self._defined()
        if len(domain.reductions) != 1:
            fail(
                f"Can't treat the multidimensional RDom {domain.label} as {what}. "
                "Only single-dimensional RDoms can be used so; pick a dimension, as in `r.x`."
            )
        return domain.reductions[0]

    def _ir(self) -> ir.Expr:
        return ir.var(self._only("an Expr").var)

    def _axis(self, axis: int) -> RVar:
        return self[axis] if axis < len(self) else RVar(f"{self._domain.label if self._domain else 'r'}${_AXES[axis]}")

    @property
    def x(self) -> RVar:
        return self._axis(0)

    @property
    def y(self) -> RVar:
        return self._axis(1)

    @property
    def z(self) -> RVar:
        return self._axis(2)

    @property
    def w(self) -> RVar:
        return self._axis(3)

    def defined(self) -> bool:
        return self._domain is not None

    def domain(self) -> list[Range]:
        return [Range(variable.min(), variable.extent()) for variable in self]

    def same_as(self, other: RDom) -> bool:
        return self._domain is other._domain

    def dimensions(self) -> int:
        return len(self._domain.reductions) if self._domain else 0

    __len__ = dimensions

    def __iter__(self) -> Iterator[RVar]:
        return map(RVar._of, self._defined().reductions)

    def __getitem__(self, axis: int) -> RVar:
        if not 0 <= as_int(axis, "a dimension") < len(self):
            raise WrongIndexError(f"Reduction domain index out of bounds: {axis} of {len(self)}.", user_site())
        return RVar._of(self._defined().reductions[axis])

    def where(self, predicate: object) -> None:
        """Skip the points at which the predicate is false. Several calls must all hold."""
        domain = self._defined()
        if domain.is_sealed:
            fail(
                f"RDom {domain.label} cannot be given a new predicate, because it has already been used in the "
                "update definition of some function."
            )
        condition = to_condition(predicate, "The predicate of an RDom")
        domain.predicate = condition if domain.predicate is None else domain.predicate & condition

    def __repr__(self) -> str:
        return f"<halide.RDom {[*self] if self._domain else 'RDom()'}>"


class LoopName(NamedTuple):
    name: str
    is_reduction: bool


class VarOrRVar:
    def __init__(self, variable: object, is_rvar: bool | None = None) -> None:
        if isinstance(variable, str):
            variable = RVar(variable) if is_rvar else Var(variable)
        self._loop = loop_name(variable)
        self.is_rvar = self._loop.is_reduction
        self.var = Var() if self.is_rvar else Var._of(self._loop.name)
        self.rvar = RVar(self._loop.name if self.is_rvar else None)

    def name(self) -> str:
        return label_of(self._loop.name)


def loop_name(variable: object) -> LoopName:
    if isinstance(variable, Var | RVar):
        return LoopName(variable._name, isinstance(variable, RVar))
    if isinstance(variable, RDom):
        return LoopName(variable._only("an RVar").var, True)
    if isinstance(variable, VarOrRVar):
        return variable._loop
    wrong_type("a loop's variable", "a Var or an RVar", variable)


def vars_(names: str) -> tuple[Var, ...]:
    """A Var for each word."""
    return tuple(map(Var, names.split()))
