"""The target and autoscheduler that generators are built for, as a stack in each thread and task."""

from __future__ import annotations

from collections.abc import Mapping
from contextvars import ContextVar

from forgeline.lang.sites import fail, wrong_type
from forgeline.lang.target import Target


class AutoschedulerParams:
    def __init__(self, name: str = "", extra: Mapping[str, object] | None = None) -> None:
        self.name = name
        self.extra = {key: str(value) for key, value in (extra or {}).items()}

    def __repr__(self) -> str:
        return f"<halide.AutoschedulerParams {self.name!r} {self.extra}>"


class GeneratorContext:
    def __init__(self, target: Target, autoscheduler_params: AutoschedulerParams | None = None) -> None:
        if not isinstance(target, Target):
            wrong_type("the target of a GeneratorContext", "a Target", target)
        self._target = Target(target)
        self._autoscheduler = autoscheduler_params or AutoschedulerParams()

    def target(self) -> Target:
        return Target(self._target)

    def autoscheduler_params(self) -> AutoschedulerParams:
        return AutoschedulerParams(self._autoscheduler.name, self._autoscheduler.extra)

    def __enter__(self) -> GeneratorContext:
        # The stack is kept outside the object, so that several threads can be inside one context.
        _active.set((*_active.get(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        _active.set(_active.get()[:-1])

    def __repr__(self) -> str:
        return f"<halide.GeneratorContext target({self._target})>"


_active: ContextVar[tuple[GeneratorContext, ...]] = ContextVar("generator_contexts", default=())


def active_generator_context() -> GeneratorContext:
    stack = _active.get()
    if not stack:
        fail("There is no active GeneratorContext; put this inside `with GeneratorContext(target):`.")
    return stack[-1]
