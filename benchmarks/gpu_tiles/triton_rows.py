"""Triton kernels for the memory-bound cases. Each function gives the configs to try, of which the fastest counts.

The width is a compile-time constant, which Triton can afford and a kernel compiled ahead of time cannot.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import triton
import triton.language as tl


class Config(NamedTuple):
    kernel: Any
    grid: int
    constants: dict[str, int]
    warps: int

    def __call__(self, *tensors: Any) -> None:
        self.kernel[(self.grid,)](*tensors, **self.constants, num_warps=self.warps)


@triton.jit
def _block_of_rows(height, width: tl.constexpr, rows: tl.constexpr, block: tl.constexpr):
    row = tl.program_id(0) * rows + tl.arange(0, rows)[:, None]
    column = tl.arange(0, block)[None, :]
    return row * width + column, column, (row < height) & (column < width)


@triton.jit
def _softmax(x, out, height: tl.constexpr, width: tl.constexpr, rows: tl.constexpr, block: tl.constexpr):
    at, _, inside = _block_of_rows(height, width, rows, block)
    values = tl.load(x + at, inside, -float("inf")).to(tl.float32)
    raised = tl.exp(values - tl.max(values, 1, keep_dims=True))
    tl.store(out + at, raised * (1 / tl.sum(raised, 1, keep_dims=True)), inside)


@triton.jit
def _layer_norm(
    x, weight, bias, out, height: tl.constexpr, width: tl.constexpr, rows: tl.constexpr, block: tl.constexpr
):
    at, column, inside = _block_of_rows(height, width, rows, block)
    values = tl.load(x + at, inside, 0.0).to(tl.float32)
    centred = tl.where(inside, values - tl.sum(values, 1, keep_dims=True) / width, 0.0)
    scale = tl.rsqrt(tl.sum(centred * centred, 1, keep_dims=True) / width + 1e-5)
    result = centred * scale * tl.load(weight + column, column < width) + tl.load(bias + column, column < width)
    tl.store(out + at, result, inside)


@triton.jit
def _rms_norm(x, weight, out, height: tl.constexpr, width: tl.constexpr, rows: tl.constexpr, block: tl.constexpr):
    at, column, inside = _block_of_rows(height, width, rows, block)
    values = tl.load(x + at, inside, 0.0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(values * values, 1, keep_dims=True) / width + 1e-5)
    tl.store(out + at, values * scale * tl.load(weight + column, column < width), inside)


@triton.jit
def _swiglu(gate, up, out, count: tl.constexpr, block: tl.constexpr):
    at = tl.program_id(0) * block + tl.arange(0, block)
    values = tl.load(gate + at, at < count).to(tl.float32)
    tl.store(out + at, values * tl.sigmoid(values) * tl.load(up + at, at < count), at < count)


@triton.jit
def _cross_entropy(logits, labels, losses, width: tl.constexpr, block: tl.constexpr):
    row = logits + tl.program_id(0) * width
    chosen = tl.load(row + tl.load(labels + tl.program_id(0))).to(tl.float32)
    most, total = -float("inf"), 0.0
    for start in range(0, width, block):
        column = start + tl.arange(0, block)
        values = tl.load(row + column, column < width, -float("inf")).to(tl.float32)
        higher = tl.maximum(most, tl.max(values, 0))
        total = total * tl.exp(most - higher) + tl.sum(tl.exp(values - higher), 0)
        most = higher
    tl.store(losses + tl.program_id(0), most + tl.log(total) - chosen)


def _by_rows(kernel: Any, height: int, width: int) -> Iterator[Config]:
    block = triton.next_power_of_2(width)
    rows = max(2048 // block, 1)
    if block > 65536:  # These kernels hold a whole row in registers.
        return
    for warps in sorted({min(max(rows * block // (32 * held), 1), 32) for held in (16, 32, 64)}):
        yield Config(
            kernel, triton.cdiv(height, rows), {"height": height, "width": width, "rows": rows, "block": block}, warps
        )


def softmax(height: int, width: int) -> Iterator[Config]:
    return _by_rows(_softmax, height, width)


def layer_norm(height: int, width: int) -> Iterator[Config]:
    return _by_rows(_layer_norm, height, width)


def rms_norm(height: int, width: int) -> Iterator[Config]:
    return _by_rows(_rms_norm, height, width)


def swiglu(height: int, width: int) -> Iterator[Config]:
    for block, warps in ((1024, 4), (2048, 4), (4096, 8)):
        yield Config(_swiglu, triton.cdiv(height * width, block), {"count": height * width, "block": block}, warps)


def cross_entropy(height: int, width: int) -> Iterator[Config]:
    whole = triton.next_power_of_2(width)
    for block, held in dict.fromkeys((min(whole, most), held) for most, held in ((2048, 16), (8192, 32), (8192, 64))):
        yield Config(_cross_entropy, height, {"width": width, "block": block}, max(block // (32 * held), 1))
