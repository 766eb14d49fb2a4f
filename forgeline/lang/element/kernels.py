"""`@kernel`: a function of one element, traced on symbolic values."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from forgeline.contract.errors import Site, blame
from forgeline.contract.knobs import Example
from forgeline.contract.target import Target
from forgeline.ir.expr import var
from forgeline.ir.types import FLOAT32
from forgeline.ir.types import Type as IrType
from forgeline.lang import registry, routines, tunables
from forgeline.lang.decorated import Decorated
from forgeline.lang.definition import Definition
from forgeline.lang.element.accessors import precision
from forgeline.lang.element.examples import examples
from forgeline.lang.element.model import LARGEST_BLOCK, SMALLEST_BLOCK, ElementBody
from forgeline.lang.element.ports import Port, access_of, at_port, check_ports, declared_inputs, declared_outputs
from forgeline.lang.element.values import Scalar, concretise, is_symbolic
from forgeline.lang.fragments import PowerOfTwoFragment
from forgeline.lang.param_values import checked_value, param_kind
from forgeline.lang.registry import DeclaredArgument, DeclaredParam, Setting
from forgeline.lang.script.source import Source, decorator
from forgeline.lang.sites import fail, user_site
from forgeline.lang.types import Type

OWN_PARAMS: Mapping[str, object] = {"dtype": Type._of(FLOAT32), "block_size": LARGEST_BLOCK, "deterministic": False}
_USUAL_COUNT = 1 << 20


def checked_param(key: str, kind: type, value: object) -> Any:
    if key == "dtype":
        if (type_ := precision(value)) is None:
            fail(f"param 'dtype' must be float32 or float64, but was given {value!r}")
        return Type._of(type_)
    result = checked_value(key, kind, value)
    return _block_sizes(LARGEST_BLOCK)._checked(key, result) if key == "block_size" else result


def checked_settings(
    name: str, defaults: Mapping[str, object], settings: Mapping[str, Setting], site: Site | None
) -> dict[str, Any]:
    """The values of those that set one of `defaults`, or one of `OWN_PARAMS`."""
    known, values = {**OWN_PARAMS, **defaults}, {}
    for key, setting in settings.items():
        if key in known:
            with at_port(name, setting.site or site):
                values[key] = checked_param(key, param_kind(known[key]) or str, setting.value)
    return values


def _block_sizes(default: int) -> PowerOfTwoFragment:
    return PowerOfTwoFragment(SMALLEST_BLOCK, LARGEST_BLOCK, default)


@dataclass(frozen=True)
class Blueprint:
    """`function` takes a value for each input and the user's params by keyword, and gives a value for each output."""

    inputs: Sequence[Port]
    outputs: Sequence[Port]
    function: Callable[..., Sequence[Any]]
    site: Site | None = None
    doc: str = ""
    defaults: Mapping[str, Any] = field(default_factory=dict)  # Of the user's params, and of any of `OWN_PARAMS`.

    def __post_init__(self) -> None:
        check_ports(self.inputs, self.outputs)

    @property
    def ports(self) -> list[Port]:
        return [*self.inputs, *self.outputs]

    def params(self) -> tuple[DeclaredParam, ...]:
        defaults = {**OWN_PARAMS, **self.defaults}
        return tuple(DeclaredParam(name, type(default).__name__, default) for name, default in defaults.items())

    def arguments(self) -> tuple[DeclaredArgument, ...]:
        type_ = {**OWN_PARAMS, **self.defaults}["dtype"]._ir_type
        values = [[var("", type_)] * each.kind.size for each in self.ports]
        accesses = [access_of(each, self.ports, own, type_) for each, own in zip(self.ports, values, strict=True)]
        return tuple(
            DeclaredArgument(each.name, each.role, (each.type,), each.dimensions)
            for each in ElementBody(tuple(accesses), (), type_, LARGEST_BLOCK).signature.arguments
        )

    def define(self, name: str, target: Target, settings: Mapping[str, Setting]) -> Definition:
        params = {**OWN_PARAMS, **self.defaults, **checked_settings(name, self.defaults, settings, self.site)}
        is_interface = any(each.accessor._place.is_by_block for each in self.ports)
        sizes = _block_sizes(self.defaults.get("block_size", LARGEST_BLOCK))
        params["block_size"] = tunables.knob("block_size", sizes, search=[] if is_interface else None)
        body = self._traced(params)
        for argument, how in examples(body).items():
            tunables.example(argument, how)
        tunables.example("n", Example(value="n"))
        tunables.estimate_size("n", _USUAL_COUNT)
        tunables.refuse_unknown(settings.keys() - params.keys(), params, self.site)
        return Definition(body, target, params)

    def _traced(self, params: Mapping[str, Any]) -> ElementBody:
        type_: IrType = params["dtype"]._ir_type
        symbols = [[Scalar._symbol(f"{each.name}.{k}") for k in range(each.kind.size)] for each in self.inputs]
        results = self.function(
            *(each.kind.from_storage(own) for each, own in zip(self.inputs, symbols, strict=True)),
            **{key: value for key, value in params.items() if key not in OWN_PARAMS},
        )
        for each, result in zip(self.outputs, results, strict=True):
            with at_port(each.name, each.site):
                symbols.append(each.kind.to_storage(result))
        values = concretise([scalar._expr for own in symbols for scalar in own], type_)
        known = {scalar._expr.data for own in symbols[: len(self.inputs)] for scalar in own}
        if strangers := [name for value in values for name in value.free - known]:
            fail(f"the result depends on the symbol '{min(strangers)}', which is not one of the inputs", self.site)
        rest = iter(values)
        accesses = tuple(
            access_of(each, self.ports, list(itertools.islice(rest, each.kind.size)), type_) for each in self.ports
        )
        inputs, outputs = accesses[: len(self.inputs)], accesses[len(self.inputs) :]
        called = routines.called_in(values)
        return ElementBody(inputs, outputs, type_, params["block_size"], params["deterministic"], self.doc, called)


