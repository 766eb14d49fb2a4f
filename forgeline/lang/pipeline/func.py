"""The public `Func`: a value at every point of an integer grid, and a schedule for computing them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, Self

from forgeline.ir import expr as ir
from forgeline.lang.enums import DeviceAPI, NameMangling
from forgeline.lang.expr import Expr, to_ir, wrap
from forgeline.lang.names import automatic
from forgeline.lang.overloads import bind
from forgeline.lang.pipeline import defining, wrappers
from forgeline.lang.pipeline.calls import FuncRef
from forgeline.lang.pipeline.compiling import Compilable
from forgeline.lang.pipeline.embedding import embedded, is_buffer
from forgeline.lang.pipeline.graph import PipelineState
from forgeline.lang.pipeline.loops import LoopEditor
from forgeline.lang.pipeline.parameters import OutputImageParam
from forgeline.lang.pipeline.stage import Scheduled, Stage, func_state
from forgeline.lang.pipeline.state import ExternState, FuncState, Source, StageState
from forgeline.lang.pipeline.storage import Stored
from forgeline.lang.pipeline.variables import (
    PLACEHOLDER,
    RVar,
    Var,
    checked_label,
    implicit_vars,
    loop_name,
    require_invariant,
)
from forgeline.lang.sites import fail, unsupported
from forgeline.lang.types import Type, as_int, value_type


def _as_list(given: object) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]


def func_states(funcs: object) -> list[FuncState]:
    return [func_state(func, "each of the Funcs") for func in _as_list(funcs)]


def source_of(value: object) -> Source | None:
    """What a Func, an ImageParam or a Buffer stands for; None for anything else."""
    if is_buffer(value):
        return embedded(value)
    return value._state if isinstance(value, Func | OutputImageParam) else None


class ExternFuncArgument:
    """A Func, ImageParam or Buffer, which is passed as a buffer; or a scalar."""

    def __init__(self, value: object = None) -> None:
        self._value: object = value._value if isinstance(value, ExternFuncArgument) else value

    def defined(self) -> bool:
        return self._value is not None

    def is_func(self) -> bool:
        return isinstance(self._value, Func)

    def is_buffer(self) -> bool:
        return is_buffer(self._value)

    def is_image_param(self) -> bool:
        return isinstance(self._value, OutputImageParam)

    def is_expr(self) -> bool:
        return self.defined() and source_of(self._value) is None

    def _passed(self) -> ir.Expr | Source:
        source = source_of(self._value)
        if source is None:
            return require_invariant(Expr(self._value)._ir(), "An argument of an extern definition")
        if not source.buffers:
            fail(f'Func "{source.label}" must be defined before it is passed to an extern definition.')
        return source


class Func(Scheduled, Stored, Compilable):
    """`Func([name])`, `Func(types, dimensions, name)` to fix what it must be, or `Func(e)` of an Expr or a buffer."""

    __iter__ = None  # Without this, `__getitem__` would make it an endless sequence.

    def __init__(self, *args: Any, **keywords: Any) -> None:
        forms = ("", "name", "required_type required_dimensions name", "required_types required_dimensions name")
        *required, first = bind("Func", args, keywords, *forms) or [automatic("f")]
        if required or isinstance(first, str):
            self._state = _declared(checked_label(first, "a Func"), *required)
        elif (source := source_of(first)) is not None:
            self._state = source if isinstance(source, FuncState) else wrappers.as_func(source)
        else:
            self._state = FuncState(automatic("f"))
            defining.define(self._state, [PLACEHOLDER], [to_ir(first, "the argument of Func()")])

    @staticmethod
    def _of(state: FuncState) -> Func:
        self = Func.__new__(Func)
        self._state = state
        return self

    def __getitem__(self, key: object) -> FuncRef:
        return FuncRef(self._state, key)

    def __setitem__(self, key: object, value: object) -> None:
        defining.assign(self._state, key, value)

    def __repr__(self) -> str:
        return f"<halide.Func '{self.name()}'>"

    def _pipeline(self) -> PipelineState:
        if self._state.pipeline is None:
            self._state.pipeline = PipelineState([self._state])
        pipeline: PipelineState = self._state.pipeline
        return pipeline

    def _stage(self, index: int, action: str) -> StageState:
        func = self._state
        if func.extern:
            unsupported(f"Asking to {action} the extern Func {func.label}", "it has no loops or values of its own")
        if not func.is_defined:
            fail(f'Can\'t {action} Func "{func.label}" because it is undefined.')
        if index >= len(func.stages):
            fail(f'Call to update with index larger than last defined update stage for Func "{func.label}".')
        return func.stages[index]

    def _update(self, index: int) -> StageState:
        if as_int(index, "the index of an update") < 0:
            fail(f"The index of an update must not be negative, but is {index}.")
        return self._stage(index + 1, "get an update of")

    def _editor(self) -> LoopEditor:
        return LoopEditor(self._state, 0, self._stage(0, "schedule the loops of").schedule)

    def name(self) -> str:
        return self._state.label

    def defined(self) -> bool:
        return self._state.is_defined

    def dimensions(self) -> int:
        if self._state.dimensions is None:
            fail(f'Can\'t ask for the dimensions of Func "{self.name()}" because it is undefined.')
        return self._state.dimensions

    def types(self) -> list[Type]:
        if not self._state.types:
            fail(f'Can\'t ask for the types of Func "{self.name()}" because it is undefined.')
        return list(map(Type._of, self._state.types))

    def outputs(self) -> int:
        return len(self.types())

    def _only(self, items: Sequence[Any], method: str) -> Any:
        if len(items) > 1:
            fail(f'Can\'t call {method}() on Func "{self.name()}" because it returns a Tuple; use {method}s().')
        return items[0]

    def type(self) -> Type:
        only: Type = self._only(self.types(), "type")
        return only

    def args(self) -> list[Var]:
        return list(map(Var._of, self._state.vars))

    def values(self) -> tuple[Expr, ...]:
        return tuple(map(wrap, self._stage(0, "get the values of").values))

    def value(self) -> Expr:
        return Expr(self._only(self.values(), "value"))

    def has_update_definition(self) -> bool:
        return self.num_update_definitions() > 0

    def num_update_definitions(self) -> int:
        return len(self._state.stages[1:])

    def update(self, idx: int = 0) -> Stage:
        return Stage._of(LoopEditor(self._state, idx + 1, self._update(idx).schedule))

    def update_args(self, idx: int = 0) -> list[Expr]:
        return list(map(wrap, self._update(idx).args))

    def update_values(self, idx: int = 0) -> tuple[Expr, ...]:
        return tuple(map(wrap, self._update(idx).values))

    def update_value(self, idx: int = 0) -> Expr:
        return Expr(self._only(self.update_values(idx), "update_value"))

    def rvars(self, idx: int = 0) -> list[RVar]:
        return list(map(RVar._of, self._update(idx).reductions))

    def output_buffers(self) -> list[OutputImageParam]:
        """Where to constrain the buffers that it is written to, when it is an output."""
        self.dimensions(), self.types()
        return list(map(OutputImageParam._of, self._state.output_parameters()))

    def output_buffer(self) -> OutputImageParam:
        only: OutputImageParam = self._only(self.output_buffers(), "output_buffer")
        return only

    def in_(self, f: object = None, *, fs: object = None) -> Func:
        """A copy of the values, with its own schedule, that these consumers (or all) will call instead."""
        if f is None and fs is None:
            return Func._of(wrappers.global_wrapper(self._state))
        return Func._of(wrappers.wrapper_in(self._state, func_states(fs if f is None else f)))

    def clone_in(self, f: object = None, *, fs: object = None) -> Func:
        """A copy of the definitions, with its own schedule, that these consumers will call instead."""
        return Func._of(wrappers.wrapper_in(self._state, func_states(fs if f is None else f), is_clone=True))

    def define_extern(
        self,
        function_name: str,
        params: Sequence[object],
        types: object = None,
        arguments: object = None,
        mangling: NameMangling = NameMangling.Default,
        device_api: DeviceAPI = DeviceAPI.Host,
        *,
        type: object = None,
        dimensionality: object = None,
    ) -> None:
        """Have a C function fill the Func. `arguments` are its Vars, or how many there are."""
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", checked_label(function_name, "an extern function")):
            fail(f"The name of an extern function must be a C identifier, not {function_name!r}.")
        if mangling is NameMangling.CPlusPlus or device_api is not DeviceAPI.Host:
            self._refuse("an extern definition with C++ linkage or on a device", 'use an `extern "C"` host function')
        shape = dimensionality if arguments is None else arguments
        if isinstance(shape, list | tuple):
            variables = [loop_name(var).name for var in shape]
        else:
            variables = [var.data for var in implicit_vars(as_int(shape, "dimensionality"))]
        extern = ExternState(function_name, tuple(ExternFuncArgument(param)._passed() for param in params))
        defining.define_extern(self._state, extern, variables, list(map(value_type, _as_list(types or type))))

    def is_extern(self) -> bool:
        return self._state.extern is not None

    def extern_function_name(self) -> str:
        return self._state.extern.symbol if self._state.extern else ""

    def _trace(self, event: str) -> Self:
        self._state.traced |= {event}
        return self

    def trace_loads(self) -> Self:
        return self._trace("loads")

    def trace_stores(self) -> Self:
        return self._trace("stores")

    def trace_realizations(self) -> Self:
        return self._trace("realizations")

    def add_trace_tag(self, trace_tag: str) -> Self:
        self._state.trace_tags += (checked_label(trace_tag, "a trace tag"),)
        return self


def _declared(label: str, types: object = (), dimensions: int = -1) -> FuncState:
    if "." in label:
        fail(f"Func name \"{label}\" is invalid. Func names may not contain the character '.'.")
    func = FuncState(label or automatic("f"))
    func.types = tuple(map(value_type, _as_list(types)))
    func.dimensions = None if as_int(dimensions, "required_dimensions") < 0 else int(dimensions)
    return func


def funcs(names: str) -> tuple[Func, ...]:
    """A Func for each word."""
    return tuple(map(Func, names.split()))


def lambda_func(*args: object) -> Func:
    """`lambda_func(x, y, e)` is a Func `f` with `f[x, y] = e`."""
    if not args:
        fail("lambda_func() takes any number of Vars, and then an expression.")
    func = Func(automatic("lambda"))
    func[args[:-1] or (wrap(PLACEHOLDER),)] = args[-1]
    return func
