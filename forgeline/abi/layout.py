"""`pack`, `unpack` and `shared_indices`, as an extension that holds an element kernel has them."""

NAMES = ("pack", "unpack", "shared_indices")
RUNTIME_FUNCTIONS = ("fl_py_layout_function",)

# Run as the module is made. NumPy is needed only to make a result that the caller does not give.
SOURCE = '''\
import functools


@functools.cache
def native(name):
    import ctypes

    create = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_char_p, ctypes.py_object, ctypes.c_int)(addresses[0])
    return create(name.encode(), module.Error, 0)


def refuse(message):
    error = module.Error(message)
    error.code = -1
    raise error


def on_host(array, *ranks):
    import numpy

    if hasattr(array, "__cuda_array_interface__"):
        refuse("an array cannot be made on the GPU; allocate the result there and pass it as out=")
    array = numpy.asarray(array)
    if array.ndim not in ranks:
        refuse(f"the array must have {ranks[-1]} dimensions, not {array.ndim}")
    return numpy, array


def pack(array, out=None, *, stream=None):
    """From shape (A, D) to what element kernels take, of shape (padded D, A)."""
    if out is None:
        numpy, array = on_host(array, 1, 2)
        size = array.shape[1] if array.ndim == 2 else 1
        out = numpy.empty((size + (array.itemsize == 4 and size % 4 == 3), len(array)), array.dtype)
    native("pack")(array[:, None] if getattr(array, "ndim", 2) == 1 else array, out, stream=stream)
    return out


def unpack(packed, size, out=None, *, stream=None):
    """The array of shape (A, size) that was packed."""
    if out is None:
        numpy, packed = on_host(packed, 2)
        out = numpy.empty((packed.shape[1], size), packed.dtype)
    elif tuple(getattr(out, "shape", [size]))[-1:] != (size,):
        refuse(f"out has shape {tuple(out.shape)}, but an element has {size} scalars")
    native("unpack")(packed, out, stream=stream)
    return out


def shared_indices(indices, block_size=1024, out=None, *, stream=None):
    """Prepare n indices for the shared accessors of kernels with this block size, as uint32 of shape (n + 1, 2)."""
    if out is None:
        numpy, indices = on_host(indices, 1)
        if indices.size and (indices.dtype.kind not in "iu" or indices.min() < 0 or int(indices.max()) >> 32):
            refuse("indices must be integers from 0 to 2**32 - 1")
        indices, out = indices.astype("uint32", copy=False), numpy.empty((len(indices) + 1, 2), "uint32")
    native("shared_indices")(indices, block_size, out, stream=stream)
    return out


module.pack, module.unpack, module.shared_indices = pack, unpack, shared_indices
'''

STUB = '''\
def pack(array: _Array, out: _Array = None, *, stream: object = None) -> _Array:
    """From shape (A, D) to what element kernels take, of shape (padded D, A)."""

def unpack(packed: _Array, size: int, out: _Array = None, *, stream: object = None) -> _Array:
    """The array of shape (A, size) that was packed."""

def shared_indices(indices: _Array, block_size: int = 1024, out: _Array = None, *, stream: object = None) -> _Array:
    """Prepare n indices for the shared accessors of kernels with this block size, as uint32 of shape (n + 1, 2)."""
'''
