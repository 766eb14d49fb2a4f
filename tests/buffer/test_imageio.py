import numpy as np
import pytest
from PIL import Image

import forgeline as fl
from forgeline import imageio


def pixels(shape, dtype=np.uint8):
    return np.random.default_rng(0).integers(0, np.iinfo(dtype).max, shape, dtype)


@pytest.mark.parametrize(
    "image", [pixels((6, 7)), pixels((6, 7), np.uint16), pixels((2, 6, 7)), pixels((3, 6, 7)), pixels((4, 6, 7))]
)
def test_a_planar_image_survives_a_file_and_reads_as_in_halide(tmp_path, image):
    imageio.imwrite(tmp_path / "image.png", fl.Buffer(image))
    read = imageio.imread(tmp_path / "image.png")
    assert read.dtype == image.dtype and np.array_equal(read, image) and read.flags.c_contiguous
    assert fl.Buffer(read).width() == 7
    assert np.array_equal(read, pytest.importorskip("halide.imageio").imread(tmp_path / "image.png"))


def test_an_interleaved_image_is_written_as_it_is(tmp_path):
    image = pixels((6, 7, 3))
    imageio.imwrite(str(tmp_path / "image"), image, "png")
    assert np.array_equal(np.array(Image.open(tmp_path / "image")), image)
    assert np.array_equal(imageio.copy_to_interleaved(imageio.copy_to_planar(image)), image)
    assert imageio.is_interleaved(image) and not imageio.is_interleaved(imageio.copy_to_planar(image))


def test_a_palette_is_read_as_colours(tmp_path):
    image = Image.fromarray(pixels((6, 7, 3))).quantize(5)
    image.save(tmp_path / "image.png")
    assert np.array_equal(imageio.imread(tmp_path / "image.png"), np.array(image.convert("RGB")).transpose(2, 0, 1))


def test_bad_files_and_pixels_are_named_and_an_existing_file_is_kept(tmp_path):
    path = tmp_path / "notes.png"
    path.write_text("not a picture")
    with pytest.raises(fl.HalideError, match=r"cannot read the image .*notes\.png"):
        imageio.imread(path)
    for image in (np.zeros((3, 6, 7), np.float32), np.zeros((6, 7), np.float32)):
        with pytest.raises(fl.HalideError, match="cannot write float32 pixels"):
            imageio.imwrite(path, image)
    assert path.read_text() == "not a picture"
