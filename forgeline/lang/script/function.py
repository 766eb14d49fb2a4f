"""`@function` and `@stream`: Python that is a generator, and that other compiled code can call."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from forgeline.contract.errors import ForgelineError, blame
from forgeline.contract.signature import Signature
from forgeline.lang import callable as native
from forgeline.lang import registry
from forgeline.lang.decorated import Decorated
from forgeline.lang.descriptor import Descriptor
from forgeline.lang.expr import ExprLike
from forgeline.lang.registry import Entry
from forgeline.lang.script import parameters, reading
from forgeline.lang.script.annotations import ValueType
from forgeline.lang.script.blueprint import Blueprint, implied_params
from forgeline.lang.script.body import ScriptBody
from forgeline.lang.script.code import Callees
from forgeline.lang.script.compiled import Compiled
from forgeline.lang.script.embedding import call_on_expressions
from forgeline.lang.script.source import Source, decorator
from forgeline.lang.sites import fail, user_site

Keywords = dict[str, object]


class _Runner(Decorated):
    """It takes its params by keyword, among its arguments."""

    def __init__(self, kind: str, entry: Entry, defined: object) -> None:
        super().__init__(kind, entry, defined)
        self._by_call: dict[object, native.Callable] = {}

    def _params_of(self, args: Sequence[object], keywords: Keywords) -> Keywords | None:
        """None if it is no call to run."""
        raise NotImplementedError

    @functools.cached_property
    def _params(self) -> frozenset[str]:
        return frozenset(param.name for param in self._fl_entry.params)

    @functools.cached_property
    def _kind_of(self) -> Callable[[object], object]:
        """All of an argument that can change which code is run."""
        if not self._fl_entry.missing_params:
            return type
        return lambda value: (type(value), getattr(value, "dtype", None), getattr(value, "ndim", None))

    def _find(self, args: Sequence[object], keywords: Keywords) -> native.Callable | None:
        """Takes the params out of `keywords`. Resolving costs a hundred calls, so each kind of call does it once."""
        key = tuple(map(self._kind_of, args))
        if keywords:
            key += tuple((name, repr(v) if name in self._params else self._kind_of(v)) for name, v in keywords.items())
        found = self._by_call.get(key)
        if found is None:
            if (params := self._params_of(args, keywords)) is None:
                return None
            found = self._by_call[key] = self._compiled_for(params, {})
        for name in self._params.intersection(keywords) if keywords else ():
            del keywords[name]
        return found


class PipelineFunction(_Runner):
    """It takes the pipeline's inputs and outputs, and its params by keyword."""

    def __call__(self, /, *args: object, **keywords: object) -> None:
        compiled = self._find(args, keywords)
        assert compiled
        compiled(*args, **keywords)

    def _params_of(self, args: Sequence[object], keywords: Keywords) -> Keywords:
        entry = self._fl_entry
        params = {param.name: keywords[param.name] for param in entry.params if param.name in keywords}
        named = dict(zip((argument.name for argument in entry.arguments), args, strict=False)) | keywords
        return implied_params(entry, named) | params


