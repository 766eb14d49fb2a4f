"""Random loop transformations of one definition, with enough bookkeeping to keep nearly all of them legal."""

import itertools
from dataclasses import dataclass

_FACTORS = (1, 2, 2, 3, 4, 4, 5, 8, 8, 16)
_EXACT_TAILS = ("GuardWithIf",) * 4 + ("Predicate",)
_UPDATE_TAILS = (*_EXACT_TAILS, "Auto", "RoundUp", "RoundUp", "RoundUpAndBlend", "ShiftInwardsAndBlend")
_PURE_TAILS = (*_UPDATE_TAILS, "Auto", "Auto", "ShiftInwards", "ShiftInwards", "PredicateLoads", "PredicateStores")
CONCURRENT = ("parallel", "vectorize", "gpu_blocks", "gpu_threads")


@dataclass(eq=False)
class Loop:
    name: str
    is_rvar: bool = False
    size: int | None = None  # Its extent, where the compiler knows it.
    at_least: int = 1  # Its least extent in this case.
    kind: str = "serial"
    is_sealed: bool = False  # Whether its tail strategy forbids splitting it again.


class Names:
    def __init__(self):
        self.vars, self.rvars = [], []

    def fresh(self, is_rvar=False):
        names, prefix = (self.rvars, "s") if is_rvar else (self.vars, "v")
        names.append(f"{prefix}{len(names)}")
        return names[-1]


