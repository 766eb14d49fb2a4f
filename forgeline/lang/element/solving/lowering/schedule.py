"""The three shapes of a solver's work, as loops on a CPU or as kernels on a GPU.

    sweep     over the slices of a factor
    each      over variables, or anything else that is counted
    control   adds up what the sweeps and eaches since the last one gave, and updates the scalars of the method

Partial sums are added in an order that depends on neither threads nor timing. The scalars stay on the device, so the
host can enqueue several iterations at once; after convergence, the rest return at once.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from forgeline.contract.target import Target
from forgeline.ir import expr as ir
from forgeline.ir.expr import Expr, Op, var
from forgeline.ir.gpus import BLOCK_ID, THREAD_ID, WARP_SIZE, warp_reduce
from forgeline.ir.module import Kernel, KernelBuffer
from forgeline.ir.stmt import Allocate, Barrier, Block, For, If, Launch, LoopKind, Memory, Return, Store, written_buffer
from forgeline.ir.types import FLOAT64, INT32, INT64, Type
from forgeline.ir.visit import all_exprs, free_variables, walk
from forgeline.lang.element.solving.lowering.code import Code, extent, integer
from forgeline.lang.element.solving.lowering.sweeps import SLICE_FIELDS, Sweep, turns_in
from forgeline.lang.element.solving.model import PARTIALS, Problem, Term

_SUMS = 4  # The most that one control takes.
_THREADS, _CONTROL_THREADS = 128, 256
_ITEMS_A_TASK, _TURNS_A_TASK = 256, 96


def _groups(count: Expr, size: int) -> Expr:
    return (count + (size - 1)) // size


def _partial(place: Expr, which: int) -> Expr:
    return ir.load(PARTIALS, FLOAT64, place * _SUMS + which)


class Schedule:
    def __init__(self, problem: Problem, target: Target) -> None:
        self._has_quick_division = target.has("cuda") and not target.has("cuda_emulated")
        self.problem, self.on_gpu = problem, problem.is_on_device
        self.host = Code(problem.type, "host.")
        self.kernels: list[Kernel] = []
        self._filled: Expr = ir.ZERO  # How many places of the partial sums await a control.
        self._guard = ir.TRUE
        self._types = {each.name: Type.parse(each.type) for each in problem.signature.arguments if each.is_buffer}

    @contextmanager
    def when(self, condition: Expr, guard: Expr = ir.TRUE) -> Iterator[None]:
        """The host decides `condition`. `guard` may read the state, and is asked afresh by each piece of work."""
        self._guard = guard
        with self.host.when(condition):
            yield
        self._guard = ir.TRUE

    def _run(self, name: str, body: Block, threads: int = _THREADS, blocks: Expr = ir.ONE, shared: int = 0) -> None:
        if not self.on_gpu:
            self.host.add(If(self._guard, body))
            return
        body = body if self._guard is ir.TRUE else (If(~self._guard, (Return(),)), *body)
        scalars, exprs = free_variables(body), all_exprs(body)
        written = set(map(written_buffer, walk(body)))
        used = written.union(*(expr.reads for expr in exprs))
        buffers = tuple(
            KernelBuffer(each, type_, each in written) for each, type_ in self._types.items() if each in used
        )
        self.kernels.append(Kernel(f"{name}_{len(self.kernels)}", scalars, buffers, body, (threads, 1, 1)))
        grid, block = (blocks, ir.ONE, ir.ONE), (ir.const(threads), ir.ONE, ir.ONE)
        names = tuple(each.name for each in buffers)
        self.host.add(Launch(self.kernels[-1].name, grid, block, ir.const(shared), scalars, names))

    def _give(self, code: Code, place: Expr, sums: Sequence[Expr]) -> None:
        if sums:
            held = [code.let(total, "partial") for total in sums]
            with code.when(ir.eq(THREAD_ID % WARP_SIZE, 0) if self.on_gpu else ir.TRUE):
                for which, total in enumerate(held):
                    code.assign(_partial(self._filled + place, which), total)

    def sweep(
        self,
        name: str,
        term: Term,
        place: int,
        terms: Sequence[Expr],
        kept: Sequence[Expr] = (),
        *,
        is_total: bool = False,
    ) -> None:
        """Write each variable's rows of sums; or with `is_total`, give the next control a sum at the trial values."""
        code, slices = Code(self.problem.type), term.buffer(place, "slices")
        count = extent(slices) // (SLICE_FIELDS * self.problem.lanes)

        def one_slice(number: Expr, lane: Expr | None) -> None:
            sweep = Sweep(code, self.problem, term, place, number, lane)
            if is_total:
                self._give(code, number, [sweep.total(terms[0])])
            else:
                sweep.write_rows(terms, kept, is_quick=self._has_quick_division)

        if self.on_gpu:
            number = code.let(BLOCK_ID * (_THREADS // WARP_SIZE) + THREAD_ID // WARP_SIZE, "slice")
            with code.when(ir.lt(number, count)):
                one_slice(number, THREAD_ID % WARP_SIZE)
            self._run(name, code.finished(), blocks=_groups(count, _THREADS // WARP_SIZE))
        else:
            task, turns = var("task"), turns_in(slices, count, self.problem.lanes)
            tasks = self.host.let(ir.minimum(_groups(turns, _TURNS_A_TASK), count), "tasks")
            begin, end = (
                ir.cast(INT32, ir.cast(INT64, k) * ir.cast(INT64, count) // ir.cast(INT64, tasks))
                for k in (task, task + 1)
            )
            with code.loop("slice", begin, end) as number:
                one_slice(number, None)
            self._run(name, (For(task.data, ir.ZERO, tasks, code.finished(), LoopKind.PARALLEL),))
        self._filled = self._filled + count if is_total else self._filled

    def each(self, name: str, count: Expr, work: Callable[[Code, Expr], Sequence[Expr] | None]) -> None:
        """`work` writes the code for one index, and may return reals to be summed for the next control."""
        code, task, size = Code(self.problem.type), var("task"), WARP_SIZE if self.on_gpu else _ITEMS_A_TASK
        totals = code.registers(FLOAT64, _SUMS)
        index = BLOCK_ID * _THREADS + THREAD_ID
        with (
            code.when(ir.lt(index, count))
            if self.on_gpu
            else code.loop("index", task * size, ir.minimum(task * size + size, count))
        ) as counter:
            sums = code.concrete(work(code, counter or code.let(index, "index")) or ())
            for total, value in zip(totals, sums, strict=False):
                code.assign(total, total + ir.cast(FLOAT64, value))
        totals = totals[: len(sums)]
        if self.on_gpu:
            with code.when(ir.lt(index - THREAD_ID % WARP_SIZE, count)):
                self._give(code, index // WARP_SIZE, [warp_reduce(Op.ADD, total) for total in totals])
            self._run(name, code.finished(), blocks=_groups(count, _THREADS))
        else:
            self._give(code, task, totals)
            self._run(name, (For(task.data, ir.ZERO, _groups(count, size), code.finished(), LoopKind.PARALLEL),))
        self._filled = self._filled + _groups(count, size) if sums else self._filled

    def control(self, name: str, count: int, update: Callable[..., dict[Expr, Expr]]) -> None:
        """`update` takes the `count` sums, and gives the new value of some loads from the state."""
        code, filled, self._filled = Code(FLOAT64), self._filled, ir.ZERO
        threads = _CONTROL_THREADS if self.on_gpu and count else 1
        thread = THREAD_ID if threads > 1 else ir.ZERO
        totals = code.registers(FLOAT64, count) if count else []
        with code.loop("turn", ir.ZERO, _groups(filled - thread, threads)) as turn:
            for which, total in enumerate(totals):
                code.assign(total, total + _partial(turn * threads + thread, which))
        warps = threads // WARP_SIZE
        if warps:
            code.add(Allocate("warps", FLOAT64, ir.const(warps * count, INT64), memory=Memory.SHARED, offset=ir.ZERO))
            held = [code.let(warp_reduce(Op.ADD, total), "total") for total in totals]
            with code.when(ir.eq(thread % WARP_SIZE, 0)):
                code.add(*(Store("warps", (thread // WARP_SIZE + k * warps,), total) for k, total in enumerate(held)))
            code.add(Barrier())
            loads = [[ir.load("warps", FLOAT64, ir.const(k * warps + w)) for w in range(warps)] for k in range(count)]
            totals = [sum(row[1:], row[0]) for row in loads]
        with code.when(ir.eq(thread, 0)):
            changes = update(*(code.let(total, "total") for total in totals))
            for slot, value in [(slot, code.let(value, "new")) for slot, value in changes.items()]:
                code.assign(slot, value)
        self._run(name, code.finished(), threads, shared=warps * count * FLOAT64.bytes)

    def fold(self, pool_name: str, size: int) -> None:
        """Add up groups of rows, for the variables that have too many for one thread."""
        folds, rows = f"{pool_name}.folds", f"{pool_name}.rows"
        chunks = -(-size // self.host.chunk.lanes)

        def work(code: Code, index: Expr) -> None:
            begin, end, target = (integer(folds, index // chunks * 3 + field) for field in range(3))
            lanes, [total] = code.chunk.lanes, code.registers(code.chunk, 1)
            with code.loop("row", begin, end) as row:
                code.assign(total, total + code.chunks_at(rows, (row * chunks + index % chunks) * lanes, 1)[0])
            code.store_chunks(rows, (target * chunks + index % chunks) * lanes, [total])

        self.each(f"fold_{pool_name}", extent(folds) // 3 * chunks, work)
