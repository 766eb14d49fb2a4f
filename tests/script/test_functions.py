"""What compiled functions compute, beside what Python does with the same source."""

import itertools
import math
import operator
import subprocess

import numpy as np
import pytest

import forgeline as fl
from forgeline.abi.codes import ErrorCode
from forgeline.ir.verifier import verify
from forgeline.lang import registry
from forgeline.lang.definition import Definition
from forgeline.lang.target import compiler_target
from forgeline.lower.passes import run_passes
from tests.support.platforms import program
from tests.support.scripts import load

HOST = compiler_target("host", "")
OPERATORS = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "&": operator.and_,
    "^": operator.xor,
    "<": operator.lt,
}


def wrapped(value, dtype):
    limits = np.iinfo(dtype)
    return (int(value) - limits.min) % (1 << limits.bits) + limits.min


@pytest.mark.parametrize("dtype", ["int32", "int64", "uint32"])
def test_integers_wrap_and_divide_as_in_python(dtype):
    results = [*(f"a {symbol} b" for symbol in OPERATORS), "a << (b & 127)", "a >> (b & 127)", "-a", "abs(a)", "a ** 3"]
    apply = load(f"""
        T = Annotated[int, np.{dtype}]
        @fl.function
        def apply(a: T, b: T) -> tuple[{"T, " * len(results)}]:
            return {", ".join(results)}
    """).apply
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    edges = [value for value in (low, low + 1, -7, -1, 1, 2, 31, 32, 65, high - 1, high) if low <= value and value]
    for a, b in itertools.product([0, *edges], edges):
        assert apply(a, b) == tuple(wrapped(value, dtype) for value in apply.py_func(a, b)), (a, b)


def test_small_elements_are_promoted_as_in_c_and_mixed_signs_compare_by_value():
    mix = load("""
        @fl.function
        def mix(a: Annotated[Tensor, InOut(fl.UInt(8), "2")], u: Annotated[int, fl.UInt(32)], i: int):
            total = a[0] + a[1]
            a[0] += a[1]
            return total, a[1] - a[0] * 2, i < u, u == i
    """).mix
    data = np.array([200, 100], np.uint8)
    assert mix(data, 2**32 - 1, -1) == (300, 12, True, False)
    assert data.tolist() == [44, 100]


def test_floats_and_math_follow_python():
    calls = "a / b, a // b, a % b, a ** 2, abs(a) ** b, math.floor(a), round(a), int(a), math.hypot(a, b), max(a, b, 1)"
    calls += ", math.copysign(a, b), math.atan2(a, b), math.log(abs(a), 3), math.sin(a * math.pi), math.gcd(int(a), 6)"
    calls += ", math.log1p(abs(a) * 1e-17) * 1e17, math.log1p(abs(b))"
    apply = load(f"""
        Double = Annotated[float, fl.Float(64)]
        @fl.function
        def apply(a: Double, b: Double):
            return {calls}
    """).apply
    for a, b in itertools.product([-7.5, -0.3, 1.0, 2.5, 1e3], [-2.0, 0.1, 3.25]):
        assert apply(a, b) == pytest.approx(apply.py_func(a, b), rel=1e-12, abs=1e-12), (a, b)