class Function(_Runner, Compiled):
    """What `@function` and `@stream` make."""

    def __init__(self, source: Source, name: str, inline: bool, noalias: bool, abi_tags: tuple[str, ...]) -> None:
        python, blueprint = source.function, Blueprint(source, noalias, abi_tags)
        entry = registry.register_function(
            name or registry.default_name(python), blueprint, python.__module__, source.site
        )
        super().__init__("stream" if source.is_generator else "function", entry, python)
        self._source, self._inline, self._blueprint = source, inline, blueprint

    @property
    def descriptor(self) -> Descriptor:
        blueprint = self._blueprint
        return Descriptor(self._fl_entry, self.py_func, self._inline, blueprint.noalias, blueprint.abi_tags)

    def __call__(self, /, *args: object, **keywords: object) -> Any:
        """On a pipeline's expressions, give an expression. On numbers and arrays, compile once and run."""
        if self._takes_tuples:
            args, keywords = (), self._spread(args, keywords)
        return self._call_spread(args, keywords)

    @functools.cached_property
    def _takes_tuples(self) -> bool:
        return bool(parameters.tuple_types(self._source))

    def _spread(self, args: Sequence[object], keywords: Keywords) -> Keywords:
        with blame(user_site()):
            return parameters.spread(self._source, parameters.matched(self._source, list(args), keywords))

    def _by_name(self, args: Sequence[object], keywords: Keywords) -> Keywords:
        return dict(keywords) if self._takes_tuples else self._spread(args, keywords)

    def _call_plain(self, spread: Keywords) -> Any:
        bound = inspect.BoundArguments(self._source.signature, parameters.gathered(self._source, spread))
        return self._source.function(*bound.args, **bound.kwargs)

    def _call_spread(self, args: Sequence[object], keywords: Keywords) -> Any:
        """If it takes tuples, all its arguments are among the keywords, with each tuple's members in its place."""
        if compiled := self._find(args, keywords):
            return compiled(*args, **keywords)
        if tiles := [each for each in (*args, *keywords.values()) if hasattr(type(each), "_fl_call")]:
            return tiles[0]._fl_call(self, (), self._by_name(args, keywords))  # type: ignore[attr-defined]
        with blame(user_site()):
            if self._source.is_generator:
                raise ForgelineError("a pipeline cannot call a stream; call a function that loops over it")
            return call_on_expressions(self._source, self._by_name(args, keywords))

    def _params_of(self, args: Sequence[object], keywords: Keywords) -> Keywords | None:
        arguments = self._by_name(args, keywords)
        if any(isinstance(value, ExprLike) or hasattr(type(value), "_fl_call") for value in arguments.values()):
            return None
        params = {name: arguments.pop(name) for name in self._source.params}
        return params | implied_params(self._fl_entry, arguments)

    def _interface(self, params: Mapping[str, object]) -> tuple[Signature, ValueType | None]:
        signature = reading.signature_of(self._source, params, noalias=False)
        counting = replace(signature, arguments=(*signature.arguments, reading.DEPTH))
        return counting, reading.declared_result(self._source)

    def _body_apart(self, params: Mapping[str, object], callees: Callees) -> ScriptBody:
        body = reading.read(self._source, self._interface(params)[0], params, callees)
        return replace(body, abi_tags=self._blueprint.abi_tags)


def _maker(word: str, name: str, inline: bool, noalias: bool, abi_tags: Sequence[str]) -> Callable[[Source], Function]:
    tags = (abi_tags,) if isinstance(abi_tags, str) else tuple(abi_tags)
    for identifier in (*tags, *filter(None, [name])):
        registry.checked_name(identifier, f"the name or an ABI tag of a {word}")

    def make(source: Source) -> Function:
        if source.is_generator != (word == "stream"):
            remedy = "yields, so it needs @fl.stream" if source.is_generator else "never yields; use @fl.function"
            fail(f"{source.name} {remedy}", source.site)
        return Function(source, name, inline, noalias, tags)

    return make


def _of_pipeline(python: object) -> PipelineFunction | None:
    entry = getattr(python, "_fl_entry", None) if isinstance(python, type) else None
    return PipelineFunction("pipeline", entry, python) if entry else None


def function(
    python: Callable[..., Any] | None = None,
    /,
    *,
    name: str = "",
    inline: bool = True,
    noalias: bool = True,
    abi_tags: Sequence[str] = (),
) -> Any:
    """Compile a function. Without `inline` its callers share one copy; without `noalias` its arrays may overlap.

    Given a pipeline's generator, make it something that both compiled and plain Python can call on arrays.
    """
    return decorator("function", python, _maker("function", name, inline, noalias, abi_tags), _of_pipeline)


def stream(
    python: Callable[..., Any] | None = None, /, *, name: str = "", noalias: bool = True, abi_tags: Sequence[str] = ()
) -> Any:
    """Compile a generator function to a state machine."""
    return decorator("stream", python, _maker("stream", name, True, noalias, abi_tags))