class Kernel(Decorated):
    """What `@kernel` makes: a generator, which can also be called on arrays."""

    def __init__(self, name: str, blueprint: Blueprint, module: str, python: object = None) -> None:
        super().__init__("element kernel", registry.register_function(name, blueprint, module, blueprint.site), python)
        self._blueprint = blueprint

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        """Compile once, and run. Params go by keyword; `dtype` and the device follow the arrays.

        Given values and not arrays, as it is inside another kernel or a factor, it is its plain function.
        """
        if self.py_func and any(map(is_symbolic, (*args, *keywords.values()))):
            return self.py_func(*args, **keywords)
        params = {name: keywords.pop(name) for name in (*OWN_PARAMS, *self._blueprint.defaults) if name in keywords}
        named = dict(zip(self._argument_names, args, strict=False)) | keywords
        arrays = [named.get(each.name) for each in self._blueprint.ports if each.accessor.dtype is None]
        if arrays and (type_ := precision(str(getattr(arrays[0], "dtype", "")).rpartition(".")[2])):
            params.setdefault("dtype", type_.name)
        self._compiled_for(params, named)(*args, **keywords)
        return None

    @functools.cached_property
    def _argument_names(self) -> list[str]:
        return [argument.name for argument in self._blueprint.arguments()]


def users_params(source: Source) -> dict[str, object]:
    params = {}
    for name, default in source.params.items():
        if param_kind(default) is None or name in (*OWN_PARAMS, "target", "stream"):
            message = f"a param is a bool, int, float, str or Type, and is not named {', '.join(OWN_PARAMS)} or target"
            fail(f"'{name}' cannot be a param: {message}", source.annotation_sites(name)[0])
        params[name] = checked_value(name, float, default) if source.annotation(name) is float else default
    return params


def _blueprint(source: Source, defaults: Mapping[str, object]) -> Blueprint:
    inputs, outputs = declared_inputs(source), declared_outputs(source)
    for each in inputs:
        if each.accessor._is_for_factors:
            fail(
                f"{each.name}: {each.accessor} is for an @el.factor; an input of a kernel needs a Read accessor",
                each.site,
            )

    def function(*values: object, **params: object) -> Sequence[Any]:
        result = source.function(*values, **params)
        if len(outputs) == 1:
            return result if isinstance(result, tuple) and len(result) == 1 else [result]
        if not isinstance(result, tuple | list) or len(result) != len(outputs):
            found = f"{len(result)} values" if isinstance(result, tuple | list) else f"a {type(result).__name__}"
            fail(f"{source.name} declares {len(outputs)} outputs, but returns {found}", outputs[0].site)
        return result

    doc = source.function.__doc__ or ""
    return Blueprint(inputs, outputs, function, source.site, doc, {**defaults, **users_params(source)})


def kernel(
    python: Callable[..., Any] | None = None,
    /,
    *,
    name: str = "",
    dtype: object = "float32",
    block_size: int = LARGEST_BLOCK,
    deterministic: bool = False,
) -> Any:
    """Compile a function of one element, whose annotations say how each array is reached.

    The last three options are the defaults of the params of those names.
    """
    given = {"dtype": dtype, "block_size": block_size, "deterministic": deterministic}
    with blame(user_site()):
        defaults = {key: checked_param(key, type(OWN_PARAMS[key]), value) for key, value in given.items()}
    if name:
        registry.checked_name(name, "a kernel")

    def make(source: Source) -> Kernel:
        python = source.function
        return Kernel(name or registry.default_name(python), _blueprint(source, defaults), python.__module__, python)

    return decorator("kernel", python, make)
