"""Compiled functions inside element kernels and factors, and kernels inside a stream."""

import math
from collections.abc import Iterator
from typing import Annotated

import numpy as np
import pytest

import forgeline as fl
from forgeline.lang import element as el
from forgeline.lang import tile as tl
from tests.support.project import Project
from tests.support.tiles import given, updated

everywhere = pytest.mark.parametrize(
    "target", ["host", "host-cuda_emulated", pytest.param("host-cuda", marks=pytest.mark.gpu)]
)
Given, Result = Annotated[el.Scalar, el.ReadSequential], Annotated[el.Scalar, el.WriteSequential]
PRIMES = [2, 3, 5, 7]


@fl.stream
def collatz(n: int) -> Iterator[int]:
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        yield n


@fl.function
def journey(n: int, divisor: int, *, bonus: int = 0) -> tuple[int, bool]:
    counts = np.zeros(2, np.int32)
    for value in collatz(n):
        counts[value % 2] += 1
    return counts[0] // divisor + PRIMES[n % 4] + bonus, counts[1] > 4


@fl.function
def bent(x: float, scale: float) -> float:
    if x < 0 or scale == 3:
        return -x * x
    return math.sqrt(x + 1) / scale + int(x)


@everywhere
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_function_runs_on_each_element_that_exists(target, dtype):
    @el.kernel(block_size=64)
    def kernel(
        start: Annotated[el.Scalar, el.ReadShared], divisor: Given, scale: Annotated[el.Scalar, el.ReadUnique]
    ) -> Annotated[el.V3, el.WriteSequential]:
        return el.V3(*journey(start, divisor, bonus=1), bent(start - 9, bent(scale, 2)))

    count, function = 77, kernel.compile_to_callable(target, {"dtype": dtype})
    starts, divisors = np.arange(count, 0, -1), np.arange(count) % 3 + 1
    table, out = el.pack(np.arange(count + 1, dtype=dtype)), el.pack(np.zeros((count, 3), dtype))
    indices, scale = el.shared_indices(starts, 64), el.pack(np.array([8], dtype))
    function(table, indices, el.pack(divisors.astype(dtype)), scale, out, count)
    expected = [
        [*journey.py_func(n, d, bonus=1), bent.py_func(n - 9, 9.5)] for n, d in zip(starts, divisors, strict=True)
    ]
    np.testing.assert_allclose(el.unpack(out, 3), expected, rtol=1e-6)
    divisors[5] = 0
    with pytest.raises(fl.ForgelineError, match="zero"):
        function(table, indices, el.pack(divisors.astype(dtype)), scale, out, count)


def test_a_function_without_loops_has_derivatives():
    @el.kernel(dtype="float64")
    def slopes(x: Given, start: Given) -> Result:
        return (bent(bent(x, 2), x + 5) * journey(start, 1)[0]).diff(x)

    def plain(x):
        return bent.py_func(bent.py_func(x, 2), x + 5) * journey.py_func(6, 1)[0]

    points, out = np.array([-1.5, 0.25, 2.5]), el.pack(np.zeros(3))
    slopes(el.pack(points), el.pack(np.full(3, 6.0)), out, 3)
    np.testing.assert_allclose(out[0], [(plain(x + 1e-6) - plain(x - 1e-6)) / 2e-6 for x in points], rtol=1e-6)


def test_a_factor_may_call_a_function_without_loops():
    @el.factor
    def gap(x: Annotated[el.V1, el.TunableUnique]) -> el.Scalar:
        return bent(x[0], 2) - 0.625

    solver = el.solver("close_the_gap", [gap])()
    solver.set_V1([[0.1]])
    assert solver.solve().converged
    np.testing.assert_allclose(solver.get_V1(), [[1.25**2 - 1]], rtol=1e-4)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (
            lambda x: journey(x, 1)[0].diff(x),
            "journey cannot be part of a factor or of a derivative, since it has a loop",
        ),
        (lambda x: sum(collatz(x)), "collatz is a stream; in an element kernel, call an @fl.function that loops"),
        (lambda x: journey(x, 1, bonus=x), "can take only scalars, and constants for its params"),
        (lambda x: bent(x, el.V2(x, x)), "an argument of bent must be a Scalar or a number"),
    ],
)
def test_a_call_that_cannot_be_made_is_refused_at_its_line(misuse, message):
    @el.kernel
    def kernel(x: Given) -> Result:
        return misuse(x)

    with pytest.raises(fl.ForgelineError, match=rf"test_calls.py:\d+: .*{message}"):
        kernel.compile_to_callable()


def test_a_kernel_is_rebuilt_when_a_function_that_it_calls_changes(tmp_path):
    source = """
        from typing import Annotated
        import forgeline as fl
        from forgeline.lang import element as el

        @fl.function
        def share(x: float) -> float:
            return 1 / x

        @el.kernel
        def shares(x: Annotated[el.Scalar, el.ReadSequential]) -> Annotated[el.Scalar, el.WriteSequential]:
            return share(x)
    """
    project = Project(tmp_path).write({"k.py": source}).rules('env.GeneratorLibrary(name="shares", srcs=["k.py"])')
    project.scons("--platforms=host,host-cuda_emulated")
    project.edit("k.py", "1 / x", "2 / x")
    assert project.scons().ran("compile") == ["//:shares"]


@everywhere
def test_a_stream_calls_kernels_between_its_items(target):
    @tl.kernel
    def accumulate(row: given("n"), history: updated("n"), *, decay: float = 1.0):
        for t in tl.tile(row.shape[0]):
            history[t] = history[t] * decay + row[t]

    @el.kernel
    def energy(x: Given) -> Annotated[el.Scalar, el.WriteSum]:
        return x * x

    @fl.stream
    def energies(frames: given("m n")) -> Iterator[float]:
        history, total = np.zeros((1, frames.shape[1]), np.float32), np.zeros(1, np.float32)
        for frame in frames:
            accumulate(frame, history[0], decay=0.5)
            energy(history, total, frames.shape[1])
            yield total[0]

    frames = np.float32([[2, 4], [0, 1], [1, 0]])
    assert list(energies.compile_to_callable(target)(frames)) == [4 + 16, 1 + 9, 2.25 + 2.25]


@fl.function
def slope(step: tuple[float, float]) -> float:
    return step[1] / step[0]


def test_kernels_pass_tuples_to_a_function_and_take_none_themselves():
    @el.kernel
    def on_elements(x: Given) -> Result:
        return slope((x, 6))

    @tl.kernel
    def on_tiles(x: updated("n")):
        for t in tl.tile(x.shape[0]):
            x[t] = slope((x[t], 6))

    @tl.kernel
    def on_a_tuple(x: updated("n"), step: tuple[float, float]):
        pass

    rows = np.float32([[1, 2, 3]] * 3)
    on_elements(rows[:1].copy(), rows[:1], 3)
    on_tiles(rows[1])
    on_tiles.ref(rows[2])
    assert rows.tolist() == [[6, 3, 2]] * 3
    for run in (on_a_tuple, on_a_tuple.ref):
        with pytest.raises(fl.ForgelineError, match="'step' is a tuple; a kernel takes each scalar by itself"):
            run(rows[0], (1, 2))
