"""Filter a file with the given number of rows, and print the most memory that this process held, in bytes."""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np

from generators.strips.strips import smooth_strips

_WIDTH, _ROWS = 2000, 64


def main(height: int) -> None:
    incoming, outgoing = np.zeros((2, _ROWS, _WIDTH), np.uint8)
    with tempfile.TemporaryFile() as source, open(os.devnull, "wb") as result:
        source.truncate(height * _WIDTH)
        source.readinto(incoming.data)
        for ready in smooth_strips(incoming, outgoing, height):
            result.write(outgoing[:ready].data)
            source.readinto(incoming.data)
    # getrusage would include the peak of the process that started this one.
    print(int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024)


if __name__ == "__main__":
    main(int(sys.argv[1]))
