"""Leaving a function early, and releasing on the way what it holds.

A way out stores its status and jumps into a chain of blocks, one for each pending cleanup, that all ways share.
Memory is not in the chain, as it is freed out of order: its addresses are kept in an array that one loop sweeps.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from forgeline.codegen.llvm.builder import Builder
from forgeline.codegen.llvm.syntax import Value, i32
from forgeline.contract.frozen import frozen

Action = Callable[[], object]


@frozen(eq=False)
class Cleanup:
    """The actions emit code. `on_unwind` does so after the function's body, from values computed before."""

    on_leave: Action | None = None  # When its block ends in the usual way.
    on_unwind: Action | None = None  # When the function is left from within its block.
    name: str = ""


class Unwinder:
    def __init__(self, builder: Builder) -> None:
        self.pending: list[Cleanup] = []
        self.status = builder.slot("i32")
        self._builder = builder
        self._block_start = 0
        self._chains: dict[tuple[Cleanup, ...], str] = {}
        self._ledgers: dict[str, Ledger] = {}

    @contextmanager
    def scope(self) -> Iterator[None]:
        outer_start, self._block_start = self._block_start, len(self.pending)
        yield
        self._release_down_to(self._block_start)
        self._block_start = outer_start

    def always(self, action: Action, name: str = "") -> None:
        """Emit this on every way out of the current block."""
        self.pending.append(Cleanup(action, action, name))

    def release_named(self, name: str) -> None:
        """Run now the current block's cleanups of this name."""
        for cleanup in self.pending[self._block_start :][::-1]:
            if cleanup.name == name:
                self._release(cleanup)

    def _release_down_to(self, held: int) -> None:
        while len(self.pending) > held:
            self._release(self.pending[-1])

    def _release(self, cleanup: Cleanup) -> None:
        self.pending.remove(cleanup)
        if cleanup.on_leave is not None:
            cleanup.on_leave()

    def leave_blocks(self, held: int) -> None:
        """Emit the cleanups for a jump out of blocks, which stay pending for the code after it."""
        pending = self.pending
        self.pending = list(pending)
        self._release_down_to(held)
        self.pending = pending

    def exit(self, status: Value) -> None:
        """End the current basic block by leaving the function."""
        self._builder.store(status, self.status)
        self._builder.jump(self._chain(tuple(each for each in self.pending if each.on_unwind is not None)))

    def exit_if(self, condition: Value, status: Callable[[], Value]) -> None:
        builder = self._builder
        failed, passed = builder.label("failed"), builder.label("passed")
        builder.branch(condition, failed, passed, is_rare=True)
        builder.start(failed)
        with builder.conditional():
            self.exit(status())
        builder.start(passed)

    def check(self, status: Value) -> None:
        """Leave the function if a call returned an error."""
        self.exit_if(self._builder.assign("i1", f"icmp ne {status}, 0"), lambda: status)

    def open_ledger(self, kind: str, element: str, free: Callable[[Value], object]) -> None:
        """Start an array for one kind of memory, to be swept if the function is left from within this block."""
        self._ledgers[kind] = Ledger(self._builder, element, free)
        self.pending.append(Cleanup(on_unwind=self._ledgers[kind].sweep))

    def hold(self, kind: str, name: str, address: Value) -> None:
        """Free the memory when the block ends or the function is left."""
        self.pending.append(Cleanup(on_leave=self._ledgers[kind].enter(address), name=name))

    def _chain(self, cleanups: tuple[Cleanup, ...]) -> str:
        if cleanups not in self._chains:
            self._chains[cleanups] = self._builder.label("unwind")
            self._chain(cleanups[:-1])
        return self._chains[cleanups]

    def finish(self) -> None:
        """Emit the chains, after the function's last statement."""
        builder = self._builder
        builder.emit("ret i32 0")
        for cleanups, label in self._chains.items():
            builder.start(label)
            if cleanups and cleanups[-1].on_unwind is not None:
                with builder.apart():
                    cleanups[-1].on_unwind()
                builder.jump(self._chains[cleanups[:-1]])
            else:
                builder.emit(f"ret {builder.load('i32', self.status)}")
        self._chains.clear()  # Their actions point back here, and would keep the whole module alive.


class Ledger:
    """The addresses that a function holds, with zero in the unused places."""

    def __init__(self, builder: Builder, element: str, free: Callable[[Value], object]) -> None:
        self._builder = builder
        self._zero = Value(element, "zeroinitializer")
        self._free = free
        self._array = builder.slot(element)
        self._count = 0

    def enter(self, address: Value) -> Action:
        """Returns what emits the code to free it."""
        builder = self._builder
        self._count += 1
        builder.resize_zeroed(self._array, self._zero.type, self._count)
        place = builder.offset(self._array, self._zero.type, self._count - 1)
        builder.store(address, place)

        def free() -> None:
            builder.store(self._zero, place)
            self._free(address)

        return free

    def sweep(self) -> None:
        builder = self._builder
        if self._count:
            with builder.counted_loop(i32(0), i32(self._count)) as (position, _, _):
                self._free(builder.load(self._zero.type, builder.offset(self._array, self._zero.type, position)))
