"""Giving a function's parameters their values, whoever calls it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from forgeline.contract.errors import ForgelineError, blame
from forgeline.ir.expr import as_index
from forgeline.ir.types import Type
from forgeline.lang.script import arrays
from forgeline.lang.script.annotations import TensorUse, ValueType, leaves, optional_type, tensor_use
from forgeline.lang.script.arrays import View
from forgeline.lang.script.frame import Frame
from forgeline.lang.script.scalars import Value, describe
from forgeline.lang.script.sizes import named_sizes, tensor_uses
from forgeline.lang.script.source import Source
from forgeline.lang.script.values import mapped


def matched(source: Source, args: list[Value], keywords: Mapping[str, Value]) -> dict[str, Value]:
    try:
        bound = source.signature.bind(*args, **keywords)
    except TypeError as error:
        raise ForgelineError(f"cannot call {source.name}: {error}") from None
    bound.apply_defaults()
    return dict(bound.arguments)


def tuple_types(source: Source) -> dict[str, ValueType]:
    """Those of the arguments that are tuples."""
    types = {name: _declared(source, name) for name in source.signature.parameters}
    return {name: type_ for name, type_ in types.items() if isinstance(type_, tuple)}


def _declared(source: Source, name: str) -> ValueType | None:
    with blame(source.parameter_site(name)):
        annotation = source.annotation(name)
        return None if name in source.params or tensor_use(annotation) else optional_type(annotation)


def members(name: str, type_: ValueType) -> dict[str, Type]:
    """Outside compiled Python, each scalar of a tuple is an argument."""
    return (
        {f"{name}_{at}": leaf for at, leaf in enumerate(leaves(type_))} if isinstance(type_, tuple) else {name: type_}
    )


def scalar_types(source: Source) -> dict[str, Type]:
    """Of the run-time scalars, by their names in `spread`."""
    types = {name: _declared(source, name) for name in source.signature.parameters}
    return {key: leaf for name, type_ in types.items() if type_ for key, leaf in members(name, type_).items()}


def spread(source: Source, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """With each tuple's members in its place."""
    types, flat = tuple_types(source), dict[str, Any]()
    for name, value in arguments.items():
        if name not in types:
            flat[name] = value
        elif mapped(lambda _: None, value) == mapped(lambda _: None, types[name]):
            flat |= zip(members(name, types[name]), leaves(value), strict=True)
        else:
            raise ForgelineError(f"argument '{name}' of {source.name} must be a tuple of the form {types[name]}")
    return flat


def gathered(source: Source, flat: Mapping[str, Any]) -> dict[str, Any]:
    """The reverse of `spread`."""
    arguments = dict(flat)
    for name, type_ in tuple_types(source).items():
        names = iter(members(name, type_))
        arguments[name] = mapped(lambda _, names=names: arguments.pop(next(names)), type_)
    return arguments


def checked_tensor(source: Source, name: str, use: TensorUse, value: Value) -> View:
    what = f"argument '{name}' of {source.name}"
    if not isinstance(value, View):
        raise ForgelineError(f"{what} must be an array, not {describe(value)}")
    if len(value.axes) != len(use.shape) or use.type not in (None, value.type):
        wanted, given = f"{len(use.shape)} axes of {use.type or 'any type'}", f"{len(value.axes)} of {value.type}"
        raise ForgelineError(f"{what} must have {wanted}, but is given {given}")
    if use._role != "input" and not value.is_writable:
        raise ForgelineError(f"{what} is written, but is given an array that is read-only")
    return replace(value, label=name, is_writable=use._role != "input")


def check_shapes(frame: Frame, arguments: Mapping[str, Value]) -> dict[str, Value]:
    """Returns the arguments, with one expression for each size that has a name."""
    source, uses = frame.source, tensor_uses(frame.source)
    views = {name: checked_tensor(source, name, use, arguments[name]) for name, use in uses.items()}
    params = {name: arguments[name] for name in source.params}
    sizes, agreements = named_sizes(source, params, {name: view.shape for name, view in views.items()})
    for each in agreements:
        arrays.check_size(frame.code, views[each.name], each.axis, as_index(each.wanted), each.reason)
    shapes = {name: [as_index(sizes[word]) for word in use.shape] for name, use in uses.items()}
    return {**arguments, **{name: view.with_shape(shapes[name]) for name, view in views.items()}}


def bind(frame: Frame, arguments: Mapping[str, Value]) -> None:
    for name, value in arguments.items():
        annotation = frame.source.annotation(name)
        if (use := tensor_use(annotation)) and use.zero:
            arrays.write(frame.code, value, 0)
        if name not in frame.source.params and (type_ := optional_type(annotation)):
            frame.declare(name, type_)
        frame.assign(name, value)
