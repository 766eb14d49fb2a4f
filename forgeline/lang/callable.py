"""The public `Callable`: compiled code that takes its inputs, then its outputs, by position or by name."""

from __future__ import annotations

from collections.abc import Sequence

from forgeline.contract.errors import ForgelineError, blame
from forgeline.lang import hook
from forgeline.lang.definition import Definition
from forgeline.lang.sites import user_site


class Callable:
    """`bound` gives the values of the first arguments, which the caller does not pass."""

    def __init__(self, definition: Definition, name: str, bound: Sequence[object] = ()) -> None:
        with blame(user_site()):
            self._native = hook.jit(definition, name)
        self._bound = tuple(bound)

    def __call__(self, /, *args: object, **keywords: object) -> None:
        try:
            self._native.call(*self._bound, *args, **keywords)
        except ForgelineError as error:  # Finding the site beforehand would cost more than the call.
            raise ForgelineError(error.message, error.site or user_site()) from None

    def enqueue(self, /, *args: object, **keywords: object) -> None:
        """As a call, but a Buffer that the GPU writes stays there until it is read, and nothing waits for it."""
        try:
            self._native.enqueue(*self._bound, *args, **keywords)
        except ForgelineError as error:
            raise ForgelineError(error.message, error.site or user_site()) from None
