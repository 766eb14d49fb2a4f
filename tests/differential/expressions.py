"""Random expressions, as source text, whose value is the same under every correct compiler.

Two things would break that. Overflow of int32 and int64 is undefined, so their products take narrow operands and their
stored values are cut down. Float arithmetic may be reordered, so floats stay small multiples of 1/16, which is exact.
"""

from dataclasses import dataclass

WRAPPING = ("u8", "u16", "u32", "u64", "i8", "i16")
WIDE_SIGNED = ("i32", "i64")
FLOATS = ("f32", "f64")
ARITHMETIC = WRAPPING + WIDE_SIGNED + FLOATS
STORAGE_ONLY = ("bool", "f16", "bf16")
COMMON = ("u8", "u8", "u16", "i16", "i32", "i32", "f32", "f32")


def bits(type_):
    return int(type_.lstrip("uibf"))


def type_text(type_):
    if type_ == "bool":
        return "hl.Bool()"
    family = {"u": "UInt", "i": "Int", "f": "Float", "bf": "BFloat"}[type_.rstrip("0123456789")]
    return f"hl.{family}({bits(type_)})"


def convert(text, source, type_):
    if source == type_:
        return text
    if type_ == "bool":
        return f"({convert(text, source, 'u8')} % 3 == 0)"
    if source in ("f16", "bf16"):
        return convert(f"hl.f32({text})", "f32", type_)
    if type_ in STORAGE_ONLY:
        return f"hl.cast({type_text(type_)}, hl.f32({convert(text, source, 'i8')}))"
    if source in FLOATS and type_ not in FLOATS:
        return f"hl.{type_}(hl.clamp({text}, {0 if type_[0] == 'u' else -128}, 127))"
    if type_ not in WRAPPING and source not in FLOATS and source != "bool" and bits(source) > 16:
        text = f"hl.i16({text})"
    return f"hl.{type_}({text})"


@dataclass(frozen=True)
class Source:
    """An input or an earlier stage."""

    name: str
    types: tuple[str, ...]
    rank: int


