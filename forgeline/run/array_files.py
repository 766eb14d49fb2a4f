"""Read and write a buffer's contents as a picture or a .npy file. An array's last axis is dimension 0.

A picture's full range is that of an unsigned type, 0 to 1 in a float, and its own values in a signed type.
"""

from __future__ import annotations

import io
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from forgeline.contract.errors import ForgelineError, Site, blame
from forgeline.contract.resources import write_atomically
from forgeline.contract.signature import Argument

Array = NDArray[Any]

_PICTURE_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".pgm": "PPM", ".ppm": "PPM"}
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_JPEG_QUALITY = 95


def element_type(argument: Argument) -> np.dtype[Any]:
    """NumPy has no bfloat16, so files hold it as float32."""
    return np.dtype({"bfloat16": "float32", "handle": "uint64"}.get(argument.type, argument.type))


def check_suffix(path: Path) -> None:
    if path.suffix.lower() not in (".npy", *_PICTURE_FORMATS):
        raise ForgelineError(f"unknown kind of file; use .npy, {', '.join(_PICTURE_FORMATS)}", Site(str(path)))


def read_array(path: Path, argument: Argument) -> Array:
    """Return the file's contents with the argument's type and number of dimensions."""
    check_suffix(path)
    with blame(Site(str(path))):
        try:
            return _read_npy(path, argument) if path.suffix.lower() == ".npy" else _read_picture(path, argument)
        except (OSError, ValueError, EOFError, SyntaxError, Image.DecompressionBombError) as error:
            raise ForgelineError(f"cannot read {argument.name}: {getattr(error, 'strerror', None) or error}") from None


def write_array(path: Path, array: Array) -> None:
    encoded = io.BytesIO()
    with blame(Site(str(path))):
        if path.suffix.lower() == ".npy":
            np.save(encoded, np.array(array, order="C"))
        else:
            form = _PICTURE_FORMATS[path.suffix.lower()]
            _as_picture(array, form).save(encoded, form, quality=_JPEG_QUALITY)
    write_atomically(path, encoded.getvalue())


def _read_npy(path: Path, argument: Argument) -> Array:
    with path.open("rb") as file:
        array = np.lib.format.read_array(file, allow_pickle=False)
    if array.ndim != argument.dimensions:
        raise ForgelineError(f"{argument.name} has {argument.dimensions} dimensions, but this array has {array.ndim}")
    wanted = element_type(argument)
    if array.dtype.kind in "biuf":
        with np.errstate(invalid="ignore", over="ignore"):
            converted: Array = array.astype(wanted)
        if np.array_equal(converted, array, equal_nan=True):
            return converted
    raise ForgelineError(f"{argument.name} is {argument.type}, which cannot hold this array's {array.dtype} exactly")


def _read_picture(path: Path, argument: Argument) -> Array:
    if argument.dimensions not in (2, 3):
        raise ForgelineError(f"a picture has 2 or 3 dimensions and {argument.name} {argument.dimensions}; use .npy")
    # The estimates tell whether the channel is dimension 0 or 2, and how many there are.
    extents = [estimate[1] if estimate else 0 for estimate in argument.shape_estimates] or [0, 0, 0]
    is_channel_first = argument.dimensions == 3 and extents[0] in _MODES and extents[2] not in _MODES
    with Image.open(path) as stored:
        picture = ImageOps.exif_transpose(stored)
    own = 3 if picture.mode in ("P", "CMYK") else len(picture.getbands())
    estimated = 1 if argument.dimensions == 2 else extents[0 if is_channel_first else 2]
    pixels = _scaled(_pixels(picture, estimated if estimated in _MODES else own), element_type(argument))
    if argument.dimensions == 2:
        return pixels[:, :, 0]
    return pixels if is_channel_first else np.moveaxis(pixels, 2, 0)


def _pixels(picture: Image.Image, channels: int) -> Array:
    """Indexed by row, column and channel."""
    if not picture.mode.startswith("I"):
        return np.atleast_3d(np.asarray(picture.convert(_MODES[channels])))
    # Pillow's own conversion would cut 16-bit grey to 8 bits.
    pixels = np.repeat(np.asarray(picture).astype(np.uint16)[:, :, None], channels, axis=2)
    if _MODES[channels].endswith("A"):
        pixels[:, :, -1] = np.iinfo(np.uint16).max
    return pixels


def _as_picture(array: Array, form: str) -> Image.Image:
    if array.ndim == 3 and array.shape[0] in _MODES:
        array = np.moveaxis(array, 0, 2)
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[:, :, 0]
    has_alpha = array.ndim == 3 and array.shape[2] in (2, 4)
    if not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in _MODES)) or (has_alpha and form != "PNG"):
        raise ForgelineError(f"a {form} picture cannot have the extents {array.shape[::-1]}; write a .npy file")
    is_deep = array.ndim == 2 and form != "JPEG" and array.dtype.kind == "u" and array.itemsize > 1
    return Image.fromarray(np.ascontiguousarray(_scaled(array, np.dtype(np.uint16 if is_deep else np.uint8))))


def _scaled(array: Array, wanted: np.dtype[Any]) -> Array:
    if array.dtype == wanted:
        return array
    values = np.nan_to_num(array.astype(np.float64))
    if "i" not in (array.dtype.kind, wanted.kind):
        values *= _white(wanted) / _white(array.dtype)
    if wanted.kind != "f":
        # The largest float below a 64-bit limit; the limit itself rounds up and would wrap.
        highest = 1 if wanted.kind == "b" else np.ceil(np.nextafter(np.iinfo(wanted).max, 0))
        values = np.clip(np.rint(values), 0, highest)
    return values.astype(wanted)


def _white(dtype: np.dtype[Any]) -> int:
    return int(np.iinfo(dtype).max) if dtype.kind == "u" else 1
