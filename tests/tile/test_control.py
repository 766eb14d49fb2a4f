"""Masking, loops, branches and helpers."""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np
import pytest

import forgeline as fl
from forgeline.lang import tile as tl
from tests.support.tiles import WAYS, given, numbers, result, runner, unset, updated, with_blocks

ways = pytest.mark.parametrize("way", WAYS)


@ways
def test_every_reduction_ignores_what_is_beyond_a_partial_tile(way):
    @tl.kernel
    def kernel(x: given("n"), out: result("11 tiles")):
        for t in tl.tile(x.shape[0], block_size=8):
            v = x[t]
            values = [tl.exp(v).sum(), v.amax(), (-v).amin(), (v + 1).mean(), (v - 1).prod(), v.argmax(), (v < 0).all()]
            values += [tl.exp(v) @ (1 / v), tl.ones([t]).sum(), (v[:, None] + t.index[None, :]).sum()]
            values += [(tl.ones([2, t]) @ (v[:, None] * tl.ones([t, 2])).cos()).amax()]
            for row, value in enumerate(values):
                out[row, t.id] = value

    function = runner(kernel, way)
    for n in (1, 7, 8, 9, 19):
        x, out = -abs(numbers(n)) - 0.1, unset(11, -(-n // 8))
        function(x, out)
        for begin in range(0, n, 8):
            v, index = x[begin : begin + 8], np.arange(begin, min(begin + 8, n))
            expected = [np.exp(v).sum(), v.max(), -v.max(), v.mean() + 1, (v - 1).prod(), v.argmax(), 1]
            expected += [np.exp(v) @ (1 / v), len(v), (v[:, None] + index).sum(), np.cos(v).sum()]
            np.testing.assert_allclose(out[:, begin // 8], expected, 1e-5, 1e-5)


@ways
def test_a_partial_tile_leaves_the_rest_of_an_accumulator_alone(way):
    @tl.kernel
    def kernel(x: given("m n"), out: result("3 m")):
        m, n = x.shape
        width = tl.register_block_size(n)
        for rows in tl.tile(m):
            total, peak, plain = tl.zeros([rows, width]), tl.full([rows, width], -math.inf), 0.0
            weights = tl.ones([width])
            for columns in tl.tile(n, block_size=width):
                total = total + weights * tl.exp(x[rows, columns])
                peak = tl.maximum(peak, x[rows, columns])
                plain += x[rows, columns] + 1
            out[0, rows], out[1, rows], out[2, rows] = total.sum(1), peak.amax(1), plain.sum(1)

    function = with_blocks(kernel, way)
    for m, n in [(5, 9), (4, 3), (1, 1), (3, 8)]:
        x, out = numbers(m, n) - 5, unset(3, m)
        function(x, out)
        np.testing.assert_allclose(out, [np.exp(x).sum(1), x.max(1), (x + 1).sum(1)], 1e-5)


@ways
def test_what_a_tile_knows_of_itself(way):
    @tl.kernel
    def kernel(out: result("6 n", "int32", zero=True), begin: int, step: int):
        for t in tl.tile(begin, out.shape[1], block_size=4):
            for row, value in enumerate([t.index, t.begin, t.end, t.block_size * 100 + t.count, t.id]):
                out[row, t] = value
        for i in tl.grid(1, out.shape[1], step):
            for j in range(i, 0, -2):
                out[5, i] += j

    out = unset(6, 13, dtype=np.int32)
    runner(kernel, way)(out, 4, 3)
    assert out[:5, 4:].T.tolist() == [[i, i // 4 * 4, min(i // 4 * 4 + 4, 13), 403, i // 4] for i in range(4, 13)]
    assert out[5].tolist() == [sum(range(i, 0, -2)) * (i % 3 == 1) for i in range(13)]
    with pytest.raises(fl.HalideError, match="out of range for axis 1 of out, which has size 13"):
        runner(kernel, way)(out, -1, 1)


@dataclasses.dataclass
class Moments:
    count: object = 0
    total: object = 0.0

    def add(self, values):
        self.count, self.total = self.count + values.size(0), self.total + values.sum()


def squashed(value, limit, *, power=2):
    if limit <= 0:
        return value
    for _ in range(power):
        value = value * 0.5
    if value.amax() > limit:
        return tl.zeros_like(value) + limit
    return value


@ways
def test_branches_helpers_and_containers(way):
    @tl.kernel
    def kernel(x: given("m n"), out: result("m 6"), limit: float, flag: bool):
        m, n = x.shape

        def row_of(i, t):
            return x[i, t] if flag or i > 0 else -x[i, t]

        for i in tl.grid(m):
            moments, pair, state, first = Moments(), (0.0, 1.0), {"odd": [0]}, True
            for t in tl.tile(n):
                moments.add(row_of(i, t))
                pair = (pair[1], pair[0] + pair[1])
                if first:
                    first = False
                    continue
                state["odd"][0] += t.id % 2
            out[i, 0], out[i, 1], out[i, 2] = moments.total / max(moments.count, 1), pair[0], state["odd"][0]
            out[i, 3] = squashed(x[i, :], limit).sum()
            out[i, 4] = x[i + 1, 0] if 0 < i + 1 < m and not flag else math.sqrt(n) + float(int(limit))
            if x[i, 0] > 0.5:
                kind = 1
            elif x[i, 0] < -0.5:
                kind = x[i, 0]
            else:
                kind = 0
            out[i, 5] = kind

    function, x = with_blocks(kernel, way), numbers(9, 18)
    for limit, flag in [(0.4, False), (-1.5, True)]:
        out = unset(9, 6)
        function(x, out, limit, flag)
        for i, row in enumerate(x):
            mean = row.mean() * (1 if flag or i else -1)
            total = row.sum() if limit <= 0 else limit * 18 if row.max() / 4 > limit else row.sum() / 4
            following = x[i + 1, 0] if i < 8 and not flag else 18**0.5 + int(limit)
            kind = 1 if row[0] > 0.5 else row[0] * (row[0] < -0.5)
            np.testing.assert_allclose(out[i], [mean, 5, 2, total, following, kind], 1e-5, 1e-6)


@ways
def test_loops_run_one_after_another_through_scratch_tensors(way):
    @tl.kernel
    def kernel(x: updated("n"), total: result("", zero=True), steps: int):
        (n,) = x.shape
        assert steps >= 0, f"cannot take {steps} steps"
        padded = tl.zeros([n + 2])
        for _ in range(steps):
            padded[1:-1] = x
            for t in tl.tile(n):
                x[t] = padded[t] + padded[t.index + 2]
        if steps > 1:
            for t in tl.tile(n):
                tl.atomic_add(total, [], x[t].sum())

    function = with_blocks(kernel, way)
    for n, steps in [(11, 3), (5, 1), (0, 2)]:
        x, total = numbers(n), unset()
        expected = x.copy()
        for _ in range(steps):
            expected = np.pad(expected, 1)[:-2] + np.pad(expected, 1)[2:]
        function(x, total, steps)
        np.testing.assert_allclose([*x, total], [*expected, expected.sum() * (steps > 1)], 1e-5, 1e-5)
    with pytest.raises(AssertionError if way == "ref" else fl.HalideError, match="cannot take -2 steps"):
        function(x, total, -2)


@ways
def test_rows_of_different_lengths_lose_nothing_and_read_nothing_beyond(way):
    @tl.kernel
    def kernel(values: given("total 3"), offsets: given("bounds", "int64"), out: result("2 groups 3")):
        for rows in tl.tile(out.shape[1]):
            starts = offsets[rows]
            lengths = offsets[rows.index + 1] - starts
            total = tl.zeros([rows, 3])
            for k in tl.tile(lengths.amax()):
                exists = k.index[None, :] < lengths[:, None]
                total += tl.load(values, [starts[:, None] + k.index[None, :], slice(None)], exists[:, :, None]).sum(1)
            out[0, rows, :] = total
        for row in tl.grid(out.shape[1]):
            out[1, row, :] = values[offsets[row] : offsets[row + 1], :].sum(0)

    function, offsets = with_blocks(kernel, way), np.cumsum([0, 3, 0, 9, 1, 4, 0, 2])
    values, out = numbers(19, 3), unset(2, 7, 3)
    function(values, offsets, out)
    np.testing.assert_allclose(out, [[part.sum(0) for part in np.split(values, offsets[1:-1])]] * 2, 1e-5, 1e-6)
    with pytest.raises(fl.HalideError, match=r"out of range for axis 0 of values|found a fault"):
        function(values[:-1], offsets, out)


@ways
def test_two_axes_may_share_a_block_size(way):
    @tl.kernel
    def kernel(x: given("m n"), out: result("n m"), gram: result("m m", zero=True)):
        block = tl.register_block_size(16)
        for i, j in tl.tile(x.shape, block_size=[block, block]):
            out[j, i] = (x[i, j] + tl.ones([block, block])).T
        for i in tl.tile(x.shape[0], block_size=block):
            acc = tl.zeros([block, block])
            for k in tl.tile(x.shape[1], block_size=block):
                acc = tl.dot(x[i, k], x[i, k].T, acc=acc)
            gram[i, i] = acc

    x, out, gram = numbers(6, 7), unset(7, 6), unset(6, 6)
    with_blocks(kernel, way)(x, out, gram)
    np.testing.assert_allclose(out, x.T + 1)
    np.testing.assert_allclose(gram, x @ x.T * (np.arange(6)[:, None] // 4 == np.arange(6) // 4), 1e-5, 1e-5)


@pytest.mark.parametrize("way", ["ref", "host", "host-cuda_emulated"])
def test_tiles_and_scalars_can_be_printed(way, capfd):
    @tl.kernel
    def kernel(x: given("n", "int32")):
        for t in tl.tile(x.shape[0], block_size=4):
            print(t, f"sum={x[t].sum()}")

    runner(kernel, way)(np.arange(3, dtype=np.int32))
    assert capfd.readouterr().out == "Tile(0:3) sum=3\n"


SQUARES = [n * n for n in range(8)]


@fl.stream
def collatz(n: int) -> Iterator[int]:
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        yield n


@fl.function
def journey(n: int, divisor: int) -> tuple[int, int]:
    steps, peak = 0, n
    for value in collatz(n):
        steps, peak = steps + 1, max(peak, value)
    return steps // divisor, peak + SQUARES[n % 8]


@fl.function
def leaky(x: float, *, slope: float = 0.5) -> float:
    return x if x > 0 else x * slope


@ways
def test_a_compiled_function_runs_on_each_element_that_exists(way):
    @tl.kernel
    def kernel(x: given("m n", "int32"), out: result("4 m n"), divisor: int):
        for rows in tl.tile(x.shape[0]):
            out[0, rows, :], out[1, rows, :] = journey(x[rows, :], x[rows, :1])
            out[2, rows, :] = leaky(x[rows, :] - 9.0, slope=0.25)
            out[3, rows, :] = journey(x[rows.begin, 0] * 0 + journey(divisor, 1)[0], divisor)[0]

    function, x = with_blocks(kernel, way), np.arange(1, 56, dtype=np.int32).reshape(5, 11)
    out = unset(4, 5, 11)
    function(x, out, 3)
    np.testing.assert_array_equal(out[:2], np.vectorize(journey.py_func)(x, x[:, :1]))
    np.testing.assert_array_equal(out[2:], [np.where(x > 9, x - 9, (x - 9) / 4), np.full_like(x, 16 // 3)])


@fl.stream
def halves(value: float, *, least: float = 1.0) -> Iterator[tuple[float, bool]]:
    is_odd = False
    while value > least:
        value, is_odd = value / 2, not is_odd
        yield value, is_odd
        if value == 5:
            return


@ways
def test_a_loop_steps_through_a_stream_of_scalars(way):
    @tl.kernel
    def kernel(x: given("m n"), starts: given("m", "int32"), out: result("m n"), top: float):
        for row in tl.grid(x.shape[0]):
            total = 0
            for value in collatz(starts[row]):
                for half, is_odd in halves(top, least=2.0):
                    if is_odd:
                        continue
                    total += value * half
            for cols in tl.tile(x.shape[1]):
                acc = x[row, cols]
                for half, _ in halves(top):
                    acc = acc * 0.5 + half
                out[row, cols] = acc + total

    function, x, starts = with_blocks(kernel, way), numbers(3, 7), np.array([6, 1, 7], np.int32)
    for top in (0.0, 64.0, 40.0):
        out, expected = unset(3, 7), x
        function(x, starts, out, top)
        for half, _ in halves.py_func(top):
            expected = expected * 0.5 + half
        weight = sum(half for half, is_odd in halves.py_func(top, least=2.0) if not is_odd)
        totals = [[sum(collatz.py_func(n)) * weight] for n in starts]
        np.testing.assert_allclose(out, expected + totals, rtol=1e-6)


@fl.stream
def runs(data: given("n", "uint8")) -> Iterator[tuple[int, int]]:
    start = 0
    for i in range(1, data.shape[0] + 1):
        if i == data.shape[0] or data[i] != data[start]:
            yield int(data[start]), i - start
            start = i


@fl.stream
def runs_and_more(data: given("n", "uint8")) -> Iterator[tuple[int, int]]:
    yield from runs(data)
    yield from ((1, 2), (3, 4))


@ways
def test_a_loop_inlines_a_stream_over_a_tensor(way):
    @tl.kernel
    def kernel(x: given("n", "uint8"), out: result("m k", "int32", zero=True)):
        rest = x[1:]
        for row in tl.grid(out.shape[0]):
            i = row
            for value, length in runs_and_more(rest):
                out[row, i + 1] = 10 * value + length
                i += 1
            out[row, 0] = i

    x, out = np.array([7, 7, 7, 2, 2, 2], np.uint8), unset(2, 8, dtype=np.int32)
    runner(kernel, way)(x, out)
    assert out.tolist() == [[4, 72, 23, 12, 34, 0, 0, 0], [5, 0, 72, 23, 12, 34, 0, 0]]


@pytest.mark.parametrize("way", ["ref", "host"])
def test_a_stream_is_not_run_on_a_tile(way):
    @tl.kernel
    def kernel(x: updated("n", "int32")):
        for t in tl.tile(x.shape[0]):
            for value in collatz(x[t]):
                x[t] = value

    with pytest.raises(tl.TypeInferenceError, match=r"test_control.py:\d+: collatz is a stream, so it takes scalars"):
        runner(kernel, way)(np.ones(3, np.int32))


@pytest.mark.parametrize("way", ["ref", "host"])
def test_bounds_and_values_may_be_given_by_name(way):
    @tl.kernel
    def kernel(out: result("n", zero=True)):
        size = tl.register_block_size(min=2, max=8)
        for t in tl.tile(begin=2, end=out.shape[0], block_size=size):
            out[t] = tl.full([t], fill_value=2)
        for t in tl.tile(end=1, block_size=tl.register_block_size(max=4)):
            out[t] = tl.full([t], value=1)

    out = unset(5)
    runner(kernel, way)(out)
    assert out.tolist() == [1, 0, 2, 2, 2]
