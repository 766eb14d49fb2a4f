"""Functions and streams whose source suits Forgeline and numba alike."""

import math
from collections.abc import Iterator
from typing import Annotated

import forgeline as fl
from forgeline import In, InOut, Out, Tensor
from generators.coding.runs import runs
from generators.fractal.mandelbrot import escape_time
from generators.raster.lines import line

Long = Annotated[int, fl.Int(64)]
Bytes = Annotated[Tensor, In(fl.UInt(8), "n")]


@fl.function
def histogram(data: Bytes, counts: Annotated[Tensor, Out(int, "256")]) -> None:
    for i in range(256):
        counts[i] = 0
    for i in range(data.shape[0]):
        counts[data[i]] += 1


@fl.function
def saxpy(scale: float, x: Annotated[Tensor, In(float, "n")], y: Annotated[Tensor, Out(float, "n")]) -> None:
    for i in range(x.shape[0]):
        y[i] = scale * x[i] + x[i]


@fl.function
def stencil(source: Annotated[Tensor, In(float, "h w")], result: Annotated[Tensor, Out(float, "h w")]) -> None:
    for y in range(1, source.shape[0] - 1):
        for x in range(1, source.shape[1] - 1):
            result[y, x] = source[y - 1, x] + source[y + 1, x] + source[y, x - 1] + source[y, x + 1]


@fl.function
def longest_collatz(limit: int) -> int:
    longest = 0
    for start in range(1, limit):
        n: Long = start
        steps = 0
        while n != 1:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            steps += 1
        longest = max(longest, steps)
    return longest


@fl.function
def count_primes(is_composite: Annotated[Tensor, InOut(fl.UInt(8), "n")]) -> int:
    size = is_composite.shape[0]
    for i in range(2, int(math.sqrt(size)) + 1):
        if not is_composite[i]:
            for multiple in range(i * i, size, i):
                is_composite[multiple] = 1
    count = 0
    for i in range(2, size):
        if not is_composite[i]:
            count += 1
    return count


@fl.function
def insertion_sort(source: Annotated[Tensor, In(int, "n")], items: Annotated[Tensor, Out(int, "n")]) -> None:
    for i in range(source.shape[0]):
        j = i
        while j > 0 and items[j - 1] > source[i]:
            items[j] = items[j - 1]
            j -= 1
        items[j] = source[i]


@fl.function
def fractal(steps: Annotated[Tensor, Out(int, "h w")]) -> None:
    for y in range(steps.shape[0]):
        for x in range(steps.shape[1]):
            steps[y, x] = escape_time(x / 128.0 - 2.0, y / 128.0 - 1.0, 24)


@fl.function
def weigh_runs(data: Bytes) -> int:
    total = 0
    for value, length in runs(data):
        total += value ^ length
    return total


@fl.stream
def fan(size: int) -> Iterator[tuple[int, int]]:
    for end in range(size):
        for x, y in line(0, 0, size, end):  # noqa: UP028  numba has no `yield from`.
            yield x, y


@fl.function
def weigh_lines(size: int) -> int:
    total = 0
    for x, y in fan(size):
        total += (x ^ y) & 15
    return total


@fl.function
def correlate(
    signal: Annotated[Tensor, In(int, "n")],
    taps: Annotated[Tensor, In(int, "k")],
    out: Annotated[Tensor, Out(int, "m")],
) -> None:
    for i in range(out.shape[0]):
        total = 0
        for j in range(taps.shape[0]):
            total += signal[i + j] * taps[j]
        out[i] = total


@fl.function
def flat_product(
    size: int,
    a: Annotated[Tensor, In(float, "n")],
    b: Annotated[Tensor, In(float, "n")],
    out: Annotated[Tensor, Out(float, "n")],
) -> None:
    out[:] = 0
    for i in range(size):
        for k in range(size):
            for j in range(size):
                out[i * size + j] += a[i * size + k] * b[k * size + j]


@fl.function
def edit_distance(a: Bytes, b: Annotated[Tensor, In(fl.UInt(8), "m")], row: Annotated[Tensor, Out(int, "r")]) -> int:
    for j in range(len(b) + 1):
        row[j] = j
    for i in range(len(a)):
        corner = row[0]
        row[0] = i + 1
        for j in range(len(b)):
            above = row[j + 1]
            row[j + 1] = min(above + 1, row[j] + 1, corner + (a[i] != b[j]))
            corner = above
    return int(row[len(b)])


@fl.function
def count_found(ordered: Annotated[Tensor, In(int, "n")], wanted: Annotated[Tensor, In(int, "m")]) -> int:
    found = 0
    for i in range(len(wanted)):
        low, high = 0, len(ordered)
        while low < high:
            middle = (low + high) // 2
            if ordered[middle] < wanted[i]:
                low = middle + 1
            else:
                high = middle
        if low < len(ordered) and ordered[low] == wanted[i]:
            found += 1
    return found


@fl.function
def sparse_product(
    starts: Annotated[Tensor, In(int, "r")],
    columns: Annotated[Tensor, In(int, "z")],
    entries: Annotated[Tensor, In(int, "z")],
    x: Annotated[Tensor, In(int, "n")],
    y: Annotated[Tensor, Out(int, "m")],
) -> None:
    for row in range(len(y)):
        total = 0
        for at in range(starts[row], starts[row + 1]):
            total += entries[at] * x[columns[at]]
        y[row] = total
