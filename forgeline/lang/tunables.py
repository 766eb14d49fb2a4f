"""Tunables, and the one way in which a front end declares what the tuner may search.

A knob is an ordinary param that is declared while its generator runs, so which knobs there are may depend on the
target and on other knobs. `knob` gives the value to use: the one that was set, or else the default.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from forgeline.contract.errors import ForgelineError, Site, suggestion
from forgeline.contract.knobs import Example, Knob, Space
from forgeline.lang.fragments import (
    EnumFragment,
    Fragment,
    IntegerFragment,
    PermutationFragment,
    RegisterTunableArgTypes,
)
from forgeline.lang.sites import fail, user_site

if TYPE_CHECKING:
    from forgeline.lang.registry import Setting

_BUILT_IN = ("block_size", "loop_order", "reduction_loop", "l2_grouping", "num_warp", "num_stage")
_RESERVED = frozenset([*_BUILT_IN, *(f"{key}s" for key in _BUILT_IN), "target", "autoscheduler"])
_MOST_CHOICES = 256


class TunableNameConflict(ForgelineError):
    """A tunable's name is a built-in key, a param, or another tunable."""


class TunableTypeNotSupported(ForgelineError, TypeError):
    """A tunable's values are not ints, floats or bools."""


class NotInsideKernel(ForgelineError):
    """Something that means nothing outside a kernel or a generator was used there."""


class Scope:
    """One run of a generator. One that runs inside another's hands its knobs outwards, as `<name>.<knob>`."""

    def __init__(self, name: str, settings: Mapping[str, Setting], *, clamp: bool = False) -> None:
        self.name, self.settings, self.clamp = name, dict(settings), clamp
        self.suggested: Mapping[str, object] = {}  # By `Knob.key`. They win over settings, and need not be valid.
        self.taken: Collection[str] = ()  # The names of the generator's other params.
        self._outer = _active.get()
        self._knobs: dict[tuple[str, int | None], tuple[Fragment, Knob]] = {}
        self._starts: list[Mapping[str, Any]] = []
        self._examples: dict[str, Example] = {}
        self._sizes: dict[str, int] = {}

    def suggest(self, values: Mapping[str, object]) -> None:
        """A list may be one knob's value, or stand for a knob in each item."""
        lists = ((name, value) for name, value in values.items() if isinstance(value, list) and "[" not in name)
        items = {f"{name}[{at}]": item for name, listed in lists for at, item in enumerate(listed)}
        self.suggested = {**items, **values}

    @contextmanager
    def entered(self) -> Iterator[Scope]:
        token = _active.set(self)
        try:
            yield self
        finally:
            _active.reset(token)

    @property
    def space(self) -> Space:
        return Space([knob for _, knob in self._knobs.values()], self._starts, self._examples, self._sizes)

    @property
    def values(self) -> dict[str, Any]:
        """Each knob's param, as a param file would give it."""
        values: dict[str, Any] = {}
        for knob in sorted(self.space.knobs, key=lambda knob: knob.item or 0):
            values[knob.name] = knob.value if knob.item is None else [*values.get(knob.name, []), knob.value]
        return values

    def declare(self, name: str, fragment: Fragment, item: int | None, search: Sequence[Any] | None) -> Any:
        if self._outer and name not in self.settings:
            value = self._outer.declare(f"{self.name}.{name}", fragment, item, search)
        else:
            value = self._value(name, fragment, item)
        self._knobs[name, item] = fragment, _described(name, item, value, fragment, search)
        return value

    def _value(self, name: str, fragment: Fragment, item: int | None) -> Any:
        key = name if item is None else f"{name}[{item}]"
        if key in self.suggested:
            return fragment._clamped(key, self.suggested[key])
        if name not in self.settings:
            return fragment.default
        value, site = self.settings[name]
        if item is not None:
            if not isinstance(value, list | tuple):
                fail(f"{self.name}: param '{name}' must be a list, but was given {value!r}", site)
            if item >= len(value):
                return fragment.default  # `refuse_unknown` reports it, once the right length is known.
            value = value[item]
        try:
            return (fragment._clamped if self.clamp else fragment._checked)(key, value)
        except ForgelineError as error:
            fail(f"{self.name}: {error.message}", site)

    def refuse_unknown(self, unread: Iterable[str], params: Iterable[str], site: Site | None) -> None:
        values = self.values
        for key in unread:
            given, where = self.settings[key]
            if key not in values:
                known = [*params, *values]
                hint = suggestion(key, known) or f"; its params are: {', '.join(known) or 'none'}"
                fail(f"Generator {self.name} has no GeneratorParam named '{key}'{hint}", where or site)
            if (key, None) not in self._knobs and isinstance(given, list | tuple) and len(given) != len(values[key]):
                message = f"param '{key}' must be a list of {len(values[key])}, but was given {list(given)!r}"
                fail(f"{self.name}: {message}", where or site)


