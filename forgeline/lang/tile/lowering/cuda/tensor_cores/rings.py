"""A ring of tiles in shared memory, which one thread fills by box copies while the others multiply.

Each stage has two signals. `full` ends a phase when its tile has landed, and `empty` when every warp is done with it.
Both sides go round the ring in the same order, and each keeps its own place in it.
"""

from __future__ import annotations

from forgeline.ir import stmt as s
from forgeline.ir.expr import ZERO, Expr, Op, address_of, binary, cast, const, eq, load, select, var
from forgeline.ir.types import INT32, INT64, UINT64, Type
from forgeline.lang.tile.lowering.cuda.layout import WARP_SIZE, Layout, log2
from forgeline.lang.tile.lowering.cuda.tensor_cores.boxes import Boxes
from forgeline.lang.tile.lowering.cuda.tensor_cores.multiply import run
from forgeline.lang.tile.lowering.cuda.tensor_cores.shared_tile import TILE_ALIGNMENT, Placed, SharedTile
from forgeline.lang.tile.lowering.cuda.thread import THREAD, Thread

IS_FIRST_LANE = eq(THREAD & (WARP_SIZE - 1), 0)
_STAGE, _PARITY = const(0), const(1)


class Ring:
    def __init__(self, thread: Thread, type_: Type, size: int, stages: int) -> None:
        """Each stage has `size` elements."""
        self.stages = stages
        self._size, self._warps, self._place = size, thread.warps, thread.name("place")
        self._buffer = thread.reserve(type_, size * stages, TILE_ALIGNMENT).name
        self._signals = ""
        self._stage, self._parity = var(f"{self._place}.stage"), var(f"{self._place}.parity")

    def reserve_signals(self, thread: Thread) -> s.Block:
        """Once all tiles are placed, so that no padding comes between them. Returns what one thread must run first."""
        arrivals = [1] * self.stages + [self._warps] * self.stages + [1]  # The last is for `hurry`.
        self._signals = thread.reserve(UINT64, len(arrivals)).name
        return tuple(run("init_signal", self._full(const(n)), options=[count]) for n, count in enumerate(arrivals))

    def _full(self, stage: Expr) -> Expr:
        return address_of(self._signals, stage)

    def _empty(self, stage: Expr) -> Expr:
        return address_of(self._signals, stage + self.stages)

    def start(self) -> s.Block:
        place = s.Allocate(self._place, INT32, const(2, INT64), memory=s.Memory.STACK)
        return place, *(s.Store(self._place, (field,), ZERO) for field in (_STAGE, _PARITY))

    def _advance(self) -> s.Block:
        """Binds the stage and the parity that the place had."""
        wraps = eq(self._stage, self.stages - 1)
        return (
            s.Let(self._stage.data, load(self._place, INT32, _STAGE)),
            s.Let(self._parity.data, load(self._place, INT32, _PARITY)),
            s.Store(self._place, (_STAGE,), select(wraps, ZERO, self._stage + 1)),
            s.Store(self._place, (_PARITY,), binary(Op.XOR, self._parity, cast(INT32, wraps))),
        )

    def placed(self, tile: SharedTile) -> Placed:
        """The tile that was taken or filled last."""
        return Placed(tile, self._buffer, self._stage * self._size)

    def fill(self, tile: SharedTile, boxes: Boxes) -> s.Block:
        """In the first round nothing is waited for, as the phase before a signal's first counts as over."""
        full = self._full(self._stage)
        outer = Layout(tuple(tile.bits[sum(map(log2, boxes.map.box)) :]), (), ())
        corners = zip(*(outer.offsets(axis.name) for axis in tile.shape), strict=True)
        copies = []
        for offset, corner in zip(outer.of_registers(tile.steps), corners, strict=True):
            at = boxes.coordinates({axis.name: const(each) for axis, each in zip(tile.shape, corner, strict=True)})
            copies.append(run("load_box", self.placed(tile).at(offset), full, boxes.handle, *at))
        return (
            *self._advance(),
            run("await_phase", self._empty(self._stage), binary(Op.XOR, self._parity, 1)),
            run("arrive_expecting", full, const(tile.bytes)),
            *copies,
        )

    def take(self) -> s.Block:
        return *self._advance(), run("await_phase", self._full(self._stage), self._parity)

    def give_back(self, age: int = 0) -> s.Stmt:
        """The tile that was taken last, or this many before that."""
        stage = load(self._place, INT32, _STAGE) - (age + 1)
        stage = select(binary(Op.LT, stage, 0), stage + self.stages, stage)
        return s.If(IS_FIRST_LANE, (run("arrive", self._empty(stage)),))

    def hurry(self) -> s.Stmt:
        """A wait that is over at once. Without it, ptxas puts off a `give_back` until all arithmetic is done."""
        return run("await_phase", self._empty(const(self.stages)), const(1))
