"""Giving a function's parameters their values, whoever calls it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from forgeline.contract.errors import ForgelineError
from forgeline.ir.expr import as_index
from forgeline.lang.script import arrays
from forgeline.lang.script.annotations import TensorUse, optional_type, tensor_use
from forgeline.lang.script.arrays import View
from forgeline.lang.script.frame import Frame
from forgeline.lang.script.scalars import Value, describe
from forgeline.lang.script.sizes import named_sizes, tensor_uses
from forgeline.lang.script.source import Source


def matched(source: Source, args: list[Value], keywords: Mapping[str, Value]) -> dict[str, Value]:
    try:
        bound = source.signature.bind(*args, **keywords)
    except TypeError as error:
        raise ForgelineError(f"cannot call {source.name}: {error}") from None
    bound.apply_defaults()
    return dict(bound.arguments)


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
