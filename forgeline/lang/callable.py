"""The public `Callable`: compiled code that takes its inputs, then its outputs, by position or by name."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from forgeline.contract.errors import ForgelineError, blame
from forgeline.lang import hook
from forgeline.lang.definition import Definition
from forgeline.lang.sites import user_site


class Callable:
    """`bound` gives the values of the first arguments, which the caller does not pass."""

    def __init__(self, definition: Definition, name: str, bound: Sequence[object] = ()) -> None:
        with blame(user_site()):
            self._native = hook.jit(definition, name)
        self._name, self._bound = name, tuple(bound)
        self._call = partial(self._native.call, *bound) if bound else self._native.call

    def __call__(self, /, *args: object, **keywords: object) -> Any:
        """Returns what a function does, an iterator for a stream, and None for a pipeline."""
        try:
            return self._call(*args, **keywords) if keywords else self._call(*args)
        except ForgelineError as error:  # Finding the site beforehand would cost more than the call.
            raise self._as_seen_by_caller(error, len(args), bool(keywords)) from None

    def enqueue(self, /, *args: object, **keywords: object) -> None:
        """As a call, but a Buffer that the GPU writes stays there until it is read, and nothing waits for it."""
        try:
            self._native.enqueue(*self._bound, *args, **keywords)
        except ForgelineError as error:
            raise self._as_seen_by_caller(error, len(args), bool(keywords)) from None

    def _as_seen_by_caller(self, error: ForgelineError, given: int, has_keywords: bool) -> ForgelineError:
        """At the caller's line, and without the bound arguments in any count."""
        message, wanted = error.message, len(self._native.signature.arguments) - len(self._bound)
        if self._bound and (given > wanted or (given < wanted and not has_keywords)):
            limit = "at most" if given > wanted else "exactly"
            message = f"{self._name}: Expected {limit} {wanted} positional arguments, but saw {given}."
        placed = ForgelineError(message, error.site or user_site())
        placed.code = error.code
        return placed


def cuda_check(*, stream: object = None) -> None:
    """Wait for the stream, and raise if a kernel that was compiled in this process found a fault."""
    with blame(user_site()):
        hook.cuda_check(stream)
