"""Funcs that stand between a source and some of its consumers: those of `in_` and `clone_in`.

Nothing is rewritten until the pipeline is frozen, when `callee` says what each consumer really calls.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from forgeline.ir import expr as ir
from forgeline.ir.expr import Op
from forgeline.ir.visit import rewrite
from forgeline.lang.names import Name, derived, owner_of
from forgeline.lang.pipeline.calls import loads, own_point
from forgeline.lang.pipeline.defining import define
from forgeline.lang.pipeline.state import FuncState, Source
from forgeline.lang.sites import fail

_CLONED = (
    *("vars", "types", "dimensions", "extern", "storage", "compute_at", "store_at", "hoist_storage", "memory"),
    *("bounds", "estimates", "is_memoized", "traced", "trace_tags", "refusal"),
)


def identity_func(source: Source, label: str) -> FuncState:
    """A Func with the values of `source`."""
    func = FuncState(label)
    point = own_point(source)
    define(func, point, loads(source, point))
    return func


def as_func(buffer: Source) -> FuncState:
    if buffer.as_func is None:
        buffer.as_func = identity_func(buffer, derived("{}_im", buffer.label))
    return buffer.as_func


def cloned(original: Source, label: str) -> FuncState:
    if not isinstance(original, FuncState) or not original.is_defined:
        fail(f'Can\'t clone Func "{original.label}" because it has not yet been defined.')
    clone = FuncState(label)
    for field in _CLONED:
        setattr(clone, field, getattr(original, field))
    clone.buffers = tuple(Name(label, clone, name.part) for name in original.buffers)
    original.is_sealed = clone.is_sealed = True

    def own(node: ir.Expr) -> ir.Expr:
        is_recursive = node.op is Op.LOAD and owner_of(node.data) is original
        return ir.load(clone.buffers[node.data.part], node.type, *node.args) if is_recursive else node

    clone.stages = tuple(
        replace(stage.rewritten(lambda expr: rewrite(expr, own)), schedule=stage.schedule.copied())
        for stage in original.stages
    )
    return clone


def _shared(
    source: Source, consumers: Sequence[FuncState | None], label: str, make: Callable[[Source, str], FuncState]
) -> FuncState:
    """The one wrapper of exactly these consumers, made if there is none."""
    existing = next((source.wrappers[key] for key in consumers if key in source.wrappers), None)
    if existing is None:
        wrapper = make(source, label)
        source.wrappers = source.wrappers | dict.fromkeys(consumers, wrapper)
        return wrapper
    if {key for key, wrapper in source.wrappers.items() if wrapper is existing} != set(consumers):
        fail(f"Redefinition of shared wrapper {existing.label}: it was made for a different list of Funcs.")
    return existing


def global_wrapper(source: Source) -> FuncState:
    return _shared(source, [None], derived("{}_global_wrapper", source.label), identity_func)


def wrapper_in(source: Source, consumers: Sequence[FuncState], *, is_clone: bool = False) -> FuncState:
    if not consumers:
        fail(f"Could not create a wrapper of {source.label} for an empty list of Funcs.")
    if source in consumers:
        fail(f"Cannot create a wrapper or clone of {source.label} in itself.")
    label = derived("{}_clone_in_{}" if is_clone else "{}_in_{}", source.label, consumers[0].label)
    return _shared(source, consumers, label, cloned if is_clone else identity_func)


def callee(source: Source, consumer: FuncState) -> Source:
    """What `consumer` calls where its definition says `source`. A wrapper may be wrapped in its turn."""
    while source.wrappers and consumer is not source and consumer not in source.wrappers.values():
        wrapper = source.wrappers.get(consumer) or source.wrappers.get(None)
        if wrapper is None:
            break
        source = wrapper
    return source