_active: ContextVar[Scope | None] = ContextVar("tunable_scope", default=None)


def active_scope() -> Scope | None:
    return _active.get()


def _described(name: str, item: int | None, value: Any, fragment: Fragment, search: Sequence[Any] | None) -> Knob:
    choices: Sequence[Any]
    if search is not None:
        choices = list(search)
    elif isinstance(fragment, PermutationFragment):
        choices = list(map(list, itertools.islice(itertools.permutations(fragment.order), _MOST_CHOICES)))
    elif isinstance(fragment, IntegerFragment):
        every, last = fragment._values(), _MOST_CHOICES - 1
        is_wide = isinstance(every, range) and fragment.high - fragment.low > last
        spread = [fragment.low + (fragment.high - fragment.low) * step // last for step in range(last + 1) if is_wide]
        choices = spread or list(every)
    else:
        choices = list(fragment._values()) if isinstance(fragment, EnumFragment) else []
    is_ordered = all(type(choice) in (int, float) for choice in choices)
    if choices and value not in choices:
        choices = [*choices, value]
    return Knob(name, item, value, fragment.default, sorted(choices) if is_ordered else choices, is_ordered)


def knob(name: str, fragment: Fragment, *, item: int | None = None, search: Sequence[Any] | None = None) -> Any:
    """Declare a built-in knob, and give its value. Outside a generator that is the default.

    With `item`, the param is a list and this is one item of it: declare each from 0 up. `search` narrows what the
    tuner tries to fewer values than are allowed; an empty one keeps it from the tuner. The last declaration stands.
    """
    scope = _active.get()
    return scope.declare(name, fragment, item, search) if scope else fragment.default


def start_from(params: Mapping[str, Any]) -> None:
    """Name values of some knobs that are likely to be fast together. The tuner tries these first, in order."""
    if scope := _active.get():
        scope._starts.append(dict(params))


def example(argument: str, how: Example) -> None:
    """Say how the tuner can make up an argument."""
    if scope := _active.get():
        scope._examples[argument] = how


def estimate_size(name: str, size: int) -> None:
    """Give the usual value of a size that examples name."""
    if scope := _active.get():
        scope._sizes[name] = size


def refuse_unknown(unread: Iterable[str], params: Iterable[str], site: Site | None) -> None:
    """For a front end to call last, with the settings that it did not read itself and the params that it has."""
    if scope := _active.get():
        scope.refuse_unknown(unread, params, site)


def register_tunable(name: str, fragment: Fragment) -> Any:
    """An int, float or bool that param files can set and that the tuner searches."""
    site, scope = user_site(), _active.get()
    if not (isinstance(name, str) and name.isidentifier() and isinstance(fragment, Fragment)):
        raise RegisterTunableArgTypes(
            "register_tunable takes a name and a fragment, as in register_tunable('rows', PowerOfTwoFragment(8, 64)), "
            f"not {name!r} and {type(fragment).__name__}",
            site,
        )
    for value in fragment.choices if isinstance(fragment, EnumFragment) else [fragment.default]:
        if type(value) not in (int, float, bool):
            message = f"the tunable '{name}' may be {value!r}, but a tunable is an int, a float or a bool"
            raise TunableTypeNotSupported(message, site)
    if name in _RESERVED:
        raise TunableNameConflict(f"'{name}' is the name of a built-in key; give the tunable another", site)
    if scope is None:
        raise NotInsideKernel("register_tunable must be called inside a kernel, or a generator's generate()", site)
    if name in scope.taken:
        raise TunableNameConflict(f"{scope.name} already has a param '{name}'; give the tunable another name", site)
    earlier, _ = scope._knobs.get((name, None), (fragment, None))
    if repr(earlier) != repr(fragment):
        raise TunableNameConflict(f"the tunable '{name}' is already registered, as {earlier}", site)
    return scope.declare(name, fragment, None, None)
