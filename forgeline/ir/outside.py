"""Functions and kernels that a module uses, but that another compiler made."""

from __future__ import annotations

from typing import Literal

from forgeline.contract.errors import Site
from forgeline.contract.frozen import frozen

ObjectKind = Literal["ltoir", "ptx", "cubin", "fatbin", "object", "library"]


@frozen
class DeviceObject:
    """One input of the device linker, for one architecture."""

    arch: int
    kind: ObjectKind
    data: bytes


@frozen
class Outside:
    """What defines the symbol `name`, on the host and on the GPU."""

    name: str
    site: Site | None = None  # Where the user declared it.
    is_raw: bool = False  # A C function, which the host's linker must find.
    returns_nothing: bool = False  # A call then gives an int32 0.
    host_code: str = ""  # LLVM text, which joins the module's own.
    device_objects: tuple[DeviceObject, ...] = ()
    most_registers: int = 0  # For each GPU thread; 0 leaves it to the linker.
    # Why a call from that side is refused, if it is. Which side calls is not known until the schedule is lowered.
    host_refusal: str = ""
    device_refusal: str = ""
