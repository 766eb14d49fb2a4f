"""Putting a config into a program. Each key is declared as a knob, with the back end's suggestion as its default."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from forgeline.contract.target import Target
from forgeline.lang import tunables
from forgeline.lang.fragments import EnumFragment, IntegerFragment, PermutationFragment, PowerOfTwoFragment
from forgeline.lang.tile import lowering, visit
from forgeline.lang.tile import program as p
from forgeline.lang.tile.maths import next_power_of_2

LARGEST_BLOCK = 1 << 30
_LARGEST_SEARCHED_BLOCK = 1 << 16
_REACH = 8  # The tuner is offered sizes within this factor, and more as its trials move away.
_PIECES = (0, *(1 << shift for shift in range(25)))
_OPEN = 0  # For a key that a back end may be left to choose as it lowers.


def _is_set(name: str, item: int) -> bool:
    scope = tunables.active_scope()
    return scope is not None and (name in scope.settings or f"{name}[{item}]" in scope.suggested)


def _block_size(number: int, declared: p.BlockSize, default: int) -> int:
    high = declared.high or LARGEST_BLOCK
    most = min(high, max(_LARGEST_SEARCHED_BLOCK, default), next_power_of_2(declared.extent or high))
    sizes = PowerOfTwoFragment(declared.low, max(most, declared.low))._values()
    search = [size for size in sizes if default <= _REACH * size and size <= _REACH * default] or sizes
    fragment = PowerOfTwoFragment(declared.low, high, min(max(default, declared.low), high))
    return int(tunables.knob("block_sizes", fragment, item=number, search=search))


def _item(suggested: Mapping[str, Any], key: str, number: int) -> Any:
    return suggested[key][number] if number < len(suggested.get(key) or ()) else None


def _map_loops(body: p.Operations, change: Callable[[p.Loop], p.Loop]) -> p.Operations:
    changed = []
    for operation in body:
        if isinstance(operation, p.If):
            then, otherwise = _map_loops(operation.then, change), _map_loops(operation.otherwise, change)
            operation = replace(operation, then=then, otherwise=otherwise)
        elif isinstance(operation, p.Loop):
            operation = change(replace(operation, body=_map_loops(operation.body, change)))
        changed.append(operation)
    return tuple(changed)


def _ordered(
    body: p.Operations, ranks: Sequence[int], numbers: Mapping[str, int], suggested: Mapping[str, Any]
) -> p.Operations:
    orders = []
    for number, rank in enumerate(ranks):
        default = tuple(_item(suggested, "loop_orders", number) or range(rank))
        orders.append(tuple(tunables.knob("loop_orders", PermutationFragment(default), item=number)))

    def change(loop: p.Loop) -> p.Loop:
        number = numbers.get(loop.ranges[0].axis.name)
        if number is None or list(orders[number]) == list(range(len(loop.ranges))):
            return loop
        if loop.is_parallel:
            return replace(loop, order=orders[number])
        return replace(loop, ranges=tuple(loop.ranges[each] for each in orders[number]))

    return _map_loops(body, change)


def _grids(program: p.Program) -> list[p.Loop]:
    loops = (each for each in visit.walk(program.body) if isinstance(each, p.Loop))
    return [loop for loop in loops if loop.is_parallel and len(loop.ranges) > 1]


def _own_groupings(program: p.Program, numbers: Mapping[str, int], config: Mapping[str, Any]) -> dict[int, int]:
    """By the loop's number. A back end lists one for the loops that clear and copy tensors too."""
    listed = ((numbers.get(loop.ranges[0].axis.name), place) for place, loop in enumerate(_grids(program)))
    return {number: _item(config, "l2_groupings", place) or _OPEN for number, place in listed if number is not None}


def _grouped(program: p.Program, numbers: Mapping[str, int], suggested: Mapping[str, Any]) -> p.Operations:
    has_product = any(isinstance(each, p.Dot) for each in visit.walk(program.body))
    search = (1, 2, 4, 8, 16, 32) if has_product else ()
    groupings = {
        number: tunables.knob("l2_groupings", IntegerFragment(_OPEN, 1024, default), item=item, search=search)
        for item, (number, default) in enumerate(_own_groupings(program, numbers, suggested).items())
    }
    return _map_loops(
        program.body,
        lambda loop: replace(loop, l2_grouping=groupings.get(numbers.get(loop.ranges[0].axis.name, -1)) or None),
    )


def _in_pieces(program: p.Program, suggested: Mapping[str, Any]) -> p.Operations:
    """`reduction_loops` has an entry for each length of `:` axis that is reduced."""
    reduced = (axis for each in visit.walk(program.body) if isinstance(each, p.Reduce) for axis in each.axes)
    whole = [axis.size for axis in reduced if axis.size is axis.length]
    sizes = dict.fromkeys(size for size in whole if not any(map(p.is_block_variable, size.free)))
    pieces = {}
    for number, size in enumerate(sizes):
        fragment = EnumFragment(_PIECES, _item(suggested, "reduction_loops", number) or _OPEN)
        search = [piece for piece in (_OPEN, 256, 1024, 4096, 16384) if size.free or piece < size.data]
        pieces[size] = tunables.knob("reduction_loops", fragment, item=number, search=search if search[1:] else ())
    if not any(pieces.values()):
        return program.body
    return visit.map_axes(
        program.body,
        lambda axis: replace(axis, piece=pieces.get(axis.size) or None) if axis.size is axis.length else axis,
    )


def configured(program: p.Program, ranks: Sequence[int], numbers: Mapping[str, int], target: Target) -> p.Program:
    """`ranks` are those of the loops of several axes; `numbers` finds one by the name of its first axis."""
    for start in lowering.suggested_configs(program, target):
        groupings = list(_own_groupings(program, numbers, start).values())
        own = {key: value for key, value in start.items() if key != "l2_groupings"}
        tunables.start_from(own | ({"l2_groupings": groupings} if any(groupings) else {}))
    blocks = [
        replace(each, given=_block_size(number, each, each.low)) if _is_set("block_sizes", number) else each
        for number, each in enumerate(program.block_sizes)
    ]
    program = replace(program, block_sizes=tuple(blocks))
    suggested = lowering.suggested_configs(program, target)[0]
    sizes = [_block_size(number, each, suggested["block_sizes"][number]) for number, each in enumerate(blocks)]
    on_gpu = target.has("cuda")
    warps = PowerOfTwoFragment(1, 32, suggested.get("num_warps") or 4)
    num_warps = tunables.knob("num_warps", warps, search=None if on_gpu else ())
    is_staged = on_gpu and any(isinstance(each, p.Dot) for each in visit.walk(program.body))
    stages = IntegerFragment(_OPEN, 16, suggested.get("num_stages") or _OPEN)
    num_stages = tunables.knob("num_stages", stages, search=range(1, 7) if is_staged else ())
    program = replace(program, body=_grouped(program, numbers, suggested))
    program = replace(program, body=_in_pieces(program, suggested))
    program = replace(program, body=_ordered(program.body, ranks, numbers, suggested))
    if on_gpu:
        program = replace(program, num_warps=num_warps, num_stages=num_stages or None)
    return visit.with_block_sizes(program, sizes)
