"""The rules use private parts of SCons, so they run only under the releases that they were tested with."""

from __future__ import annotations

import re
import sys

import SCons

REQUIREMENT = "scons>=4.11,<4.12"  # as in pyproject.toml
_SERIES = ("4", "11")


def check() -> None:
    if tuple(re.findall(r"\d+", SCons.__version__)[:2]) != _SERIES:
        print(
            f"Forgeline's rules need SCons {'.'.join(_SERIES)}, and this is {SCons.__version__}, from "
            f"{SCons.__path__[0]}. Run the scons that was installed with Forgeline, or: pip install '{REQUIREMENT}'",
            file=sys.stderr,
        )
        sys.exit(2)