PROGRAMS = {
    "tuples, tables and helpers": """
        WEIGHTS = np.arange(12, dtype=np.int16).reshape(3, 4)
        STEPS = ((0, 1), (1, 0), (-1, 2))
        twice = lambda x: 2 * x
        def split(x, by=3):
            if x < 0:
                return 0, 0.5
            return divmod(x, by)[1], x / by
        @fl.function
        def main(data: Ints, k: int):
            pair, total = (k, 1), 0
            for dx, dy in STEPS:
                pair = pair[1] + dx, pair[0] * dy
                total += WEIGHTS[dx, k % 4] + STEPS[k % 3][1] + pair[k & 1] + 2 ** (k & 3)
            whole, part = split(twice(k), by=4)
            return total, whole, part, pair == (1, 2), k in (1, 5, -3)
    """,
    "iterators": """
        def evens(data):
            for x in data:
                if x % 2 == 0:
                    yield x
        @fl.function
        def main(data: Ints, k: int) -> int:
            total = 0
            for i, (a, b) in enumerate(zip(data, reversed(data[1:])), start=k):
                total += i * a - b
            for i, x in enumerate(evens(data)):
                for y in evens(data[:k]):
                    total += i + x * y
            for i in reversed(range(k, 9, 2)):
                total = 2 * total + i
            return total
    """,
    "reductions": """
        def above(data, k):
            for x in data:
                if x > k:
                    yield x - k
        @fl.function
        def main(data: Ints, k: int):
            halves = np.array([k, 2, 3], np.float32)
            return sum(above(data, k)), sum(halves, 0.5), min(data), max(data[2:]), any(above(data, k)), all(data[:k])
    """,
    "local arrays and slices": """
        @fl.function
        def main(data: Ints, k: int) -> int:
            (n,) = data.shape
            grid = np.zeros((3, n + 1), np.int32)
            seen = [0] * 4
            grid[1, 1:] = data
            row = grid[1]
            row[2:] = row[:-2]
            row[:-1] = row[1:]
            grid[..., k:] = 7
            total = 0
            for i in range(len(grid.T)):
                seen[i % 4] += grid.T[i, 1]
                total = 3 * total + seen[-1 - i % 3] + grid[-1][i]
            return total
    """,
    "a loop's variable after it": """
        @fl.function
        def main(data: Ints, k: int) -> int:
            for i in range(6):
                last = data[i]
                if last > k:
                    break
            for j in range(len(data)):
                if data[j] == k:
                    break
            else:
                j = -1
            return 100 * i + 10 * j + last
    """,
    "recursion and calls that are not inlined": """
        @fl.function(inline=False)
        def extremes(data: Ints) -> tuple[int, int]:
            if len(data) == 1:
                return data[0], data[0]
            (a, b), (c, d) = extremes(data[: len(data) // 2]), extremes(data[len(data) // 2 :])
            return min(a, c), max(b, d)
        @fl.function
        def is_even(n: int) -> bool:
            return n == 0 or is_odd(n - 1)
        @fl.function
        def is_odd(n: int) -> bool:
            return n != 0 and is_even(n - 1)
        @fl.function
        def main(data: Ints, k: int):
            return *extremes(data), is_even(abs(k))
    """,
}


@pytest.mark.parametrize("source", PROGRAMS.values(), ids=PROGRAMS)
def test_a_program_gives_what_python_does(source):
    main = load(source).main
    plain = load(source.replace("@fl.function(inline=False)", "").replace("@fl.function", "")).main
    data = np.array([4, -3, 8, 5, 0, 6], np.int32)
    for k in (-3, 0, 1, 5, 8):
        assert main(data, k) == plain(data, k)
    definition = main._fl_entry.define(HOST)
    assert Definition.loads(*definition.dumps()) == definition
    verify(run_passes(definition.lower("main")))


def test_each_failure_has_its_code_and_says_what_failed():
    risky = load("""
        @fl.function
        def risky(data: Ints, other: Ints, i: int, divisor: int = 1) -> int:
            assert i != 99, f"i is {i}"
            return risky(data, other, i) if i == 50 else data[i] // divisor
    """).risky.compile_to_callable()
    data = np.arange(4, dtype=np.int32)
    failures = [
        ((data, data, 4), ErrorCode.OUT_OF_BOUNDS, "index 4 is out of range for data, of size 4"),
        ((data, data, -5), ErrorCode.OUT_OF_BOUNDS, "index -5"),
        ((data, data, 0, 0), ErrorCode.ZERO_DIVISOR, "division by zero"),
        ((data, data, 99), ErrorCode.REQUIREMENT_FAILED, "assertion failed: i is 99"),
        ((data, data, 50), ErrorCode.TOO_DEEP, "nested more than 1000 deep"),
        (
            (data, data[1:], 0),
            ErrorCode.CONSTRAINT_VIOLATED,
            "other has size 3, but must have size 4, which is n in data",
        ),
    ]
    for arguments, code, message in failures:
        with pytest.raises(fl.ForgelineError, match=message) as failure:
            risky(*arguments)
        assert failure.value.code == code
    assert risky(data, data, i=-1) == 3


