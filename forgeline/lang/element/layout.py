"""Arrays in the form that element kernels take: packed in 16-byte chunks, and with indices prepared for each block.

NumPy does the work on the host. Given `out`, the runtime does it, on whichever side the arrays are.
"""

from __future__ import annotations

from typing import Any

from forgeline.contract.errors import blame
from forgeline.lang import hook
from forgeline.lang.element.model import LARGEST_BLOCK, NO_INDEX, SMALLEST_BLOCK, chunks_of, padded_size
from forgeline.lang.sites import WrongValueError, user_site


def _refuse(message: str) -> WrongValueError:
    return WrongValueError(message, user_site())


def _in_the_runtime(function: str, *arguments: Any, stream: object) -> Any:
    with blame(user_site()):
        hook.layout_function(function)(*arguments, stream=stream)
    return arguments[-1]


def _on_host(function: str, array: Any) -> Any:
    import numpy as np

    if hasattr(array, "__cuda_array_interface__"):
        raise _refuse(f"{function} cannot make an array on the GPU; allocate the result there and pass it as out=")
    return np.asarray(array)


def _floats(function: str, array: Any) -> Any:
    array = _on_host(function, array)
    if array.dtype.name not in ("float32", "float64"):
        raise _refuse(f"{function} needs float32 or float64, not {array.dtype}; convert the array with astype")
    return array


def pack(array: Any, out: Any = None, *, stream: object = None) -> Any:
    """From shape (A, D), or (A,) for scalars, to the packed form, of shape (padded D, A)."""
    import numpy as np

    if out is not None:
        return _in_the_runtime("pack", array[:, None] if getattr(array, "ndim", 2) == 1 else array, out, stream=stream)
    array = _floats("pack", array)
    if array.ndim not in (1, 2):
        raise _refuse(f"pack needs an array of shape (elements, scalars), not {array.shape}")
    plain = array[:, None] if array.ndim == 1 else array
    capacity, size = plain.shape
    packed = np.zeros((padded_size(size, plain.itemsize), capacity), plain.dtype.name)
    for start, count, width in chunks_of(size, plain.itemsize):
        packed[start : start + width].reshape(capacity, width)[:, :count] = plain[:, start : start + count]
    return packed


def unpack(packed: Any, size: int, out: Any = None, *, stream: object = None) -> Any:
    """The array of shape (A, size) that was packed."""
    import numpy as np

    if not isinstance(size, int | np.integer) or size < 0:
        raise _refuse(f"unpack needs the number of scalars in an element, not {size!r}")
    if out is not None:
        if tuple(getattr(out, "shape", [size]))[-1:] != (size,):
            raise _refuse(f"out has shape {tuple(out.shape)}, but an element has {size} scalars")
        return _in_the_runtime("unpack", packed, out, stream=stream)
    packed = np.ascontiguousarray(_floats("unpack", packed))
    if packed.ndim != 2 or len(packed) != padded_size(size, packed.itemsize):
        wanted = f"({padded_size(size, packed.itemsize)}, elements)"
        raise _refuse(f"elements of {size} {packed.dtype} are packed in shape {wanted}, not {packed.shape}")
    capacity = packed.shape[1]
    plain = np.empty((capacity, size), packed.dtype.name)
    for start, count, width in chunks_of(size, packed.itemsize):
        plain[:, start : start + count] = packed[start : start + width].reshape(capacity, width)[:, :count]
    return plain


def shared_indices(indices: Any, block_size: int = LARGEST_BLOCK, out: Any = None, *, stream: object = None) -> Any:
    """Prepare indices for the shared accessors of kernels with this block size, as uint32 of shape (n + 1, 2).

    In row r of a block, the first word is the block's r-th smallest distinct index, or 0xFFFFFFFF after the last. The
    second has the place of element r's index among those in its low half, and in its high half the element that a
    stable sort puts at r. The last row is (block_size, n).
    """
    import numpy as np

    is_integer = isinstance(block_size, int | np.integer)
    if not is_integer or not SMALLEST_BLOCK <= block_size <= LARGEST_BLOCK or block_size & (block_size - 1):
        raise _refuse(f"block_size must be a power of two from {SMALLEST_BLOCK} to {LARGEST_BLOCK}, not {block_size!r}")
    if out is not None:
        return _in_the_runtime("shared_indices", indices, block_size, out, stream=stream)
    indices = _on_host("shared_indices", indices)
    if indices.ndim != 1 or (indices.size and indices.dtype.kind not in "iu"):
        raise _refuse(f"indices must be integers of shape (n,), not {indices.dtype} of shape {indices.shape}")
    count = len(indices)
    if count and not 0 <= int(indices.min()) <= int(indices.max()) <= NO_INDEX:
        raise _refuse(f"the index {indices.min() if indices.min() < 0 else indices.max()} is out of range")
    blocks = np.full((-(-count // block_size), block_size), NO_INDEX, np.uint32)
    blocks.reshape(-1)[:count] = np.minimum(indices.astype(np.uint32), NO_INDEX - 1)  # Still past every array.
    # Sorting each index together with its position is several times faster than a stable argsort.
    keys = np.sort(blocks.astype(np.uint64) << np.uint64(32) | np.arange(block_size, dtype=np.uint64))
    order, ascending = keys.astype(np.uint32), (keys >> np.uint64(32)).astype(np.uint32)
    places = np.zeros_like(blocks)
    np.cumsum(ascending[:, 1:] != ascending[:, :-1], axis=1, out=places[:, 1:])
    distinct, own_places = np.full_like(blocks, NO_INDEX), np.empty_like(blocks)
    np.put_along_axis(distinct, places, ascending, axis=1)
    np.put_along_axis(own_places, order, places, axis=1)
    shared = np.empty((count + 1, 2), np.uint32)
    shared[:count, 0] = distinct.reshape(-1)[:count]
    shared[:count, 1] = (own_places | order << 16).reshape(-1)[:count]
    shared[count] = block_size, count
    return shared
