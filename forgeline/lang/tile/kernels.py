"""`@tl.kernel`: a tile kernel is a generator, and can also be called, or run eagerly with `ref`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import Any

from forgeline.contract.errors import ForgelineError, blame
from forgeline.contract.target import Target
from forgeline.lang import registry, tunables
from forgeline.lang.decorated import Decorated, is_on_gpu
from forgeline.lang.definition import Definition
from forgeline.lang.registry import Setting
from forgeline.lang.script import parameters, reading
from forgeline.lang.script.blueprint import Blueprint, implied_params
from forgeline.lang.script.source import Source, decorator
from forgeline.lang.sites import fail, user_site
from forgeline.lang.tile import engine
from forgeline.lang.tile.config import KEYS, as_params


@dataclass(frozen=True)
class _Blueprint(Blueprint):
    config: Mapping[str, object] = field(default_factory=dict)  # Any other source of params wins over it.

    def own_params(self, name: str, settings: Mapping[str, Setting]) -> dict[str, object]:
        """Those that are not knobs."""
        for tuple_ in parameters.tuple_types(self.source):
            fail(f"'{tuple_}' is a tuple; a kernel takes each scalar by itself", self.source.parameter_site(tuple_))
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


def _dtype(array: Any) -> object:
    return array.type() if hasattr(array, "_get_raw_halide_buffer_t") else getattr(array, "dtype", None)


class Kernel(Decorated):
    """What `@tl.kernel` makes."""

    def __init__(self, source: Source, name: str, config: Mapping[str, object]) -> None:
        python, blueprint = source.function, _Blueprint(source, True, (), config)
        entry = registry.register_function(
            name or registry.default_name(python), blueprint, python.__module__, source.site
        )
        super().__init__("tile kernel", entry, python)
        self._blueprint = blueprint
        self._calls: dict[object, Callable[..., Any]] = {}  # Resolving a call costs far more than making it.
        self._arguments = [name for name in source.signature.parameters if name not in source.params]

    def compile_to_callable(self, target: object = None, generator_params: Mapping[str, object] | None = None) -> Any:
        """Compile in this process, by default for the host. The params may be, or include, a `Config`."""
        return super().compile_to_callable(target, as_params(generator_params))

    def _load(self, definition: Definition, arguments: Mapping[str, object] | None) -> Any:
        if arguments is None or not definition.target.has("cuda"):
            return super()._load(definition, arguments)
        from forgeline.lang.tile.first_call import OnDemand

        return OnDemand(definition, self._fl_entry.function_name, arguments)

    def _split(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The arguments by name, and the params. Types that the source leaves open are those of the arrays."""
        source = self._blueprint.source
        given = {key: value for key, value in keywords.items() if key not in self._arguments}
        arguments = parameters.matched(source, list(args), {k: v for k, v in keywords.items() if k not in given})
        arguments = {name: arguments[name] for name in self._arguments}
        typed = {name: SimpleNamespace(dtype=_dtype(value), ndim=0) for name, value in arguments.items()}
        config = as_params(given.pop("config", None))
        return arguments, implied_params(self._fl_entry, typed) | config | as_params(given)

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        """Compile once for each set of types and params, and run: on the GPU if an array is there.

        The keywords are arguments, params, `config=` and `stream=`.
        """
        if engine.is_active():
            return self.py_func(*args, **keywords)
        passed = {key: keywords.pop(key) for key in list(keywords) if key in self._arguments or key == "stream"}
        kinds = tuple([(type(each), _dtype(each), is_on_gpu(each)) for each in (*args, *passed.values())])
        key = kinds, tuple(passed), repr(keywords)
        if key not in self._calls:
            named = {name: value for name, value in passed.items() if name in self._arguments}
            with blame(user_site()):
                arguments, params = self._split(args, keywords | named)
            self._calls[key] = self._compiled_for(params, arguments)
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
    with blame(user_site()):
        defaults = as_params(config)

    def make(source: Source) -> Kernel:
        if source.is_generator:
            raise ForgelineError(f"{source.name} yields, which a kernel cannot", source.site)
        return Kernel(source, name, defaults)

    return decorator("tl.kernel", python, make)
