"""A kernel's inputs and outputs as its annotations declare them, and what they may say of each other."""

from __future__ import annotations

import typing
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from forgeline.contract.errors import ForgelineError, Site, suggestion
from forgeline.ir.expr import Expr
from forgeline.ir.types import Type
from forgeline.lang.element.accessors import Accessor
from forgeline.lang.element.model import COUNT, Access, Action, Place, indices_argument
from forgeline.lang.element.values import Scalar, ValueType, concretise, value_type
from forgeline.lang.script.source import Source
from forgeline.lang.sites import fail, placed_at

_INDEXED = {Place.INDEXED: "plain indices", Place.SHARED: "shared indices"}


class Port(NamedTuple):
    name: str
    kind: ValueType
    accessor: Accessor
    site: Site | None = None

    @property
    def element(self) -> ValueType:
        return self.kind.element or self.kind


@contextmanager
def at_port(name: str, site: Site | None) -> Iterator[None]:
    """Errors inside are about this input or output."""
    try:
        with placed_at(site):
            yield
    except ForgelineError as error:
        raise ForgelineError(f"{name}: {error.message}", site or error.site) from None


def _is_accessor(given: object) -> bool:
    return hasattr(given, "_place") and issubclass(given if isinstance(given, type) else type(given), Accessor)


def port(name: str, annotation: object, site: Site | None, example: str = "ReadSequential") -> Port:
    """From `Annotated[value type, accessor]`."""
    with at_port(name, site):
        is_annotated = typing.get_origin(annotation) is typing.Annotated
        value, *notes = typing.get_args(annotation) if is_annotated else [annotation]
        found: list[typing.Any] = [note for note in notes if _is_accessor(note)]
        if _is_accessor(value):
            fail(f"the value's type comes first and then its accessor, as in Annotated[el.V3, el.{example}]")
        if not found:
            fail(f"it has no accessor; annotate it as in Annotated[el.V3, el.{example}]")
        if len(found) > 1:
            fail("it has several accessors, and can have only one")
        return Port(name, value_type(value), found[0]() if isinstance(found[0], type) else found[0], site)


def declared_inputs(source: Source, example: str = "ReadSequential") -> list[Port]:
    inputs = []
    for name, parameter in source.signature.parameters.items():
        if name in source.params:
            continue
        (site,) = source.annotation_sites(name)
        with at_port(name, site):
            if parameter.kind not in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
                fail("an input is a plain parameter, and a param is keyword-only and has a default")
            annotation = source.annotation(name)
        inputs.append(port(name, annotation, site, example))
    return inputs


def declared_outputs(source: Source) -> list[Port]:
    with at_port("the result", source.annotation_sites("return")[0]):
        annotation = source.annotation("return")
    is_tuple = typing.get_origin(annotation) is tuple or isinstance(annotation, tuple)
    members = (typing.get_args(annotation) or annotation) if is_tuple else None
    members = members if isinstance(members, tuple) and members else (annotation,)
    sites = source.annotation_sites("return", len(members))
    return [port(f"out{at}", each, sites[at], "WriteSequential") for at, each in enumerate(members)]


def check_ports(inputs: Sequence[Port], outputs: Sequence[Port]) -> None:
    ports = [*inputs, *outputs]
    for position, each in enumerate(ports):
        accessor = each.accessor
        with at_port(each.name, each.site):
            if (accessor._action is Action.READ) != (position < len(inputs)):
                wanted = "an input needs a Read" if position < len(inputs) else "an output needs a Write or Add"
                fail(f"{wanted} accessor, not {accessor}")
            if accessor._is_pair and not each.kind.element:
                fail(f"{accessor} needs a pair, such as Pair[{each.kind.name}], not {each.kind.name}")
            if each.kind.element and not accessor._is_pair:
                fail(f"{each.kind.name} needs a pair accessor, such as ReadPair or AddPair, not {accessor}")
            if accessor.after is not None and accessor.after not in (names := [other.name for other in inputs]):
                hint = suggestion(accessor.after, names) or f"; the inputs are: {', '.join(names) or 'none'}"
                fail(f"after='{accessor.after}' names no input{hint}")
            _owner_of_indices(each, ports)
            _default(each)
    _check_names(inputs, ports)


def _check_names(inputs: Sequence[Port], ports: Sequence[Port]) -> None:
    added = {COUNT.data: "the number of elements"} | {each.name: "an output" for each in ports[len(inputs) :]}
    for each in ports:
        further = ["offset", "stride"] if each.accessor._place is Place.STRIDED else []
        further += ["indices"] if each.accessor._place in _INDEXED else []
        added |= {f"{each.name}_{what}": f"the {what} of {each.name}" for what in further}
    for each in inputs:
        if each.name in added:
            fail(f"'{each.name}' is already the argument for {added[each.name]}; rename this input", each.site)


def _owner_of_indices(first: Port, ports: Sequence[Port]) -> Port:
    by_name, chain = {each.name: each for each in ports}, [first]
    while (name := chain[-1].accessor.reuse_indices_from) is not None:
        if name not in by_name:
            hint = suggestion(name, by_name) or f"; there are: {', '.join(by_name)}"
            fail(f"reuse_indices_from='{name}' names no input or output{hint}")
        if name in [each.name for each in chain]:
            fail(f"reuse_indices_from='{name}' leads back to itself; one accessor must take the indices")
        chain.append(by_name[name])
        if (theirs := chain[-1].accessor)._place is not first.accessor._place:
            wanted, found = _INDEXED[first.accessor._place], _INDEXED.get(theirs._place, "none")
            fail(f"{first.accessor} needs {wanted}, but {name} is {theirs} and has {found}")
    return chain[-1]


def _default(port_: Port) -> list[Expr]:
    """A number stands for every scalar."""
    accessor, element = port_.accessor, port_.element
    if not accessor._has_default:
        return []
    given = 0.0 if accessor.default is None else accessor.default
    given = given.tolist() if hasattr(given, "dtype") and hasattr(given, "tolist") else given
    if isinstance(given, int | float | Scalar):
        given = [given] * element.size
    if isinstance(given, list | tuple) and all(isinstance(each, int | float | Scalar) for each in given):
        if len(given) != element.size:
            fail(f"the default has {len(given)} scalars, but a {element.name} has {element.size}")
        return [Scalar(each)._expr for each in given]
    return [scalar._expr for scalar in element.to_storage(given)]


def access_of(port_: Port, ports: Sequence[Port], values: Sequence[Expr], type_: Type) -> Access:
    """`type_` is what the kernel computes in."""
    accessor = port_.accessor
    return Access(
        port_.name,
        accessor._place,
        accessor._action,
        accessor.dtype or type_,
        port_.element.size,
        tuple(values),
        accessor.stride,
        accessor.offset,
        tuple(concretise(_default(port_), type_)),
        indices_argument(_owner_of_indices(port_, ports).name) if accessor._place in _INDEXED else "",
        accessor.after or "",
    )
