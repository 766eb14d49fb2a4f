"""The directives that belong to a whole Func: where it is computed and stored, and over what bounds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

from forgeline.ir import expr as ir
from forgeline.ir.stmt import Memory
from forgeline.lang.enums import DeviceAPI, MemoryType, checked
from forgeline.lang.expr import Expr, optional_ir, to_index, wrap
from forgeline.lang.names import label_of
from forgeline.lang.overloads import bind, flattened
from forgeline.lang.pipeline import model
from forgeline.lang.pipeline.stage import LoopLevel, state_of
from forgeline.lang.pipeline.state import FuncState, LevelState, LevelUse, Refusal
from forgeline.lang.pipeline.variables import Var, as_ranges, invariant_index, loop_name
from forgeline.lang.sites import fail, user_site

MEMORIES = {
    MemoryType.Auto: Memory.AUTO,
    MemoryType.Heap: Memory.HEAP,
    MemoryType.Stack: Memory.STACK,
    MemoryType.Register: Memory.STACK,
    MemoryType.GPUShared: Memory.SHARED,
}


class EvictionKey:
    """Accepted by `memoize`. Entries leave the cache by age alone."""

    def __init__(self, key: object = None) -> None:
        self._key = Expr(key)


def _level(directive: str, args: Sequence[Any], keywords: dict[str, Any]) -> LevelUse:
    bound = bind(directive, args, keywords, "f var", "f rvar", "loop_level")
    level = LoopLevel(*bound) if len(bound) == 2 else bound[0]
    return LevelUse(state_of(level, LevelState, f"the one argument of {directive}", "a LoopLevel"), user_site())


def _positive(value: object, what: str) -> ir.Expr:
    amount = invariant_index(value, what)
    if amount.op is ir.Op.CONST and amount.data < 1:
        fail(f"{what} must be positive, but is {amount.data}.")
    return amount


class Stored:
    _state: FuncState

    def compute_at(self, *args: object, **keywords: object) -> Self:
        """`(f, var)` or a LoopLevel."""
        self._state.compute_at = _level("compute_at", args, keywords)
        return self

    def compute_root(self) -> Self:
        return self.compute_at(LoopLevel.root())

    def compute_inline(self) -> Self:
        return self.compute_at(LoopLevel.inlined())

    def store_at(self, *args: object, **keywords: object) -> Self:
        self._state.store_at = _level("store_at", args, keywords)
        return self

    def store_root(self) -> Self:
        return self.store_at(LoopLevel.root())

    def hoist_storage(self, *args: object, **keywords: object) -> Self:
        self._state.hoist_storage = _level("hoist_storage", args, keywords)
        return self

    def hoist_storage_root(self) -> Self:
        return self.hoist_storage(LoopLevel.root())

    def store_in(self, memory_type: MemoryType) -> Self:
        if checked(memory_type, MemoryType, "a memory type") not in MEMORIES:
            return self._refuse(f"store_in({memory_type})", "use Auto, Heap, Stack, Register or GPUShared")
        self._state.memory = MEMORIES[memory_type]
        return self

    def memoize(self, eviction_key: EvictionKey | None = None) -> Self:
        self._state.is_memoized = True
        return self

    def _own_var(self, var: object, action: str) -> str:
        func, name = self._state, loop_name(var).name
        if name not in func.vars:
            label = label_of(name)
            reason = (
                f"are: {', '.join(map(label_of, func.vars))}" if func.is_defined else "it has no definition to give"
            )
            fail(
                f"Can't {action} variable {label} of function {func.label} because {label} is not one of the pure "
                f"variables of {func.label}, which {reason}."
            )
        return name

    def _add_bound(self, var: object, **limits: ir.Expr | None) -> Self:
        self._state.bounds += (model.Bound(self._own_var(var, "bound"), **limits, site=user_site()),)
        return self

    def bound(self, var: object, min: object, extent: object) -> Self:
        low = None if optional_ir(min) is None else invariant_index(min, "The min of a bound")
        return self._add_bound(var, min=low, extent=invariant_index(extent, "The extent of a bound"))

    def bound_extent(self, var: object, extent: object) -> Self:
        return self.bound(var, None, extent)

    def align_bounds(self, var: object, modulus: object, remainder: object = 0) -> Self:
        step = _positive(modulus, "The modulus of align_bounds")
        return self._add_bound(var, modulus=step, remainder=invariant_index(remainder, "A remainder") % step)

    def align_extent(self, var: object, modulus: object) -> Self:
        return self._add_bound(var, modulus=_positive(modulus, "The modulus of align_extent"))

    def set_estimate(self, var: object, min: object, extent: object) -> Self:
        name = self._own_var(var, "provide an estimate on")
        estimate = model.Estimate(name, to_index(min, "An estimate"), to_index(extent, "An estimate"))
        self._state.estimates = (*(old for old in self._state.estimates if old.var != name), estimate)
        return self

    def set_estimates(self, estimates: Sequence[object]) -> Self:
        func, ranges = self._state, as_ranges(estimates, "the estimates")
        if len(ranges) != len(func.vars):
            fail(f"Func {func.label} has {len(func.vars)} dimensions, but {len(ranges)} estimates were given.")
        for name, (low, extent) in zip(func.vars, ranges, strict=True):
            self.set_estimate(Var._of(name), wrap(low), wrap(extent))
        return self

    def reorder_storage(self, *variables: object, dims: Sequence[object] = ()) -> Self:
        """The named dimensions, innermost first, take the places that they had among them."""
        func = self._state
        names = [self._own_var(var, "reorder the storage of") for var in (*flattened(variables), *dims)]
        if len(set(names)) < len(names):
            fail(f"In schedule for {func.label}, call to reorder_storage references a variable twice.")
        by_name, order = {dim.var: dim for dim in func.storage}, iter(names)
        func.storage = tuple(by_name[next(order)] if dim.var in names else dim for dim in func.storage)
        return self

    def _change_storage(self, var: object, action: str, **changes: Any) -> Self:
        func, name = self._state, self._own_var(var, action)
        func.storage = tuple(replace(dim, **changes) if dim.var == name else dim for dim in func.storage)
        return self

    def align_storage(self, dim: object, alignment: object) -> Self:
        return self._change_storage(dim, "align the storage of", alignment=_positive(alignment, "An alignment"))

    def bound_storage(self, dim: object, bound: object) -> Self:
        return self._change_storage(dim, "bound the storage of", extent=_positive(bound, "A storage bound"))

    def fold_storage(self, dim: object, extent: object, fold_forward: bool = True) -> Self:
        factor = _positive(extent, "A fold factor")
        return self._change_storage(dim, "fold the storage of", fold=factor, fold_forward=bool(fold_forward))

    def copy_to_device(self, device_api: DeviceAPI = DeviceAPI.Default_GPU) -> Self:
        """Changes nothing: data is copied wherever a stage on the other side needs it."""
        return self

    def copy_to_host(self) -> Self:
        return self.copy_to_device(DeviceAPI.Host)

    def _refuse(self, what: str, remedy: str) -> Self:
        self._state.refusal = Refusal(what, remedy, user_site())
        return self

    def async_(self) -> Self:
        return self._refuse("async_()", "remove it, and parallelize a loop instead")

    def ring_buffer(self, extent: object) -> Self:
        """Changes nothing: spare buffers only help a producer that runs ahead, and `async_` is not supported."""
        return self

    def debug_to_file(self, filename: str) -> None:
        self._refuse("debug_to_file()", "make the Func an output, or use trace_stores()")
