"""`@tl.kernel`: a tile kernel is a generator, and can also be called, or run eagerly with `ref`."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import FunctionType, SimpleNamespace
from typing import Any

from forgeline.contract.errors import ForgelineError, blame
from forgeline.contract.host import with_local_gpus
from forgeline.contract.target import Target
from forgeline.lang import callable as native
from forgeline.lang import registry, tunables
from forgeline.lang.definition import Definition
from forgeline.lang.descriptor import Descriptor
from forgeline.lang.pipeline.naming import identifier
from forgeline.lang.registry import Entry, Setting
from forgeline.lang.script import function, parameters, reading
from forgeline.lang.script.source import Source
from forgeline.lang.sites import fail, user_site
from forgeline.lang.target import compiler_target
from forgeline.lang.tile import engine
from forgeline.lang.tile.config import KEYS, as_params


@dataclass(frozen=True)
class _Blueprint(function.Blueprint):
    config: Mapping[str, object] = field(default_factory=dict)  # Any other source of params wins over it.

    def own_params(self, name: str, settings: Mapping[str, Setting]) -> dict[str, object]:
        """Those that are not knobs."""
        declared = {param.name for param in self.params()}
        if taken := next((key for key in KEYS if key in declared), None):
            fail(
                f"'{taken}' is a key of the config, so a param cannot have that name", self.source.parameter_site(taken)
            )
        return self.resolved(name, {key: each for key, each in settings.items() if key in declared or ".type" in key})

    def define(self, name: str, target: Target, settings: Mapping[str, Setting]) -> Definition:
        from forgeline.lang.tile.tracing.whole import read

        source, scope = self.source, tunables.active_scope()
        settings = {key: Setting(value, source.site) for key, value in self.config.items()} | dict(settings)
        if scope is not None:
            scope.settings = settings
        params = self.own_params(name, settings)
        declared = reading.signature_of(source, params, noalias=True)
        arguments = tuple(replace(each, is_optional=each.default is not None) for each in declared.arguments)
        signature = replace(declared, arguments=arguments, results=None)
        program = read(source, signature, params, target)
        # A Helion config has these keys even where a kernel has no use for them.
        unread = [key for key, (value, _) in settings.items() if key not in params and (key not in KEYS or value != [])]
        tunables.refuse_unknown(unread, params, source.site)
        return Definition(program, target, params)


def _is_on_gpu(array: object) -> bool:
    is_cuda = getattr(array, "is_cuda", None)
    return hasattr(array, "__cuda_array_interface__") if is_cuda is None else bool(is_cuda)


def _dtype(array: Any) -> object:
    return array.type() if hasattr(array, "_get_raw_halide_buffer_t") else getattr(array, "dtype", None)


class Kernel:
    """What `@tl.kernel` makes. `py_func` is the function as it was written."""

    def __init__(self, source: Source, name: str, config: Mapping[str, object]) -> None:
        functools.update_wrapper(self, source.function)
        self.py_func = source.function
        self._blueprint = _Blueprint(source, True, (), config)
        name = name or registry.default_name(self.py_func)
        entry = Entry(name, self._blueprint, self.py_func.__module__, source.site)
        # A kernel that is made inside a function may be made many times, and no rule could name it.
        self._fl_entry = entry if "<" in entry.name else registry.register(entry)
        self._callables: dict[str, Callable[..., Any]] = {}
        self._calls: dict[object, Callable[..., Any]] = {}  # Resolving a call costs far more than making it.
        self._arguments = [name for name in source.signature.parameters if name not in source.params]

    def __repr__(self) -> str:
        return f"<forgeline tile kernel {self._fl_entry.name}>"

    @property
    def descriptor(self) -> Descriptor:
        return Descriptor(self._fl_entry, self.py_func)

    def compile_to_callable(
        self, target: object = None, generator_params: Mapping[str, object] | None = None
    ) -> native.Callable:
        """Compile in this process, by default for the host. The params may be, or include, a `Config`."""
        return function.compile_entry(self._fl_entry, target, as_params(generator_params))

    def _compile(self, target: Target, params: dict[str, Any], arguments: dict[str, Any]) -> Callable[..., Any]:
        if not target.has("cuda"):
            return self.compile_to_callable(target, params)
        from forgeline.lang.tile.first_call import OnDemand

        entry = self._fl_entry
        definition = entry.define(compiler_target(target, "HL_JIT_TARGET"), params, dict.fromkeys(params, user_site()))
        return OnDemand(definition, identifier(entry.name.rpartition(".")[2]), arguments)

    def _split(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The arguments by name, and the params. Types that the source leaves open are those of the arrays."""
        source = self._blueprint.source
        given = {key: value for key, value in keywords.items() if key not in self._arguments}
        arguments = parameters.matched(source, list(args), {k: v for k, v in keywords.items() if k not in given})
        arguments = {name: arguments[name] for name in self._arguments}
        typed = {name: SimpleNamespace(dtype=_dtype(value), ndim=0) for name, value in arguments.items()}
        config = as_params(given.pop("config", None))
        return arguments, function.implied_params(self._fl_entry, typed) | config | as_params(given)

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        """Compile once for each set of types and params, and run: on the GPU if an array is there.

        The keywords are arguments, params, `config=` and `stream=`.
        """
        if engine.is_active():
            return self.py_func(*args, **keywords)
        passed = {key: keywords.pop(key) for key in list(keywords) if key in self._arguments or key == "stream"}
        kinds = tuple([(type(each), _dtype(each), _is_on_gpu(each)) for each in (*args, *passed.values())])
        key = kinds, tuple(passed), repr(keywords)
        if key not in self._calls:
            named = {name: value for name, value in passed.items() if name in self._arguments}
            with blame(user_site()):
                arguments, params = self._split(args, keywords | named)
            target = compiler_target(None, "HL_JIT_TARGET")
            if any(map(_is_on_gpu, arguments.values())) and not target.has("cuda"):
                target = with_local_gpus(target.with_features("cuda"))
            if (compiled := self._callables.get(repr((target, params)))) is None:
                compiled = self._callables[repr((target, params))] = self._compile(target, params, arguments)
            self._calls[key] = compiled
        return self._calls[key](*args, **passed)

    def ref(self, /, *args: Any, **keywords: Any) -> None:
        """Run the function as plain Python on NumPy. If `config=` has `block_sizes`, it walks real tiles."""
        from forgeline.lang.tile import eager

        blueprint, name, site = self._blueprint, self._fl_entry.name, user_site()
        with blame(site):
            arguments, params = self._split(args, keywords)
            defaults = {key: value for key, value in blueprint.config.items() if key not in KEYS}
            settings = {key: Setting(value, site) for key, value in (defaults | params).items()}
            own = blueprint.own_params(name, settings)
            scope = tunables.Scope(name, settings, clamp=True)
            scope.taken = list(own)
            with scope.entered():
                eager.run(blueprint.source, arguments, own, params.get("block_sizes"))
                known = [*own, *KEYS, *as_params(keywords.get("config"))]
                tunables.refuse_unknown([key for key in params if key not in known], own, site)


def kernel(python: Callable[..., Any] | None = None, /, *, name: str = "", config: object = None) -> Any:
    """Mark a tile kernel. `config` gives defaults, over which aliases and param files win."""
    if name:
        registry.checked_name(name, "a kernel")
    caller = sys._getframe(1)
    surroundings = {} if caller.f_locals is caller.f_globals else caller.f_locals
    with blame(user_site()):
        defaults = as_params(config)

    def make(python: object) -> Kernel:
        if not isinstance(python, FunctionType):
            fail('@tl.kernel goes on a function; to name it, write @tl.kernel(name="…")')
        source = Source(python, surroundings)
        if source.is_generator:
            raise ForgelineError(f"{source.name} yields, which a kernel cannot", source.site)
        return Kernel(source, name, defaults)

    return make if python is None else make(python)
