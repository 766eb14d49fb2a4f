"""What an `Instruction` can name: the GPU's tensor cores, its asynchronous copies, and the waits that they need.

Each means what the PTX instruction in its comment does. Operands are described by a letter each:

    r   the ADDRESS of an element of a STACK allocation, at a constant offset: the first of several registers
    s   an ADDRESS in a SHARED allocation
    g   an ADDRESS in device memory
    m   the variable of one of the kernel's tensor maps
    w   a uint32, which holds two 16-bit floats, the first in its low half
    i   an int32

All lanes of a warp run those that are `is_collective` together.
"""

from __future__ import annotations

from typing import NamedTuple

from forgeline.ir.expr import ONE
from forgeline.ir.stmt import Instruction

AMPERE, HOPPER = 80, 90
MOST_BOX_RANK = 5


class Form(NamedTuple):
    operands: str  # A regular expression.
    options: tuple[str, ...] = ()  # The names of its integer constants.
    arch: int = HOPPER
    is_collective: bool = False


# How a matrix lies in shared memory. Its rows are `swizzle` bytes long (32, 64 or 128) and come in groups of 8, which
# are `group_bytes` apart. If it `is_transposed`, the rows run across the product's depth, and resume `panel_bytes` on.
MATRIX_OPTIONS = ("swizzle", "group_bytes", "panel_bytes", "is_transposed")
_RIGHT, _LEFT = (tuple(f"{side}_{name}" for name in MATRIX_OPTIONS) for side in ("right", "left"))

# The emulated device numbers them in this order.
INSTRUCTIONS: dict[str, Form] = {
    # mma.sync.m16n8k16: four float32 += left (four words) @ right (two words).
    "warp_product": Form("rw{6}", ("is_bfloat",), AMPERE, is_collective=True),
    # ldmatrix.x4 and stmatrix.x4: lanes 8i to 8i + 7 give the rows of 8×8 matrix i, which is word i of every lane.
    "load_matrices": Form("rs", ("is_transposed",), AMPERE, is_collective=True),
    "store_matrices": Form("sw{4}", is_collective=True),
    # cp.async: 16 bytes, of which the last operand says how many are read. The others become zero.
    "copy": Form("sgi", arch=AMPERE),
    "commit_copies": Form("", arch=AMPERE),
    "await_copies": Form("", ("pending",), AMPERE),
    # bar.sync: a barrier (1 to 15) among this many threads.
    "partial_barrier": Form("ii", arch=AMPERE),
    # mbarrier, on a uint64. A phase ends with its last arrival, once the bytes that were announced have landed.
    "init_signal": Form("s", ("arrivals",)),
    "arrive": Form("s"),
    "arrive_expecting": Form("si"),
    "await_phase": Form("si"),  # Waits while the phase in progress has this parity.
    # fence.proxy.async: lets box copies and group products see what this thread stored to shared memory.
    "publish_shared": Form("", is_collective=True),
    # cp.async.bulk.tensor: (tile, [signal,] map, coordinates). What is outside the tensor is zero, or is not stored.
    "load_box": Form("ssmi{1,5}"),
    "store_box": Form("smi{1,5}"),
    "commit_stores": Form(""),
    "await_stores": Form("", ("pending",)),  # Until their tiles have been read.
    # wgmma.m64nNk16, by four warps: (accumulator, whether to add to it, right, left). It is undefined until awaited.
    # Each further pair of matrices is a further instruction, which adds.
    "group_product": Form("ri(ss)+", ("is_bfloat", "columns", *_RIGHT, *_LEFT), is_collective=True),
    "group_product_of_registers": Form("ri(sw{4})+", ("is_bfloat", "columns", *_RIGHT), is_collective=True),
    # wgmma.fence, commit_group and wait_group. The last has the accumulators that are done, of `count` registers each.
    "begin_products": Form("", is_collective=True),
    "commit_products": Form("", is_collective=True),
    "await_products": Form("r*", ("count", "pending"), is_collective=True),
    # setmaxnreg, by four warps.
    "resize_registers": Form("", ("count", "is_more"), is_collective=True),
    # bar.warp.sync
    "meet_warp": Form("", is_collective=True),
    # bar.arrive: counts towards a partial barrier, and goes on.
    "pass_barrier": Form("ii"),
}


def steps(stmt: Instruction) -> list[Instruction]:
    """A group product as one for each pair of its matrices. Any other instruction is one step."""
    if not stmt.name.startswith("group_product"):
        return [stmt]
    sums, adds, *matrices = stmt.operands
    size = 2 if stmt.name == "group_product" else 5
    pairs = [matrices[start : start + size] for start in range(0, len(matrices), size)]
    return [Instruction(stmt.name, (sums, ONE if n else adds, *pair), stmt.options) for n, pair in enumerate(pairs)]


def swizzled(offset: int, swizzle: int) -> int:
    """Where a byte of shared memory really is. Pieces of 16 bytes change places within each row of `swizzle` bytes."""
    return offset ^ (offset >> 3 & swizzle - 16)
