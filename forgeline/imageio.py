"""Image files as planar NumPy arrays, of shape (channels, height, width) or (height, width).

A `Buffer` of such an array is indexed [x, y, channel].
"""

from __future__ import annotations

import io
import os
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from forgeline.lang.sites import fail

__all__ = ["copy_to_interleaved", "copy_to_planar", "imread", "imwrite", "is_interleaved"]

File = str | os.PathLike[str] | IO[bytes]

_MOST_CHANNELS = 4
_PLAIN_MODES = {"CMYK": "RGB", "YCbCr": "RGB", "PA": "RGBA"}


def is_interleaved(im: Any) -> bool:
    """Whether an image has the shape (height, width, channels), with each pixel's channels side by side."""
    array = np.asarray(im)
    return array.ndim == 3 and 1 <= array.shape[2] <= _MOST_CHANNELS and array.strides[2] == array.itemsize


def copy_to_planar(im: Any) -> Any:
    """A planar copy of an interleaved image. Any other is returned as it is."""
    return np.asarray(im).transpose(2, 0, 1).copy() if is_interleaved(im) else im


def copy_to_interleaved(im: Any) -> Any:
    """An interleaved copy of a planar image. Any other is returned as it is."""
    array = np.asarray(im)
    return array.transpose(1, 2, 0).copy() if array.ndim == 3 and not is_interleaved(array) else im


def imread(uri: File, format: str | None = None, *, mode: str | None = None) -> NDArray[Any]:
    """Read a file in any of Pillow's formats. `mode`, such as "L" or "RGB", converts it."""
    try:
        with Image.open(uri, formats=None if format is None else [_format_name(format)]) as image:
            pixels = np.array(image.convert(mode or _plain_mode(image)))
    except FileNotFoundError:
        raise
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        fail(f"cannot read the image {uri}: {error}")
    planar: NDArray[Any] = copy_to_planar(pixels.astype(pixels.dtype.newbyteorder("=")))
    return planar


def imwrite(uri: File, im: Any, format: str | None = None, **options: Any) -> None:
    """Write a planar or interleaved image. `options`, such as `quality`, go to Pillow."""
    pixels = np.asarray(im)
    if pixels.ndim == 3 and not is_interleaved(pixels) and pixels.shape[0] <= _MOST_CHANNELS:
        pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[:, :, 0]
    encoded = io.BytesIO()  # Pillow would empty an existing file before it found that it cannot write the pixels.
    try:
        extension = os.path.splitext(uri)[1] if isinstance(uri, str | os.PathLike) else ""
        Image.fromarray(pixels).save(encoded, _format_name(format or extension), **options)
    except KeyError:
        fail(f"cannot tell what format to write {uri} in; give a format, such as 'png'")
    except (OSError, TypeError, ValueError) as error:
        fail(f"cannot write {pixels.dtype} pixels of shape {np.shape(im)} to {uri}: {error}")
    if isinstance(uri, str | os.PathLike):
        Path(uri).write_bytes(encoded.getvalue())
    else:
        uri.write(encoded.getvalue())


def _plain_mode(image: Image.Image) -> str:
    """A mode whose numbers are colours, not places in a palette."""
    if image.mode == "P":
        return "RGBA" if "transparency" in image.info else "RGB"
    return _PLAIN_MODES.get(image.mode, image.mode)


def _format_name(format: str) -> str:
    """Pillow's name for a format given as a name or as an extension."""
    return Image.registered_extensions().get("." + format.lower().lstrip("."), format.upper() or "?")
