"""A kernel for each family of accessors, in words that Forgeline and Caspar both understand, and its arguments."""

from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import numpy as np

BLOCK_SIZE = 1024


def functions(sf: Any, mem: Any, scalar: Any) -> dict[str, Callable[..., Any]]:
    """`sf` has the value types and the maths, and `mem` the accessors."""

    def sequential(
        pose: Annotated[sf.Pose3, mem.ReadSequential], point: Annotated[sf.V3, mem.ReadSequential]
    ) -> tuple[Annotated[sf.V3, mem.WriteSequential]]:
        return (pose * point,)

    def strided(
        angles: Annotated[sf.V2, mem.ReadStrided], radius: Annotated[scalar, mem.ReadStrided]
    ) -> tuple[Annotated[sf.V3, mem.WriteStrided]]:
        flat = radius * sf.cos(angles[1])
        return (sf.V3(flat * sf.cos(angles[0]), flat * sf.sin(angles[0]), radius * sf.sin(angles[1])),)

    def indexed(
        pose: Annotated[sf.Pose3, mem.ReadIndexed], point: Annotated[sf.V3, mem.ReadSequential]
    ) -> tuple[Annotated[sf.V3, mem.WriteIndexed]]:
        return (pose * point,)

    def shared(
        pose: Annotated[sf.Pose3, mem.ReadShared], point: Annotated[sf.V3, mem.ReadShared]
    ) -> tuple[Annotated[sf.V2, mem.WriteSequential]]:
        seen = pose * point
        return (sf.V2(seen[0], seen[1]) / (seen[2] + 8),)

    def shared_sum(
        point: Annotated[sf.V3, mem.ReadSequential], weight: Annotated[scalar, mem.ReadSequential]
    ) -> tuple[Annotated[sf.V3, mem.AddSharedSum]]:
        return (point * weight,)

    def unique(
        pose: Annotated[sf.Pose3, mem.ReadUnique], point: Annotated[sf.V3, mem.ReadSequential]
    ) -> tuple[Annotated[sf.V3, mem.WriteSequential]]:
        return (pose * point,)

    def block_sum(point: Annotated[sf.V3, mem.ReadSequential]) -> tuple[Annotated[sf.V4, mem.WriteBlockSum]]:
        weight = 1 / (1 + point.squared_norm())
        return (sf.V4(point[0] * weight, point[1] * weight, point[2] * weight, weight),)

    def total(
        point: Annotated[sf.V3, mem.ReadSequential], force: Annotated[sf.V3, mem.ReadSequential]
    ) -> tuple[Annotated[sf.V6, mem.WriteSum]]:
        torque = point.cross(force)
        return (sf.V6(force[0], force[1], force[2], torque[0], torque[1], torque[2]),)

    def pair(ends: Annotated[mem.Pair[sf.V3], mem.ReadPair]) -> tuple[Annotated[mem.Pair[sf.V3], mem.WritePair]]:
        span = ends[1] - ends[0]
        pull = span * (1 - 1 / sf.sqrt(span.squared_norm() + 0.01))
        return (mem.Pair(pull, -pull),)

    every = (sequential, strided, indexed, shared, shared_sum, unique, block_sum, total, pair)
    return {function.__name__: function for function in every}


class Shared(NamedTuple):
    """Indices that are to be prepared."""

    indices: Any


def arguments(family: str, count: int) -> list[Any]:
    """Without n. Float arrays of two dimensions are still to be packed, and the last float array is the output."""
    random = np.random.default_rng(0)

    def floats(capacity: int, size: int) -> Any:
        return random.random((capacity, size), np.float32)

    def poses(capacity: int) -> Any:
        made = floats(capacity, 7)
        made[:, :4] /= np.sqrt(np.einsum("ij,ij->i", made[:, :4], made[:, :4]))[:, None]
        return made

    def zeros(*shape: int) -> Any:
        return np.zeros(shape, np.float32)

    def indices(capacity: int) -> Any:
        return random.integers(0, capacity, count, np.uint32)

    def nearby(capacity: int) -> Any:
        """As for particles that were sorted by cell some steps ago."""
        return ((np.arange(count) * capacity // count + indices(128)) % capacity).astype(np.uint32)

    cameras, cells = count // 1000 + 1, count // 8
    makers: dict[str, Callable[[], list[Any]]] = {
        "sequential": lambda: [poses(count), floats(count, 3), zeros(count, 3)],
        "strided": lambda: [floats(2 * count, 2), 1, 2, floats(2 * count, 1), 0, 2, zeros(count, 3), count - 1, -1],
        "indexed": lambda: [
            *(poses(cameras), indices(cameras), floats(count, 3)),
            *(zeros(count, 3), np.arange(count, dtype=np.uint32) ^ np.uint32(0b1010110101)),
        ],
        "shared": lambda: [
            *(poses(cameras), Shared(np.sort(indices(cameras)))),
            *(floats(cells, 3), Shared(indices(cells)), zeros(count, 2)),
        ],
        "shared_sum": lambda: [floats(count, 3), floats(count, 1), zeros(cells, 3), Shared(nearby(cells))],
        "unique": lambda: [poses(1), floats(count, 3), zeros(count, 3)],
        "block_sum": lambda: [floats(count, 3), zeros(count // BLOCK_SIZE, 4)],
        "total": lambda: [floats(count, 3), floats(count, 3), zeros(6)],
        "pair": lambda: [floats(count + 1, 3), zeros(count + 1, 3)],
    }
    return makers[family]()


def output_position(given: list[Any]) -> int:
    return max(at for at, each in enumerate(given) if getattr(each, "dtype", None) == np.float32)


def prepared(given: list[Any]) -> list[Any]:
    from forgeline.lang import element as el

    def one(each: Any) -> Any:
        if isinstance(each, Shared):
            return el.shared_indices(each.indices, BLOCK_SIZE)
        return el.pack(each) if np.ndim(each) == 2 else np.copy(each) if np.ndim(each) else each

    return [one(each) for each in given]


def moved_bytes(packed: list[Any]) -> int:
    return sum(each.nbytes for each in packed if np.ndim(each))


def check_agreement(family: str, ours: Any, theirs: Any) -> None:
    """Sums of millions of floats differ with their order, so the measure is the largest value."""
    error = float(np.abs(ours - theirs).max() / np.abs(theirs).max())
    if not error < (1e-3 if family == "total" else 1e-4):
        raise SystemExit(f"{family}: the results differ by {error:.1e} of the largest.")
