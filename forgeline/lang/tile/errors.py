"""The errors of tile kernels that have names."""

from __future__ import annotations

from forgeline.contract.errors import ForgelineError, Site
from forgeline.lang.tunables import NotInsideKernel as NotInsideKernel


class IncorrectTileUsage(ForgelineError):
    """A `Tile` was used as something other than an index or a size, or a loop or a block size has bad bounds."""


class TypeInferenceError(ForgelineError, TypeError):
    """A value is of the wrong kind for where it is used."""


class ShapeMismatch(ForgelineError, ValueError):
    """Shapes do not broadcast, or do not fit an operation."""


def innermost_line(error: Exception, file: str) -> Site | None:
    """The last line of this file that the error passed through."""
    site, trace = None, error.__traceback__
    while trace is not None:
        site = Site(file, trace.tb_lineno) if trace.tb_frame.f_code.co_filename == file else site
        trace = trace.tb_next
    return site
