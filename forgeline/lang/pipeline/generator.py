"""`@generator` and `Generator`: a class that builds a pipeline from its params, inputs and outputs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any, ClassVar

from forgeline.contract import target as contract
from forgeline.contract.frozen import frozen
from forgeline.lang import callable as compiled
from forgeline.lang import registry, tunables
from forgeline.lang.context import AutoschedulerParams, GeneratorContext, active_generator_context
from forgeline.lang.definition import Definition
from forgeline.lang.descriptor import Descriptor
from forgeline.lang.names import identifier
from forgeline.lang.pipeline import running
from forgeline.lang.pipeline.building import Build
from forgeline.lang.pipeline.declarations import GeneratorParam, Port, declared
from forgeline.lang.pipeline.pipeline import requirement
from forgeline.lang.registry import DeclaredArgument, DeclaredParam, Entry, Setting
from forgeline.lang.sites import WrongAttributeError, fail, user_site
from forgeline.lang.target import Target, compiler_target
from forgeline.lang.types import Type

# The name and settings for the instance that the registry is making, whatever its class's `__init__` takes.
_request: ContextVar[tuple[str, Mapping[str, Setting]] | None] = ContextVar("generator_request", default=None)


class _DescriptorOfClass:
    """Only a registered class has it, which leaves the name free for an instance's inputs and outputs."""

    def __get__(self, instance: object, owner: type[Generator]) -> Descriptor:
        if instance is not None or owner._fl_entry is None:
            raise AttributeError("descriptor")
        return Descriptor(owner._fl_entry, owner)


class Generator:
    """`@generator` adds this as a base, so a class need not name it. Its private names keep clear of the user's."""

    _fl_entry: ClassVar[Entry | None] = None
    descriptor = _DescriptorOfClass()

    def __init__(self, generator_params: Mapping[str, object] | None = None) -> None:
        if not isinstance(generator_params, Mapping | None):
            fail("generator_params must be a dict.")
        name, settings = _request.get() or (self._fl_entry.name if self._fl_entry else type(self).__name__, {})
        scope = tunables.active_scope() if _request.get() else None
        _request.set(None)
        here = user_site()
        given = {key: Setting(value, here) for key, value in (generator_params or {}).items()}
        site = self._fl_entry.site if self._fl_entry else here
        self._fl_build = Build(self, name, site, active_generator_context(), {**settings, **given}, scope)

    def __setattr__(self, name: str, value: object) -> None:
        if "_fl_build" in vars(self) and self._fl_build.declares(name):
            remedy = f"define it by indexing, as in `self.{name}[x] = …`"
            raise WrongAttributeError(
                f"Invalid write to field '{name}': {remedy if name in self._fl_build.outputs else 'it is read-only'}.",
                user_site(),
            )
        super().__setattr__(name, value)

    def allow_out_of_order_inputs_and_outputs(self) -> bool:
        return False

    def configure(self) -> None:
        """Runs once the params are known, and may call `add_input` and `add_output`."""

    def generate(self) -> None:
        fail(f"Generator '{self._fl_build.name}' must have a generate() method.", self._fl_build.site)

    def target(self) -> Target:
        return Target(self._fl_build.target)

    def autoscheduler(self) -> AutoschedulerParams:
        return self._fl_build.autoscheduler

    def using_autoscheduler(self) -> bool:
        return bool(self._fl_build.autoscheduler.name)

    def context(self) -> GeneratorContext:
        return GeneratorContext(self._fl_build.target, self._fl_build.autoscheduler)

    def natural_vector_size(self, type: Type) -> int:
        return self._fl_build.target.natural_vector_size(type)

    def add_requirement(self, condition: object, *message: object) -> None:
        self._fl_build.requirements.append(requirement(condition, message))

    def add_input(self, name: str, io: object) -> None:
        self._fl_build.add_configured("input", name, io)

    def add_output(self, name: str, io: object) -> None:
        self._fl_build.add_configured("output", name, io)

    @classmethod
    def call(cls, *args: object, generator_params: Mapping[str, object] | None = None, **inputs: object) -> Any:
        """Build this generator inside another pipeline. Returns its output, or a tuple of several."""
        build = (cls() if generator_params is None else cls(generator_params=generator_params))._fl_build
        build.bind_inputs(args, inputs)
        build.pipeline()
        outputs = tuple(build.outputs.values())
        return outputs[0] if len(outputs) == 1 else outputs

    def compile_to_callable(self) -> compiled.Callable:
        pipeline, arguments = self._fl_build.scheduled_pipeline()
        target = compiler_target(self._fl_build.target, "HL_JIT_TARGET")
        with self._fl_build.scope.entered():
            return running.compile_to_callable(pipeline, arguments, target, identifier(self._fl_build.name))


