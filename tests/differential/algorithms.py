"""Random algorithms: inputs with boundary conditions, then a graph of stages of several kinds."""

from dataclasses import dataclass, field

from tests.differential.expressions import (
    ARITHMETIC,
    COMMON,
    FLOATS,
    STORAGE_ONLY,
    WRAPPING,
    Expressions,
    Source,
    type_text,
)

AXES = ("x", "y", "c")
BOUNDARIES = ("repeat_edge", "repeat_edge", "repeat_image", "mirror_image", "mirror_interior", "constant_exterior")


@dataclass
class Definition:
    pure_vars: list[str]
    reads: set[str]
    rvars: list[str] = field(default_factory=list)
    is_commutative: bool = False  # Whether its reduction may run in any order.
    is_scatter: bool = False


@dataclass
class Stage:
    name: str
    types: tuple[str, ...]
    rank: int
    definitions: list[Definition] = field(default_factory=list)
    reads_indirectly: bool = False  # Through the anonymous Func of an inline reduction.


class Algorithm:
    def __init__(self, random):
        self._random = random
        self._sources = []
        self._domains = 0
        self.lines = ['p = hl.Param(hl.Int(32), "p")']
        self.inputs = {}  # The rank of each, and whether a boundary condition lets it have any size.
        self.stages = []
        for index in range(random.choice([1, 1, 1, 2])):
            self._add_input(f"in{index}")
        unread = list(self._sources)
        count = random.choice([1, 2, 2, 2, 2, 3, 3, 3, 4])
        for index in range(count):
            is_output = index == count - 1
            is_sibling = not is_output and index > 0 and random.random() < 0.25
            stage = self._add_stage(f"f{index}", [] if is_sibling else unread, is_output, is_sibling)
            unread = [*(unread if is_sibling else []), Source(stage.name, stage.types, stage.rank)]
            self._sources.append(unread[-1])
        self.lines.append(f"output = {self.stages[-1].name}")

    def _type(self, *others):
        """Often the type of the stage before, as in real programs."""
        previous = [type_ for source in self._sources[-1:] for type_ in source.types if type_ in ARITHMETIC]
        return self._random.choice([*COMMON, *ARITHMETIC, *others, *previous * 12])

    def _add_input(self, name):
        type_, rank = self._type("bool", "f16"), self._random.choice([2, 2, 2, 3])
        self.lines.append(f'{name} = hl.ImageParam({type_text(type_)}, {rank}, "{name}")')
        has_boundary = self._random.random() < 0.55
        self.inputs[name] = (rank, has_boundary)
        if has_boundary:
            boundary = self._random.choice(BOUNDARIES)
            exterior = f", hl.cast({type_text(type_)}, 1)" if boundary == "constant_exterior" else ""
            self.lines.append(f"{name}b = hl.BoundaryConditions.{boundary}({name}{exterior})")
        self._sources.append(Source(f"{name}b" if has_boundary else name, (type_,), rank))

    def _add_stage(self, name, must_read, is_output, is_sibling):
        kinds = [self._pure] * 6 + [self._tuple, self._reduction, self._reduction, self._inline_reduction, self._redo]
        if not is_output:
            kinds += [self._scan, self._scan, self._histogram, self._histogram, self._argmin, self._scatter]
        rank = self._random.choice([2, 2, 2, 2, 2, 2, 3, 3, 1])
        stage = Stage(name, (self._type(),), rank)
        self.lines.append(f'{name} = hl.Func("{name}")')
        sources = self._sources
        if is_sibling:  # It shares no work with the stage before it, so the two can be computed together.
            self._sources, stage.rank, kinds = sources[:-1], self.stages[-1].rank, [self._pure]
        self._random.choice(kinds)(stage, must_read, is_output)
        self._sources = sources
        self.stages.append(stage)
        return stage

    def _expressions(self, axes):
        return Expressions(self._random, self._sources, list(axes))

    def _depth(self):
        return self._random.choice([0, 1, 1, 1, 2, 2])

    def _define(self, stage, indices, operator, value, expressions, **facts):
        self.lines.append(f"{stage.name}[{', '.join(indices)}] {operator} {value}")
        stage.definitions.append(Definition([index for index in indices if index in AXES], expressions.reads, **facts))

    def _domain(self, rank, extents=(1, 2, 3, 3, 4, 5, 8), where=()):
        """Declares an RDom, perhaps with a predicate that may use the variables `where`, and returns its variables."""
        name = f"r{self._domains}"
        self._domains += 1
        ranges = [f"({self._random.randint(-2, 1)}, {self._random.choice([*extents, 'p + 3'])})" for _ in range(rank)]
        self.lines.append(f'{name} = hl.RDom([{", ".join(ranges)}], "{name}")')
        rvars = [f"{name}.{axis}" for axis in "xy"[:rank]]
        if where is not None and self._random.random() < 0.3:
            first, other = rvars[0], self._random.choice([*rvars[1:], *where, "p"])
            predicates = [f"{first} <= {other}", f"({first} + {other}) % 2 == 0", f"{first} * {first} + {other} < 6"]
            self.lines.append(f"{name}.where({self._random.choice(predicates)})")
        return rvars

    def _initial(self, stage, must_read=(), depth=0):
        axes = AXES[: stage.rank]
        expressions = self._expressions(axes)
        values = [expressions.storable(type_, depth, must_read) for type_ in stage.types]
        self._define(stage, axes, "=", values[0] if len(values) == 1 else f"({', '.join(values)})", expressions)

    def _pure(self, stage, must_read, is_output):
        stage.types = (self._type(*(("bool",) if is_output else STORAGE_ONLY)),)
        self._initial(stage, must_read, self._depth())

    def _tuple(self, stage, must_read, is_output):
        stage.types = (self._type(), self._type())
        self._initial(stage, must_read, 1)

    def _window(self, stage, rvars):
        """Expressions that slide the domain over the stage's own position."""
        axes = list(AXES[: stage.rank])
        for index, rvar in enumerate(rvars):
            axes[min(index, stage.rank - 1)] += f" + {rvar}"
        return self._expressions(axes)

    def _term(self, stage, expressions, must_read, rvars):
        """It names the domain, so that the definition always has one."""
        term = expressions.storable(stage.types[0], self._random.randint(0, 1), must_read)
        return f"({term} + hl.{stage.types[0]}({' + '.join(rvars)} + 4))"

    def _reduction(self, stage, must_read, is_output):
        self._initial(stage)
        axes = AXES[: stage.rank]
        rvars = self._domain(self._random.randint(1, 2), where=axes[:1])
        expressions = self._window(stage, rvars)
        term, own = self._term(stage, expressions, must_read, rvars), f"{stage.name}[{', '.join(axes)}]"
        forms = [("+=", term), ("+=", term), ("=", f"hl.min({own}, {term})"), ("=", f"hl.max({own}, {term})")]
        is_ordered = stage.types[0] in WRAPPING and self._random.random() < 0.25
        operator, value = ("=", f"{own} * 3 + {term}") if is_ordered else self._random.choice(forms)
        self._define(stage, axes, operator, value, expressions, rvars=rvars, is_commutative=not is_ordered)

    def _inline_reduction(self, stage, must_read, is_output):
        rvars = self._domain(self._random.randint(1, 2), where=None)
        expressions = self._window(stage, rvars)
        term = self._term(stage, expressions, must_read, rvars)
        function = self._random.choice(["sum", "sum", "minimum", "maximum", "argmin", "argmax"])
        value, stage.reads_indirectly = f"hl.{function}({term})", True
        if function.startswith("arg"):
            stage.types, value = ("i32",), f"{value}[0]"
        self._define(stage, AXES[: stage.rank], "=", value, expressions)

    def _argmin(self, stage, must_read, is_output):
        stage.types = (stage.types[0], "i32")
        self._initial(stage)
        axes, rvars = AXES[: stage.rank], self._domain(1)
        expressions = self._window(stage, rvars)
        term, own = self._term(stage, expressions, must_read, rvars), f"{stage.name}[{', '.join(axes)}]"
        self.lines.append(f"term = {term}")
        value = f"(hl.min(term, {own}[0]), hl.select(term < {own}[0], {rvars[0]} + 0, {own}[1] + 0))"
        self._define(stage, axes, "=", value, expressions, rvars=rvars)

    def _redo(self, stage, must_read, is_output):
        """Updates with no domain: of every point, or of one row or column."""
        self._initial(stage, must_read, 1)
        for _ in range(self._random.randint(1, 2)):
            indices = list(AXES[: stage.rank])
            if stage.rank > 1 and not is_output and self._random.random() < 0.5:
                indices[self._random.randrange(2)] = str(self._random.randint(0, 2))
            expressions = self._expressions(index if index in AXES else f"hl.i32({index})" for index in indices)
            self._define(stage, indices, "+=", expressions.storable(stage.types[0], 1), expressions)

    def _scan(self, stage, must_read, is_output):
        self._initial(stage, must_read)
        along = self._random.randrange(min(stage.rank, 2))
        [rvar] = self._domain(1, extents=(4, 9, 16))
        position, step = self._random.choice([(rvar, " - 1"), (f"9 - {rvar}", " + 1")])
        indices = [position if index == along else axis for index, axis in enumerate(AXES[: stage.rank])]
        previous = f"{stage.name}[{', '.join(index + step if index == position else index for index in indices)}]"
        expressions = self._expressions(indices)
        value = f"{previous} + {expressions.storable(stage.types[0], 0)}"
        self._define(stage, indices, "=", value, expressions, rvars=[rvar])

    def _histogram(self, stage, must_read, is_output):
        stage.rank = min(stage.rank, 2)
        stage.types = (self._random.choice(("i32", "i32", "u32", "u16", "u8", "u64", *FLOATS)),)
        self._initial(stage)
        rvars = self._domain(3 - stage.rank, extents=(3, 8, 13))
        expressions = self._expressions([*rvars, "y"][:2])
        bin_ = f"hl.i32({expressions.storable('u8', 0, must_read)} + hl.u8({' + '.join(rvars)})) % 8"
        weight = self._random.choice([f"hl.{stage.types[0]}(1)", None]) or expressions.storable(stage.types[0], 0)
        indices = [bin_, "y"][: stage.rank]
        self._define(stage, indices, "+=", weight, expressions, rvars=rvars, is_commutative=True, is_scatter=True)

    def _scatter(self, stage, must_read, is_output):
        self._initial(stage, must_read)
        [rvar] = self._domain(1)
        indices = [self._random.choice([f"2 * {rvar}", f"{rvar} // 2", f"{rvar} + p"]), *AXES[1 : stage.rank]]
        expressions = self._expressions([rvar, *indices[1:]])
        self._define(stage, indices, "=", expressions.storable(stage.types[0], 1), expressions, rvars=[rvar])
