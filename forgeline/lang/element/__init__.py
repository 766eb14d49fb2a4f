"""Element kernels: functions of one element, whose annotations say how memory is reached.

from forgeline.lang import element as el
"""

from forgeline.lang.element import accessors as _accessors
from forgeline.lang.element.accessors import *  # noqa: F403
from forgeline.lang.element.kernels import kernel
from forgeline.lang.element.layout import pack, shared_indices, unpack
from forgeline.lang.element.solving import public as _solving
from forgeline.lang.element.solving.public import *  # noqa: F403
from forgeline.lang.element.values import public as _values
from forgeline.lang.element.values.public import *  # noqa: F403

__all__ = ["kernel", "pack", "shared_indices", "unpack"]
__all__ += _accessors.__all__
__all__ += _solving.__all__
__all__ += _values.__all__


def __dir__() -> list[str]:
    return __all__
