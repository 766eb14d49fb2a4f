"""Remake the pictures of gallery.md by running the generators: `python docs/make_gallery.py`."""

import runpy
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

import forgeline as fl

ROOT = Path(__file__).resolve().parent.parent
Array = NDArray[Any]


def run(name: str, *inputs: object, shape: tuple[int, ...] = (), dtype: type[np.generic] | None = None) -> Array:
    """The output is like the first input, unless `shape` or `dtype` says otherwise."""
    first = np.asarray(inputs[0])
    output = np.zeros(shape or first.shape, dtype or first.dtype)
    fl.create_callable_from_generator(fl.get_host_target(), name)(*inputs, output)
    return output


def unit(image: Array) -> Array:
    """As float32 from 0 to 1."""
    white = 1 if image.dtype.kind == "f" else np.iinfo(image.dtype).max
    return np.ascontiguousarray(image / white, np.float32)


def mosaic(photo: Array) -> Array:
    """What a linear 10-bit sensor behind an RGGB filter would record, with a few hot pixels."""
    rows, columns = np.indices(photo.shape[1:])
    raw: Array = (16 + 1007 * unit(photo)[rows % 2 + columns % 2, rows, columns] ** 2.2).astype(np.uint16)
    raw[5::23, 7::31] = 1023
    return raw


def pairs(whole: Array) -> Iterator[tuple[str, Array, Array]]:
    random = np.random.default_rng(0)
    photo = run("resize", whole, 0.5, shape=(3, 200, 300))
    detail = np.ascontiguousarray(whole[:, 130:330, 200:500])
    smooth = unit(photo)

    yield "blur", detail, run("blur_rgb8", detail)
    yield "iir_blur", smooth, run("iir_blur", smooth, 0.2)
    yield "unsharp", detail, run("unsharp", detail, 2.5)
    yield "equalize", photo, run("equalize", photo)
    yield "local_laplacian", photo, run("local_laplacian", photo.astype(np.uint16) * 257, 8, 2.5, 0.75)

    noisy = unit(np.clip(unit(detail) + random.normal(0, 0.07, detail.shape), 0, 1))
    yield "bilateral_grid", noisy[1], run("bilateral_grid", noisy[1], 12)
    yield "nl_means", noisy, run("nl_means", noisy, 0.09)

    alpha = (random.random(photo.shape[1:]) < 0.1).astype(np.float32)
    yield "interpolate", smooth * alpha, run("interpolate", np.stack([*smooth, alpha]), shape=photo.shape)
    patch = np.ascontiguousarray(whole[:, 230:280, 310:385])
    yield "resize", patch.repeat(4, 1).repeat(4, 2), run("resize", patch, 4.0, shape=photo.shape)

    response = run("harris", smooth, shape=photo.shape[1:])
    marked = np.where(response > np.quantile(response, 0.993), np.array([0, 1, 0])[:, None, None], smooth / 2)
    yield "harris", smooth, marked
    raw = mosaic(detail)
    developed = run("camera", raw, np.eye(3, dtype=np.float32), 16, 2.2, shape=detail.shape, dtype=np.uint8)
    yield "camera", raw / 1023, developed


def main() -> None:
    sys.path.insert(0, str(ROOT))
    for topic in ("blur", "camera", "denoise", "enhance", "features", "resample"):
        for source in sorted((ROOT / "generators" / topic).glob("*.py")):
            runpy.run_path(str(source))
    whole = np.array(Image.open(ROOT / "generators" / "demo" / "coffee.png")).transpose(2, 0, 1).copy()
    folder = ROOT / "docs" / "gallery"
    folder.mkdir(exist_ok=True)
    for name, before, after in pairs(whole):
        panels = [np.broadcast_to(unit(image), (3, *image.shape[-2:])) for image in (before, after)]
        picture = np.concatenate([panels[0], np.ones_like(panels[0][..., :4]), panels[1]], axis=2)
        pixels = (np.clip(picture, 0, 1) * 255 + 0.5).astype(np.uint8).transpose(1, 2, 0)
        Image.fromarray(pixels).save(folder / f"{name}.jpg", quality=88, subsampling=0)


if __name__ == "__main__":
    main()