class LoopNest:
    """`loops` runs from the innermost outwards. Each transformation appends a line to `lines`."""

    def __init__(self, random, names, lines, handle, definition, output_extents=None):
        self._random, self._names, self._lines = random, names, lines
        self._definition = definition
        self._is_output = output_extents is not None
        self._is_update = ".update(" in handle
        self._blends = False
        self.handle = handle
        least = dict(zip("xyc", output_extents or (), strict=False))
        self.loops = [Loop(name, is_rvar=True) for name in definition.rvars]
        self.loops += [Loop(name, at_least=least.get(name, 1)) for name in definition.pure_vars]

    def call(self, method, *arguments):
        self._lines.append(f"{self.handle}.{method}({', '.join(map(str, arguments))})")

    def split(self, loop, factor, tails=None):
        tail = self._random.choice(tails or self._tails(loop, factor))
        self._blends |= tail.endswith("Blend")
        is_sealed = tail in ("PredicateLoads", "PredicateStores")
        inner = Loop(self._names.fresh(loop.is_rvar), loop.is_rvar, factor, factor, is_sealed=is_sealed)
        outer = Loop(self._names.fresh(loop.is_rvar), loop.is_rvar, is_sealed=is_sealed)
        outer.size, outer.at_least = loop.size and -(-loop.size // factor), -(-loop.at_least // factor)
        self.call("split", loop.name, outer.name, inner.name, factor, f"hl.TailStrategy.{tail}")
        index = self.loops.index(loop)
        self.loops[index : index + 1] = [inner, outer]
        return inner, outer

    def _tails(self, loop, factor):
        if loop.is_rvar:
            return (*_EXACT_TAILS, "Auto")
        is_nested = loop.name not in self._definition.pure_vars
        if self._is_update and (self._is_output or is_nested):
            return _EXACT_TAILS
        if self._is_output:
            return _EXACT_TAILS + (("Auto", "ShiftInwards") * 2 if loop.at_least >= factor else ())
        if is_nested:
            return (*_EXACT_TAILS, "Auto", "Auto", "ShiftInwards", "RoundUp")
        return _UPDATE_TAILS if self._is_update else _PURE_TAILS

    def fuse(self, index):
        inner, outer = self.loops[index : index + 2]
        if inner.is_rvar == outer.is_rvar and not (inner.is_sealed or outer.is_sealed):
            size = inner.size and outer.size and inner.size * outer.size
            fused = Loop(self._names.fresh(inner.is_rvar), inner.is_rvar, size, inner.at_least * outer.at_least)
            self.call("fuse", inner.name, outer.name, fused.name)
            self.loops[index : index + 2] = [fused]

    def reorder(self, order):
        if not self._definition.is_commutative:
            rvars = iter(loop for loop in self.loops if loop.is_rvar)
            order = [next(rvars) if loop.is_rvar else loop for loop in order]
        if order != self.loops:
            self.loops = order
            self.call("reorder", *(loop.name for loop in order))

    def mark(self, loop, kind):
        loop.kind = kind
        self.call(kind, loop.name)

    def reshape(self):
        for _ in range(self._random.choice([0, 0, 1, 1, 2, 2, 3])):
            chance = self._random.random()
            splittable = [loop for loop in self.loops if not loop.is_sealed]
            if chance < 0.62 and splittable:
                self.split(self._random.choice(splittable), self._random.choice(_FACTORS))
            elif chance < 0.74 and len(self.loops) > 1:
                self.fuse(self._random.randrange(len(self.loops) - 1))
            else:
                self.reorder(self._random.sample(self.loops, len(self.loops)))

    def for_cpu(self):
        if not self.loops:
            return
        pure = [loop for loop in self.loops if not loop.is_rvar]
        if pure and self._random.random() < 0.45:  # The everyday case, which chance alone would seldom make.
            self.mark(self.split(pure[0], self._random.choice([2, 4, 4, 4, 8, 8, 8, 16, 32]))[0], "vectorize")
            self.loops[self._vector_index()].is_sealed = True
            others = [loop for loop in self.loops if loop.kind == "serial" and not loop.is_sealed]
            if others and self._random.random() < 0.35:
                self.split(self._random.choice(others), self._random.choice(_FACTORS))
        else:
            self.reshape()
        self._mark_some()

    def _vector_index(self):
        return next((index for index, loop in enumerate(self.loops) if loop.kind == "vectorize"), None)

    def _mark_some(self):
        is_atomic = self._definition.is_commutative and self._random.random() < 0.3
        if is_atomic:
            self.call("atomic")
        copies = 1 if self._vector_index() is None else 2
        for loop in self.loops:
            may_race = self._blends or (loop.is_rvar and not is_atomic)
            chance = self._random.random()
            if loop.kind != "serial":
                continue
            if loop.size and loop.size <= 32 and chance < 0.4 and self._vector_index() is None:
                if not loop.is_rvar or is_atomic:
                    self.mark(loop, "vectorize")
            elif loop.size and copies * loop.size <= 8 and chance < 0.65:
                copies *= loop.size
                self.mark(loop, "unroll")
            elif chance > 0.86 and not may_race:
                self.mark(loop, "parallel")
            elif 0.78 < chance < 0.8:
                self.call("partition", loop.name, f"hl.Partition.{self._random.choice(['Never', 'Auto'])}")

    def for_gpu(self, is_kernel):
        """Give it threads, and blocks too if it is a kernel of its own."""
        spread = [loop for loop in self.loops if not loop.is_rvar][:2]
        if self._definition.is_scatter and self._random.random() < 0.6:
            self.call("atomic")
            spread = self.loops[:1]
        if not spread:
            if is_kernel:
                self.call("gpu_single_thread")
                self.loops.append(Loop("", kind="gpu_threads"))
            return
        threads, blocks, unrolled = [], [], []
        for loop in spread:
            if not loop.is_rvar and self._random.random() < 0.3:
                inner, loop = self.split(loop, self._random.choice([2, 2, 3, 4]), self._gpu_tails(loop, 4))
                unrolled.append(inner)
            factor = self._random.choice([1, 2, 3, 4, 4, 8, 8])
            inner, outer = self.split(loop, factor, self._gpu_tails(loop, factor))
            threads.append(inner)
            blocks += [outer] if is_kernel else []
        serial = [loop for loop in self.loops if loop not in itertools.chain(threads, blocks, unrolled)]
        self.reorder(unrolled + serial + threads + blocks)
        for index, loop in enumerate(unrolled):
            self.mark(loop, self._random.choice(["unroll", "unroll" if index else "vectorize"]))
        for kind, loops in (("gpu_threads", threads), ("gpu_blocks", blocks)):
            for loop in loops:
                self.mark(loop, kind)

    def _gpu_tails(self, loop, factor):
        return [tail for tail in self._tails(loop, factor) if not tail.startswith("Predicate") and "Blend" not in tail]

    def specialize(self):
        condition = self._random.choice(["p > 0", "p == 1", "p % 2 == 0"])
        line = f"{self.handle}.specialize({condition})"
        first = self.loops[0] if self.loops else None
        is_plain = all(loop.kind in ("serial", "parallel") and not loop.is_sealed for loop in self.loops)
        if first and is_plain and first.kind == "serial" and not first.is_rvar:
            line += f".{self._random.choice(['vectorize', 'unroll'])}({first.name}, 4, hl.TailStrategy.GuardWithIf)"
        self._lines.append(line)