def test_an_array_whose_size_would_wrap_is_refused():
    cube = load("""
        @fl.function
        def cube(n: int) -> int:
            return np.ones((n, n, n), np.uint8)[n - 1, 0, 0]
    """).cube
    assert cube(3) == 1
    with pytest.raises(fl.ForgelineError, match="over the limit"):
        cube(1 << 22)


SCALE = """
    @fl.alias(scale_bytes={"a.type": "uint8", "taps": 2})
    @fl.function(abi_tags=["v2"], noalias=False)
    def scale(a: Annotated[Tensor, In(None, "n taps")], out: Annotated[Tensor, Out(float, "n", zero=True)], by: float,
              *, taps: int = 3, relu: bool = False) -> None:
        "Sum and scale."
        for i in range(a.shape[0]):
            for tap in range(taps):
                out[i] += by * a[i, tap]
            if relu:
                out[i] = max(out[i], 0)
"""


def test_keyword_only_arguments_and_open_types_are_params():
    scale = load(SCALE).scale
    a, out = np.array([[1, 2], [-3, -4]], np.int16), np.ones(2, np.float32)
    scale.compile_to_callable(generator_params={"a.type": "int16", "taps": "2", "relu": "true"})(a, out, 0.5)
    assert out.tolist() == [1.5, 0]
    with pytest.raises(fl.ForgelineError, match="must have size 3, which is the param taps"):
        scale(a, out, 1.0)
    with pytest.raises(fl.ForgelineError, match=r"needs the param a\.type"):
        scale.compile_to_callable()
    with pytest.raises(fl.ForgelineError, match="did you mean 'relu'"):
        scale.compile_to_callable(generator_params={"rely": True})
    with pytest.raises(fl.ForgelineError, match=r"needs the param a\.type"):
        scale.compile_to_callable(generator_params={"unrolling": 4})  # It may be a tunable.


def test_arrays_may_overlap_only_without_noalias():
    source = """
        @fl.function(noalias=False)
        def shift(a: Ints, b: Annotated[Tensor, Out(int, "n")]) -> None:
            for i in range(len(a)):
                b[i] = a[i] + 1
    """
    data = np.zeros(100, np.int32)
    load(source).shift(data[:-1], data[1:])
    assert data.tolist() == list(range(100))
    with pytest.raises(fl.ForgelineError, match="overlaps"):
        load(source.replace("False", "True")).shift(data[:-1], data[1:])


def test_a_definition_is_the_same_after_comments_are_added():
    texts = [
        load(source).scale._fl_entry.define(HOST, {"a.type": "uint8"}).dumps()[0]
        for source in (SCALE, SCALE.replace("        for i", "        # Each row.\n\n        for i"))
    ]
    assert texts[0] == texts[1]


def test_a_descriptor_names_the_function_and_its_symbols():
    descriptor = load(SCALE.replace("None, ", "fl.Int(16), ")).scale.descriptor
    assert (descriptor.qualified_name, descriptor.doc, descriptor.result_type) == ("scale", "Sum and scale.", None)
    assert descriptor.argument_names == ("a", "out", "by")
    assert descriptor.argument_types == ("int16[2]", "float32[1]", "float32")
    assert (descriptor.inline, descriptor.noalias, descriptor.c_symbol) == (True, False, "scale")
    readable = subprocess.check_output([program("c++filt"), descriptor.body_symbol], text=True)
    assert readable.startswith("scale[abi:v2]") and readable.endswith("(Buffer<short, 2>, Buffer<float, 1>, float)\n")


PIPELINE = """
    @fl.generator(name="offset")
    class Offset:
        by = fl.GeneratorParam(1)
        source = fl.InputBuffer(None, 1)
        def configure(self):
            self.add_output("descriptor", fl.OutputBuffer(int, 1))
        def generate(self):
            x = fl.Var("x")
            self.descriptor[x] = self.source[x + self.by]
    offset = fl.function(Offset)
    @fl.function
    def main(data: Ints, n: int) -> int:
        shifted = np.zeros(n, np.int32)
        offset(data, shifted, by=2)
        offset(data[1:], descriptor=shifted[:1])
        return sum(shifted)
"""


