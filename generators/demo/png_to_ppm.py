"""Decode a picture to binary PPM, which a C program reads with no library."""

import sys

from PIL import Image

if __name__ == "__main__":
    source, destination = sys.argv[1:]
    Image.open(source).convert("RGB").save(destination, "PPM")