class Expressions:
    """Makes expressions over `axes` (the text of x, y and c, as far as there are any) and records what they read."""

    def __init__(self, random, sources, axes):
        self._random = random
        self._sources = sources
        self._axes = axes
        self.reads = set()

    def storable(self, type_, depth, must_read=()):
        """An expression that reads each of `must_read`, small enough to be summed a thousand times."""
        working = self._random.choice(COMMON) if type_ in STORAGE_ONLY else type_
        terms = [self.load(working, source) for source in must_read]
        terms += [self.value(working, depth)] if depth or not terms else []
        total = f"({' + '.join(terms)})" if len(terms) > 1 else terms[0]
        if working in FLOATS:
            total = f"hl.clamp({total}, -128, 128)"
        elif working in WIDE_SIGNED:
            total = self._random.choice([f"({total} % 30011)", f"hl.{working}(hl.i16({total}))"])
        return convert(total, working, type_)

    def value(self, type_, depth):
        if depth <= 0:
            return self._leaf(type_)
        makers = [self._additive, self._additive, self._product, self._choice, self._cast, self._stencil]
        if type_ in FLOATS:
            makers += [self._rounding]
        else:
            makers += [self._division, self._bitwise, self._fixed_point]
        return self._random.choice(makers)(type_, depth - 1)

    def condition(self, depth=0):
        choose = self._random.choice
        if depth > 0 and self._random.random() < 0.3:
            return f"({self.condition(depth - 1)} {choose('&|')} {self.condition(depth - 1)})"
        comparison = choose(["<", "<=", ">", ">=", "==", "!="])
        if self._random.random() < 0.5:
            axis = choose(self._axes)
            left = choose([axis, f"{axis} % {choose([2, 2, 3, 4])}", f"{axis} + {choose(self._axes)}"])
            return f"({left} {comparison} {choose(['0', '1', '5', 'p'])})"
        type_ = choose(COMMON)
        return f"({self.load(type_)} {comparison} {self._leaf(type_)})"

    def load(self, type_, source=None, indices=None):
        source = source or self._random.choice(self._sources)
        self.reads.add(source.name)
        text = f"{source.name}[{', '.join(indices or self._indices(source.rank))}]"
        member = self._random.randrange(len(source.types))
        return convert(f"{text}[{member}]" if len(source.types) > 1 else text, source.types[member], type_)

    def _indices(self, rank):
        axes = [self._axes[min(dimension, len(self._axes) - 1, 1)] for dimension in range(min(rank, 2))]
        if self._random.random() < 0.06:
            axes.reverse()
        indices = [self._index(axis) for axis in axes]
        if rank == 3:
            own = self._axes[2:]
            indices.append(self._random.choice([*own, *own, *own, *(f"2 - {c}" for c in own), "0", "2"]))
        return indices

    def _index(self, axis):
        shifted = self._shifted(axis)
        chance = self._random.random()
        if chance < 0.7:
            return shifted
        if chance < 0.74:
            return f"hl.clamp(hl.i32({self.load('u8')}) % 16, {self._random.randint(0, 3)}, 11)"
        return self._random.choice(
            [
                self._shifted(f"2 * ({axis})"),
                self._shifted(f"2 * ({axis})"),
                self._shifted(f"3 * ({axis})"),
                f"({shifted}) // 2",
                f"({shifted}) // 2",
                f"({shifted}) // {self._random.randint(3, 5)}",
                f"({shifted}) % {self._random.randint(2, 9)}",
                f"hl.clamp({shifted}, {self._random.randint(-3, 2)}, {self._random.randint(3, 20)})",
                f"hl.max(hl.likely({shifted}), 0)",
                f"3 - ({axis})",
                f"{axis} + p",
                f"{axis} + {self._axes[0]}",
                str(self._random.randint(0, 3)),
            ]
        )

    def _shifted(self, axis):
        offset = self._random.choice([0, 0, 0, -1, 1, -1, 1, -2, 2, 3])
        return f"{axis} {'+' if offset > 0 else '-'} {abs(offset)}" if offset else axis

    def _leaf(self, type_):
        chance = self._random.random()
        if chance < 0.75:
            return self.load(type_)
        if chance < 0.87:
            return convert(self._random.choice([*self._axes, "p"]), "i32", type_)
        return f"hl.{type_}({self._random.choice([0, 1, 2, 3, 7, 16, 100, 127])})"

    def _pair(self, type_, depth):
        return self.value(type_, depth), self.value(type_, self._random.randint(0, depth))

    def _additive(self, type_, depth):
        form = self._random.choice(["({} + {})", "({} + {})", "({} - {})", "hl.min({}, {})", "hl.max({}, {})"])
        return form.format(*self._pair(type_, depth))

    def _stencil(self, type_, depth):
        source = self._random.choice(self._sources)
        indices = self._indices(source.rank)
        along = self._random.randrange(min(source.rank, 2))
        taps = [[f"{index} + {tap}" if d == along else index for d, index in enumerate(indices)] for tap in range(3)]
        return f"({' + '.join(self.load(type_, source, tap) for tap in taps)})"

    def _product(self, type_, depth):
        if type_ in WRAPPING:
            return "({} * {})".format(*self._pair(type_, depth))
        if type_ in FLOATS:
            return f"(hl.{type_}({self.value('i8', depth)}) * 0.25 * hl.{type_}({self.value('u8', 0)}))"
        return f"(hl.{type_}({self.value('i16', depth)}) * hl.{type_}({self.value('i8', 0)}))"

    def _choice(self, type_, depth):
        # The halide module takes two bare Func references for tuples, hence the casts.
        first, second = (f"hl.{type_}({text})" if text.endswith("]") else text for text in self._pair(type_, depth))
        if self._random.random() < 0.25:
            return f"hl.mux(({self._random.choice(self._axes)}) % 3, [{first}, {second}, {self._leaf(type_)}])"
        return f"hl.select({self.condition(depth)}, {first}, {second})"

    def _cast(self, type_, depth):
        source = self._random.choice(ARITHMETIC)
        if type_ in WRAPPING and self._random.random() < 0.5:
            return f"hl.{type_}_sat({self.value(source, depth)})"
        return convert(self.value(source, depth), source, type_)

    def _rounding(self, type_, depth):
        function = self._random.choice(["floor", "ceil", "round", "trunc", "abs"])
        scale = "" if function == "abs" else " * 0.25"
        return f"hl.{function}({self.value(type_, depth)}{scale})"

    def _division(self, type_, depth):
        constants = [1, 2, 3, 4, 5, 7, 9, 10, 16, 100, 127] + ([-1, -3, -8] if type_[0] == "i" else [])
        divisor = self._leaf(type_) if self._random.random() < 0.3 else self._random.choice(constants)
        return f"({self.value(type_, depth)} {self._random.choice(['//', '%'])} {divisor})"

    def _bitwise(self, type_, depth):
        first, second = self._pair(type_, depth)
        distance = self._random.randrange(bits(type_) - 1)
        forms = [f"({first} {self._random.choice('&|^')} {second})", f"({first} >> {distance})", f"(~{first})"]
        if type_ in WRAPPING:
            count = self._random.choice(["popcount", "count_leading_zeros", "count_trailing_zeros"])
            shift = self._random.choice(["<<", ">>"])
            forms += [f"({first} << {distance})", f"hl.{count}({first})", f"({first} {shift} ({second} & 7))"]
        return self._random.choice(forms)

    def _fixed_point(self, type_, depth):
        narrow = type_ if type_ in WRAPPING else "i16"
        first, second = self._pair(narrow, depth)
        same_width = ["saturating_add", "saturating_sub", "halving_add", "halving_sub", "rounding_halving_add", "absd"]
        forms = [f"hl.{function}({first}, {second})" for function in same_width]
        forms += [f"hl.abs({first})", f"hl.rounding_shift_right({first}, hl.{narrow}({self._random.randint(1, 6)}))"]
        if bits(narrow) < 64:
            shift = self._random.choice([bits(narrow) - 1, bits(narrow), 3])
            function = self._random.choice(["mul_shift_right", "rounding_mul_shift_right"])
            forms += [f"hl.{function}({first}, {second}, {shift})", f"(hl.widening_mul({first}, {second}) >> 3)"]
            forms += [f"((hl.widening_add({first}, {second}) + 1) // 2)"]
        return convert(f"hl.{narrow}({self._random.choice(forms)})", narrow, type_)
