"""Store a product's 16-bit result by box copies, which go on by themselves while the next tile is multiplied.

Each warp has buffers of its own, for 16 rows of a panel each, so it waits for no other warp.
"""

from __future__ import annotations

from forgeline.ir import stmt as s
from forgeline.ir.expr import Expr, Op, address_of, binary
from forgeline.lang.tile import program as p
from forgeline.lang.tile.lowering.cuda.exchange import addresses
from forgeline.lang.tile.lowering.cuda.layout import LANE_BITS, Layout, bits_of, in_binary, log2
from forgeline.lang.tile.lowering.cuda.tensor_cores.boxes import Boxes
from forgeline.lang.tile.lowering.cuda.tensor_cores.multiply import WARP_START, as_words, run
from forgeline.lang.tile.lowering.cuda.tensor_cores.plan import STEP_BITS
from forgeline.lang.tile.lowering.cuda.tensor_cores.rings import IS_FIRST_LANE
from forgeline.lang.tile.lowering.cuda.tensor_cores.shared_tile import WIDEST_PANEL, swizzled_weights
from forgeline.lang.tile.lowering.cuda.thread import Thread, is_first_copy, plus, position

BUFFERS = 2
BUFFER_SIZE = WIDEST_PANEL << STEP_BITS
_STEP_REGISTERS = 8


def box_sizes(layout: Layout, rows: p.Axis, columns: p.Axis) -> dict[p.Axis, int]:
    count = STEP_BITS
    while 1 << count < WIDEST_PANEL and layout.registers[count - 1 : count] == ((columns.name, count),):
        count += 1
    return {columns: 1 << count, rows: 1 << STEP_BITS}


def store_boxes(
    thread: Thread, buffer: str, store: p.Store, boxes: Boxes, layout: Layout, values: tuple[Expr, ...]
) -> None:
    columns, rows = boxes.tile_axes
    width = boxes.map.box[0]
    across, down = bits_of(columns)[: log2(width)], bits_of(rows)[:STEP_BITS]
    steps = Layout(tuple(across[STEP_BITS:]), (*down, across[3]), ())
    offsets = addresses(steps, swizzled_weights(in_binary([*across, *down]), width))
    each = len(offsets) * _STEP_REGISTERS
    own = binary(Op.SHR, WARP_START, LANE_BITS) * (BUFFERS * BUFFER_SIZE)
    of_warps = layout._replace(lanes=(None,) * LANE_BITS)
    firsts = {axis.name: (position(of_warps, axis.name), layout.offsets(axis.name)) for axis in store.shape}
    with thread.nested() as block:
        for number, first in enumerate(range(0, layout.size, each)):
            start = plus(own, number % BUFFERS * BUFFER_SIZE)
            # The first may follow any earlier store, whichever buffer that used last.
            wait = run("await_stores", options=[BUFFERS - 1 if number else 0])
            if not 0 < number < BUFFERS:
                thread.add(s.If(IS_FIRST_LANE, (wait,)), run("meet_warp"))
            for step, offset in enumerate(offsets):
                words = as_words(values[first + step * _STEP_REGISTERS :][:_STEP_REGISTERS])
                thread.add(run("store_matrices", address_of(buffer, plus(start, offset)), *words))
            at = boxes.coordinates({name: plus(warp, moves[first]) for name, (warp, moves) in firsts.items()})
            copy = (run("store_box", address_of(buffer, start), boxes.handle, *at), run("commit_stores"))
            thread.add(run("publish_shared"), run("meet_warp"), s.If(IS_FIRST_LANE, copy))
    thread.add_if(is_first_copy(layout), block)


def finish_stores() -> s.Stmt:
    """A block's shared memory must outlast the copies that read it."""
    return s.If(IS_FIRST_LANE, (run("await_stores", options=[0]),))