@frozen
class _Blueprint:
    cls: type[Generator]

    def params(self) -> tuple[DeclaredParam, ...]:
        params = [
            DeclaredParam(name, param._kind.__name__, param.default)
            for name, param in declared(self.cls, GeneratorParam).items()
        ]
        for argument in self.arguments():
            params += [DeclaredParam(f"{argument.name}.type", "Type", None)] * (not argument.types)
            params += [DeclaredParam(f"{argument.name}.dim", "int", None)] * (argument.dimensions is None)
        return tuple(params)

    def arguments(self) -> tuple[DeclaredArgument, ...]:
        ports = sorted(declared(self.cls, Port).items(), key=lambda item: item[1]._role == "output")
        return tuple(
            DeclaredArgument(name, port._role, tuple(map(str, port._declared_types)), port._declared_dimensions)
            for name, port in ports
        )

    def define(self, name: str, target: contract.Target, settings: Mapping[str, Setting]) -> Definition:
        token = _request.set((name, settings))
        try:
            with GeneratorContext(Target(target)):
                instance = self.cls()
        finally:
            _request.reset(token)
        if "_fl_build" not in vars(instance):
            site = self.cls._fl_entry.site if self.cls._fl_entry else None
            fail(f"The __init__ of generator {name} must call super().__init__().", site)
        return instance._fl_build.definition(target)


def generator(name: str = "") -> Callable[[type], Any]:
    """Register a class under this name, or else under its own."""
    site = user_site()
    if not isinstance(name, str):
        fail('@generator needs parentheses, as in @generator() or @generator(name="blur").')

    def decorate(cls: type) -> type[Generator]:
        if not isinstance(cls, type):
            fail("@generator can only be used on classes.", site)
        bases = (cls,) if issubclass(cls, Generator) else (cls, Generator)
        identity = {field: getattr(cls, field) for field in ("__module__", "__qualname__", "__doc__")}
        registered: type[Generator] = type(cls)(cls.__name__, bases, identity)
        entry = Entry(name or registry.default_name(cls), _Blueprint(registered), cls.__module__, site)
        registered._fl_entry = registry.register(entry)
        return registered

    return decorate


def create_callable_from_generator(
    context: GeneratorContext | Target | None = None,
    name: str = "",
    generator_params: Mapping[str, object] | None = None,
    *,
    target: Target | None = None,
) -> compiled.Callable:
    """Compile a registered generator, of any front end, in this process."""
    params = dict(generator_params or {})
    if isinstance(context, GeneratorContext):
        autoscheduler = context.autoscheduler_params()
        if autoscheduler.name:
            extra = {f"autoscheduler.{key}": value for key, value in autoscheduler.extra.items()}
            params = {"autoscheduler": autoscheduler.name, **extra, **params}
        context = context.target()
    chosen = compiler_target(context or target, "HL_JIT_TARGET").without_features("user_context")
    definition = registry.find(name).define(chosen, params, dict.fromkeys(params, user_site()))
    return compiled.Callable(definition, identifier(name))