def test_a_function_calls_a_pipeline_with_params_and_passes_on_its_error():
    main, data = load(PIPELINE).main, np.array([1, 20, 300, 4000, 50000], np.int32)
    assert main(data, 3) == main.py_func(data, 3) == 54300
    with pytest.raises(fl.ForgelineError, match="offset: Input buffer source is accessed at 5") as failure:
        main(data, 4)
    assert failure.value.code == ErrorCode.OUT_OF_BOUNDS


def test_a_descriptor_finds_its_function_and_a_pipeline_has_one_too():
    descriptor = load(PIPELINE).Offset.descriptor
    assert (descriptor.qualified_name, descriptor.argument_types) == ("Offset", ("?[1]",))
    with registry.fresh_job():
        from generators.fractal import mandelbrot
    assert mandelbrot.escape_time.descriptor.lookup_module() is mandelbrot
    assert mandelbrot.Mandelbrot.descriptor.lookup_function() is mandelbrot.Mandelbrot


def test_a_function_calls_c():
    length = load("""
        strnlen = fl.extern("strnlen", fl.UInt(64), [fl.Handle(), fl.UInt(64)])
        @fl.function
        def length(text: Annotated[Tensor, In(fl.UInt(8), "n")]) -> int:
            return strnlen(text[1:], len(text) - 1)
    """).length
    assert length(np.frombuffer(b"\0four\0more", np.uint8)) == 4


def test_a_function_without_loops_is_an_expression_with_bounds():
    fold = load("""
        @fl.function
        def fold(x: int, *, top: int = 9) -> tuple[int, float]:
            if x > top:
                x = top
            return max(x, 0), math.sqrt(abs(x))
    """).fold
    x, table = fl.Var("x"), fl.Buffer(np.arange(10, 16, dtype=np.float32))
    index, root = fold(x - 2, top=5)
    f = fl.Func("f")
    f[x] = table[fl.clamp(index, 0, 5)] + root
    expected = [10 + max(min(x - 2, 5), 0) + math.sqrt(abs(min(x - 2, 5))) for x in range(12)]
    assert np.asarray(f.realize([12])) == pytest.approx(expected)


@pytest.mark.parametrize("target", ["host", "host-cuda_emulated"])
def test_a_failure_inside_a_pipeline_fails_the_pipeline(target):
    pick = load("""
        @fl.function
        def pick(x: int) -> int:
            return (5, 6, 7)[x] if x > 0 else 0
    """).pick
    x, xi, f = fl.Var("x"), fl.Var("xi"), fl.Func("f")
    f[x] = pick(x - 5)
    f.gpu_tile(x, xi, 4) if "cuda" in target else f.vectorize(x, 4)
    assert np.asarray(f.realize([8], fl.Target(target))).tolist() == [0, 0, 0, 0, 0, 0, 6, 7]
    with pytest.raises(fl.ForgelineError):
        np.asarray(f.realize([12], fl.Target(target)))


def test_a_tuple_is_an_argument_whose_members_are_exported_one_by_one():
    names = load("""
        @fl.function(inline=False)
        def weigh(box: tuple[tuple[int, int], float], extra: tuple[int, int] = (0, 1), *, power: int = 1) -> float:
            (width, height), density = box
            return (width * height + extra[1]) * density**power

        @fl.stream
        def sides(size: tuple[int, int]) -> Iterator[float]:
            for side in size:
                yield weigh(((side, 2), 0.5))
    """)
    weigh, box, x = names.weigh, ((2, 3), 0.5), fl.Var()
    assert weigh(box, power=2) == weigh.py_func(box, power=2) == 1.75
    assert weigh.descriptor.argument_names == ("box_0", "box_1", "box_2", "extra_0", "extra_1")
    assert weigh.compile_to_callable()(2, 3, 0.5, 0, 4) == weigh(extra=(0, 4), box=box) == 5
    assert list(names.sides((1, 4))) == [1.5, 4.5]
    assert list(fl.lambda_func(x, weigh(((x, 3), 0.5))).realize([3])) == [0.5, 2, 3.5]
    with pytest.raises(fl.ForgelineError, match=r"test_functions.py:\d+: argument 'box' of weigh must be a tuple"):
        weigh((2, 3, 0.5))
