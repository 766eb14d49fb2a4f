"""Random schedules: where each stage is computed and stored, from the output back to the inputs."""

from collections import defaultdict
from dataclasses import dataclass, replace

from tests.differential.algorithms import AXES, Definition, Stage
from tests.differential.loop_nests import CONCURRENT, Loop, LoopNest, Names


@dataclass(frozen=True)
class Site:
    func: str
    loop: Loop

    def __str__(self):
        return f"{self.func}, {self.loop.name}"


def _shared_prefix(chains):
    shared = []
    for sites in zip(*chains, strict=False):
        if any(site != sites[0] for site in sites):
            break
        shared.append(sites[0])
    return shared


class Schedule:
    def __init__(self, random, algorithm, output_extents, gpu):
        self._random, self._gpu = random, gpu
        self._uses = defaultdict(list)  # For each name, the loops around each of its uses, outermost first.
        self._readers = defaultdict(set)
        self._hidden_readers = {stage.name for stage in algorithm.stages if stage.reads_indirectly}
        self.names = Names()
        self.lines = []
        *producers, output = algorithm.stages
        self._transform(output, [], output_extents)
        while producers:
            stage = producers.pop()
            if producers and self._fusable(stage, producers[-1]) and random.random() < 0.6:
                self._compute_together(stage, producers.pop())
            else:
                self._place(stage)
        for name, (rank, has_boundary) in algorithm.inputs.items():
            if not has_boundary and self._uses[name] and random.random() < 0.2:
                self._stage_input(name, rank)

    def _record(self, stage, definition, chain):
        for name in sorted(definition.reads):
            self._uses[name].append(chain)
            self._readers[name].add(stage.name)

    def _place(self, stage):
        if self._random.random() < 0.12:
            self._wrap(stage)
        if self._random.random() < (0.25 if len(stage.definitions) == 1 else 0.1):
            for definition in stage.definitions:
                for chain in self._uses[stage.name]:
                    self._record(stage, definition, chain)
        else:
            self._transform(stage, self._choose_site(stage))

    def _wrap(self, stage):
        name, readers = f"{stage.name}w", sorted(self._readers[stage.name])
        may_name_readers = not self._hidden_readers.intersection(readers)
        if may_name_readers and len(readers) > 1 and self._random.random() < 0.5:
            self.lines += [f"{name} = {stage.name}.clone_in({readers[0]})", f"{name}.compute_root()"]
            self._transform(replace(stage, name=name), [])
            self._uses[stage.name].append([])
            return
        wrapper = Stage(name, stage.types, stage.rank, [Definition(list(AXES[: stage.rank]), {stage.name})])
        consumers = f"[{', '.join(readers)}]" if may_name_readers and self._random.random() < 0.5 else ""
        self.lines.append(f"{name} = {stage.name}.in_({consumers})")
        self._uses[name] = self._uses.pop(stage.name)
        self._transform(wrapper, self._choose_site(wrapper))

    def _stage_input(self, name, rank):
        wrapper = Stage(f"{name}w", (), rank, [Definition([f"hl._{index}" for index in range(rank)], set())])
        self.lines.append(f"{wrapper.name} = {name}.in_()")
        self._uses[wrapper.name] = self._uses[name]
        self._transform(wrapper, self._choose_site(wrapper))

    def _choose_site(self, stage):
        """Places the stage, and returns the loops around it."""
        shared = _shared_prefix(self._uses[stage.name])
        depths = [depth for depth in range(len(shared) + 1) if self._may_compute_in(shared, depth)]
        depth = self._random.choice(depths + depths[1:])
        chain = shared[:depth]
        self._at(stage, "compute", chain)
        if chain and not self._gpu:
            self._choose_storage(stage, chain)
        self._choose_layout(stage)
        return chain

    def _may_compute_in(self, shared, depth):
        kinds = [site.loop.kind for site in shared]
        if "vectorize" in kinds[:depth] or (depth and not shared[depth - 1].loop.name):
            return False
        # Between two block loops, or two thread loops, there is no memory to put it in.
        return not (0 < depth < len(kinds) and kinds[depth - 1] == kinds[depth] and kinds[depth].startswith("gpu"))

    def _at(self, stage, verb, chain):
        root = "hoist_storage_root()" if verb == "hoist_storage" else f"{verb}_root()"
        at = verb if verb == "hoist_storage" else f"{verb}_at"
        self.lines.append(f"{stage.name}.{at}({chain[-1]})" if chain else f"{stage.name}.{root}")

    def _choose_storage(self, stage, chain):
        outermost = max((depth + 1 for depth, site in enumerate(chain) if site.loop.kind in CONCURRENT), default=0)
        depth = len(chain)
        if outermost < depth and self._random.random() < 0.5:
            depth = self._random.randrange(outermost, depth)
            self._at(stage, "store", chain[:depth])
            if stage.types and self._random.random() < 0.2:
                axis = self._random.choice(AXES[: min(stage.rank, 2)])
                self.lines.append(f"{stage.name}.fold_storage({axis}, {self._random.choice([8, 12, 16, 32, 64])})")
        if outermost < depth and self._random.random() < 0.25:
            self._at(stage, "hoist_storage", chain[: self._random.randrange(outermost, depth)])
        if self._random.random() < 0.1:
            self.lines.append(f"{stage.name}.store_in(hl.MemoryType.{self._random.choice(['Stack', 'Heap'])})")

    def _choose_layout(self, stage):
        axes = stage.definitions[0].pure_vars
        axis, multiple = self._random.choice(axes), self._random.choice([2, 3, 4, 8])
        options = [
            f"align_storage({axis}, {multiple})",
            f"align_bounds({axis}, {multiple})",
            f"align_bounds({axis}, {multiple}, 1)",
            f"align_extent({axis}, {multiple})",
            f"bound_extent({axis}, {self._random.choice([12, 40, 80])})",
            f"bound_storage({axis}, 200)",
        ]
        if stage.rank > 1:
            options += [f"reorder_storage({', '.join(self._random.sample(axes, len(axes)))})"] * 2
        if self._random.random() < 0.3:
            option = self._random.choice(options)
            if not (axis == "c" and option.startswith(("align_bounds", "align_extent", "bound_extent"))):
                self.lines.append(f"{stage.name}.{option}")

    def _transform(self, stage, chain, output_extents=None):
        if output_extents and self._random.random() < 0.15:
            dimension = self._random.randrange(stage.rank)
            self.lines.append(f"{stage.name}.bound({AXES[dimension]}, MINS[{dimension}], EXTENTS[{dimension}])")
        on_cpu = not self._gpu or (not chain and self._random.random() < 0.1)
        for index, definition in enumerate(stage.definitions):
            handle = f"{stage.name}.update({index - 1})" if index else stage.name
            if definition.is_commutative and not self._gpu and self._random.random() < 0.3:
                definition = self._factor(stage, handle, definition)
            nest = LoopNest(self._random, self.names, self.lines, handle, definition, output_extents)
            kinds = {site.loop.kind for site in chain}
            if "gpu_threads" in kinds:
                nest.reshape()
            elif "gpu_blocks" in kinds or not on_cpu:
                nest.for_gpu(is_kernel="gpu_blocks" not in kinds)
            else:
                nest.for_cpu()
            if not chain and self._random.random() < 0.1:
                nest.specialize()
            self._prefetch(nest, definition)
            self._record(stage, definition, chain + [Site(stage.name, loop) for loop in reversed(nest.loops)])

    def _prefetch(self, nest, definition):
        inputs = sorted(name for name in definition.reads if name.startswith("in") and not name.endswith("b"))
        if inputs and nest.loops and not self._gpu and self._random.random() < 0.04:
            nest.call("prefetch", inputs[0], nest.loops[-1].name, nest.loops[-1].name, 2)

    def _factor(self, stage, handle, definition):
        """Moves all of a reduction but one variable into a new Func. Returns the merging that remains."""
        rvars = list(definition.rvars)
        if len(rvars) == 1 or self._random.random() < 0.3:
            inner, outer = self.names.fresh(is_rvar=True), self.names.fresh(is_rvar=True)
            self.lines.append(f"{handle}.split({rvars[0]}, {outer}, {inner}, {self._random.choice([2, 3, 4])})")
            rvars[:1] = [inner, outer]
        kept, var, name = self._random.choice(rvars), self.names.fresh(), f"{stage.name}r"
        self.lines.append(f"{name} = {handle}.rfactor({kept}, {var})")
        self.lines.append(f"{name}.compute_root()")
        way = self._random.choice([f"parallel({var})", f"vectorize({var})", None])
        if way:
            self.lines.append(f"{name}.update(0).{way}")
        self._record(replace(stage, name=name), definition, [])
        self._hidden_readers.add(name)
        return Definition(list(AXES[: stage.rank]), set(), [kept], is_commutative=True)

    def _fusable(self, later, earlier):
        are_pure = len(later.definitions) == len(earlier.definitions) == 1
        are_independent = earlier.name not in later.definitions[0].reads
        return not self._gpu and are_pure and are_independent and later.rank == earlier.rank

    def _compute_together(self, later, earlier):
        shared = _shared_prefix(self._uses[later.name] + self._uses[earlier.name])
        chain = shared[: self._random.choice([d for d in range(len(shared) + 1) if self._may_compute_in(shared, d)])]
        level = self._random.choice(AXES[: later.rank])
        outer, inner = self.names.fresh(), self.names.fresh()
        split = self._random.choice([None, f"split({level}, {outer}, {inner}, {self._random.choice([2, 3, 4])})"])
        is_vectorized = level != "x" and self._random.random() < 0.5
        for stage in (later, earlier):
            self._at(stage, "compute", chain)
            self.lines += [f"{stage.name}.{split}"] if split else []
            self.lines += [f"{stage.name}.vectorize(x, 4)"] if is_vectorized else []
            self._record(stage, stage.definitions[0], chain)
        first, second = self._random.sample([later.name, earlier.name], 2)
        alignment = self._random.choice(["Auto", "AlignStart", "AlignEnd", "NoAlign"])
        self.lines.append(
            f"{first}.compute_with({second}, {outer if split else level}, hl.LoopAlignStrategy.{alignment})"
        )
