"""One run of a generator: its params are set, then `configure()` is called, then `generate()`."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from forgeline.contract.errors import ForgelineError, Site, suggestion
from forgeline.contract.target import Target
from forgeline.lang import tunables
from forgeline.lang.context import GeneratorContext
from forgeline.lang.definition import Definition
from forgeline.lang.expr import Expr, ExprLike, as_number
from forgeline.lang.param_values import checked_types, checked_value
from forgeline.lang.pipeline import model
from forgeline.lang.pipeline.compiling import define_function
from forgeline.lang.pipeline.declarations import GeneratorParam, Port, declared
from forgeline.lang.pipeline.embedding import as_buffer, is_array
from forgeline.lang.pipeline.func import Func
from forgeline.lang.pipeline.graph import PipelineState
from forgeline.lang.pipeline.parameters import ImageParam, Param
from forgeline.lang.pipeline.pipeline import use_autoscheduler
from forgeline.lang.pipeline.state import ParameterState
from forgeline.lang.registry import Setting, checked_name
from forgeline.lang.sites import fail, placed_at, warn
from forgeline.lang.types import Type

if TYPE_CHECKING:
    from forgeline.lang.pipeline.generator import Generator

_AUTOSCHEDULER = "autoscheduler"


class Build:
    def __init__(
        self,
        generator: Generator,
        name: str,
        site: Site | None,
        context: GeneratorContext,
        settings: Mapping[str, Setting],
        scope: tunables.Scope | None = None,
    ) -> None:
        self.generator, self.name, self.site = generator, name, site
        self.target, self.autoscheduler = context.target(), context.autoscheduler_params()
        self.params: dict[str, object] = {}
        self.inputs: dict[str, Any] = {}
        self.outputs: dict[str, Func] = {}
        self.requirements: list[model.Requirement] = []
        self._is_configuring = False
        self._unread = dict(settings)
        self._autoscheduler_site: Site | None = None
        self._is_configured = False
        self._pipeline: PipelineState | None = None
        self.scope = scope or tunables.Scope(name, settings)
        self.scope.settings |= settings
        self._set_params()
        self.scope.taken = self.params

    def declares(self, name: str) -> bool:
        return name in self.params or name in self.inputs or name in self.outputs

    def _publish(self, table: dict[str, Any], name: str, value: object) -> None:
        table[name] = vars(self.generator)[name] = value

    def _read(self, key: str, read: Any) -> Any:
        """The checked value of a setting, or None if there is none."""
        if key not in self._unread:
            return None
        value, site = self._unread.pop(key)
        try:
            return read(key, value)
        except ForgelineError as error:
            fail(f"{self.name}: {error.message}", site or self.site)

    def _set_params(self) -> None:
        if "target" in self._unread:
            site = self._unread["target"].site or self.site
            fail("The GeneratorParam named target cannot be set: the target comes from the platform or context.", site)
        for name, param in declared(type(self.generator), GeneratorParam).items():
            self._check_name(name, param._site)
            value = self._read(name, lambda key, value, kind=param._kind: checked_value(key, kind, value))
            self._publish(self.params, name, param.default if value is None else value)
        for key in [key for key in self._unread if key.partition(".")[0] == _AUTOSCHEDULER]:
            value, site = self._unread.pop(key)
            if key == _AUTOSCHEDULER:
                self.autoscheduler.name, self._autoscheduler_site = str(value), site
            else:
                self.autoscheduler.extra[key.partition(".")[2]] = str(value)
            self.params[key] = str(value)

    def _check_name(self, name: str, site: Site | None) -> None:
        from forgeline.lang.pipeline.generator import Generator  # It imports this module.

        checked_name(name, "a GeneratorParam, Input, or Output", site)
        if hasattr(Generator, name):
            fail(f"The name '{name}' is not valid for a GeneratorParam, Input, or Output: Generator uses it.", site)

    def add_configured(self, direction: str, name: str, port: object) -> None:
        if not self._is_configuring:
            fail(f"Can only call add_{direction}() from the configure() method.")
        if isinstance(name, str) and hasattr(self.generator, name):
            fail(f"Cannot call add_{direction}('{name}') because the class already has a member of that name.")
        if not isinstance(port, Port) or (port._role == "output") != (direction == "output"):
            fail(f"Cannot call add_{direction}() with an object of type '{type(port).__name__}'.")
        self._add_port(name, port)

    def _add_port(self, name: str, port: Port) -> None:
        self._check_name(name, port._site)
        types = self._resolved(name, "type", port, port._declared_types or None, checked_types)
        rank = self._resolved(name, "dim", port, port._declared_dimensions, lambda k, v: checked_value(k, int, v))
        if rank < 0 or (port._role != "output" and len(types) > 1):
            fail(f"{name} must have one type, unless it is an output, and a number of dimensions from 0.", port._site)
        with placed_at(port._site):
            if port._role == "output":
                self._publish(self.outputs, name, Func(types, rank, name))
            else:
                made = Param(types[0], name) if port._role == "scalar" else ImageParam(types[0], rank, name)
                self._publish(self.inputs, name, made)

    def _resolved(self, name: str, field: str, port: Port, fixed: object, read: Any) -> Any:
        key = f"{name}.{field}"
        if fixed is not None:
            if key in self._unread:
                fail(
                    f"Cannot set the GeneratorParam {key} for {self.name} because the value is explicitly specified "
                    f"in the Python source, at {port._site}.",
                    self._unread[key].site or port._site,
                )
            return fixed
        value = self._read(key, read)
        if value is None:
            self._refuse_misspelling_of(key)
            fail(
                f"No {'type' if field == 'type' else 'dimensionality'} has been specified for {name}. Give one in "
                f"the source, or set the GeneratorParam '{key}'.",
                port._site,
            )
        self.params[key] = ",".join(map(str, value)) if isinstance(value, list) else value
        return value

    def _refuse_misspelling_of(self, wanted: str) -> None:
        ports = declared(type(self.generator), Port)
        for key, setting in self._unread.items():
            name, _, field = key.partition(".")
            if (name not in ports or field not in ("type", "dim")) and (hint := suggestion(key, [wanted])):
                fail(f"Generator {self.name} has no GeneratorParam named '{key}'{hint}", setting.site or self.site)

    def configure(self) -> None:
        if self._is_configured:
            return
        for name, port in declared(type(self.generator), Port).items():
            if port._role != "output" and self.outputs and not self.generator.allow_out_of_order_inputs_and_outputs():
                warn(
                    f"Generators will always produce code that orders all Inputs before all Outputs, but {self.name} "
                    f"declares the input {name} after an output. Move it, or override "
                    "allow_out_of_order_inputs_and_outputs() to return True.",
                    site=port._site,
                )
            self._add_port(name, port)
        self._is_configuring = True
        try:
            with self.generator.context(), self.scope.entered():
                self.generator.configure()
        finally:
            self._is_configuring, self._is_configured = False, True
        if not self.outputs:
            fail(f"Generator '{self.name}' must declare at least one output.", self.site)

    def bind_inputs(self, args: Sequence[object], keywords: Mapping[str, object]) -> None:
        """Replace the inputs by values from an enclosing pipeline."""
        self.configure()
        names = list(self.inputs)
        if len(args) > len(names):
            fail(
                f"Generator '{self.name}' allows at most {len(names)} positional args, but {len(args)} were specified."
            )
        values = dict(zip(names, args, strict=False))
        for name, value in keywords.items():
            if name not in names:
                fail(f"Unknown input '{name}' specified via keyword argument{suggestion(name, names) or '.'}")
            if name in values:
                fail(f"Input {name} specified multiple times.")
            values[name] = value
        if len(values) < len(names):
            fail(f"Generator '{self.name}' requires {len(names)} args, but {len(values)} were specified.")
        for name, value in values.items():
            own = self.inputs[name]
            self._publish(self.inputs, name, (_bound_scalar if isinstance(own, Param) else _bound_buffer)(own, value))

    def pipeline(self) -> PipelineState:
        if self._pipeline is None:
            self.configure()
            with self.generator.context(), self.scope.entered():
                self.generator.generate()
            self.scope.refuse_unknown(self._unread, self.params, self.site)
            for name, output in self.outputs.items():
                if not output.defined():
                    fail(f"Output '{name}' was not defined by the generate() of {self.name}.", output._state.site)
                output._state.requirements += tuple(self.requirements)
            self._pipeline = PipelineState([output._state for output in self.outputs.values()])
        return self._pipeline

    def scheduled_pipeline(self) -> tuple[PipelineState, list[ParameterState]]:
        """The pipeline, ready to compile, and its arguments."""
        pipeline = self.pipeline()
        if self.autoscheduler.name and not pipeline.script:
            extra = {
                f"{_AUTOSCHEDULER}.{key}": Setting(text, self.site) for key, text in self.autoscheduler.extra.items()
            }
            self.scope.settings = extra | self.scope.settings
            with self.scope.entered(), placed_at(self.site):
                use_autoscheduler(pipeline, self.autoscheduler.name, self.target, self._autoscheduler_site or self.site)
        return pipeline, [value._state for value in self.inputs.values()]

    def definition(self, target: Target) -> Definition:
        pipeline, arguments = self.scheduled_pipeline()
        doc = inspect.cleandoc(vars(type(self.generator)).get("__doc__") or "")
        with placed_at(self.site):
            return Definition(define_function(pipeline, arguments, target, doc).body, target, self.params)


def _check_match(own: Any, types: Sequence[Type], dimensions: int) -> None:
    if list(types) != [own.type()]:
        fail(f"Type mismatch for {own.name()}: expected {own.type()} saw {', '.join(map(str, types))}")
    if dimensions != (own._state.dimensions or 0):
        fail(f"Dimensions mismatch for {own.name()}: expected {own._state.dimensions} saw {dimensions}")


def _bound_scalar(own: Param, value: object) -> object:
    if as_number(value) is not None:
        own.set(value)
        own._state.is_embedded = True
        return own
    if not isinstance(value, ExprLike):
        fail(f"Input {own.name()} requires a Param (or scalar literal) argument when using call(), but saw {value!r}.")
    _check_match(own, [Expr(value).type()], 0)
    return value if isinstance(value, Param) else Expr(value)


def _bound_buffer(own: ImageParam, value: Any) -> object:
    if not isinstance(value, ImageParam | Func) and not is_array(value):
        fail(
            f"Input {own.name()} requires an ImageParam or Buffer argument when using call(), or a Func, "
            f"but saw {value!r}."
        )
    given = as_buffer(value) if is_array(value) else value
    if not given.defined():
        fail(f"Cannot set the value for {own.name()} to an undefined value.")
    _check_match(own, given.types() if isinstance(given, Func) else [given.type()], given.dimensions())
    if not is_array(value):
        return given
    own.set(given)
    own._state.is_embedded = True
    return own
