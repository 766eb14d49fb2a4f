"""Arguments that suit a kernel, for the tuner to time it on."""

from __future__ import annotations

from typing import Any

from forgeline.contract.knobs import Example
from forgeline.lang.element.model import Access, ElementBody, Place


def examples(body: ElementBody) -> dict[str, Example]:
    made: dict[str, Example] = {}
    for access in body.accesses:
        maker = f"{__name__}:zeros" if access.role == "inout" else ""
        made[access.name] = Example(shape=_shape(access, body.block_size), maker=maker)
        if access.place is Place.STRIDED:
            made |= {f"{access.name}_offset": Example(value=0), f"{access.name}_stride": Example(value=1)}
        elif access.place is Place.INDEXED:
            made[access.indices] = Example(shape=("n",), maker=f"{__name__}:permutation")
        elif access.place is Place.SHARED:
            made[access.indices] = Example(("n+1", 2), maker=f"{__name__}:repeated", arguments=(body.block_size,))
    return made


def _shape(access: Access, block_size: int) -> tuple[int | str, ...]:
    if access.place is Place.TOTAL:
        return (access.rows,)
    capacities: dict[Place, int | str] = {
        Place.SEQUENTIAL: f"n*{max(access.stride, 0)}+{access.offset + (access.stride < 1) + access.is_pair}",
        Place.UNIQUE: 1,
        Place.BLOCK: f"(n+{block_size - 1})//{block_size}",
    }
    return access.rows, capacities.get(access.place, "n")


def zeros(_: Any, shape: tuple[int, ...]) -> Any:
    import numpy as np

    return np.zeros(shape)


def permutation(random: Any, shape: tuple[int, ...]) -> Any:
    return random.permutation(shape[0]).astype("uint32")


def repeated(random: Any, shape: tuple[int, ...], block_size: int) -> Any:
    from forgeline.lang.element.layout import shared_indices

    count = shape[0] - 1
    return shared_indices(random.integers(0, count // 16 + 1, count), block_size)
