"""Triton kernels for the products, with pointers and with bulk tensor copies. The fastest config counts.

Sizes are compile-time constants, and must be multiples of the blocks: for any others there is no config.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


class Config(NamedTuple):
    kernel: Any
    grid: int
    constants: dict[str, int]
    warps: int
    stages: int
    boxes: tuple[list[int], ...]  # For each tensor, if the kernel is given descriptors.

    def __call__(self, *tensors: Any) -> None:
        if self.constants["by_boxes"]:
            pairs = zip(tensors, self.boxes, strict=True)
            tensors = tuple(TensorDescriptor.from_tensor(each.flatten(0, -2), box) for each, box in pairs)
        self.kernel[(self.grid,)](*tensors, **self.constants, num_warps=self.warps, num_stages=self.stages)


@triton.jit
def _places(top, left, height: tl.constexpr, width: tl.constexpr, stride: tl.constexpr):
    return (top + tl.arange(0, height))[:, None] * stride + (left + tl.arange(0, width))[None, :]


@triton.jit
def _read(matrix, top, left, height: tl.constexpr, width: tl.constexpr, stride: tl.constexpr, by_boxes: tl.constexpr):
    if by_boxes:
        return matrix.load([top, left])
    else:
        return tl.load(matrix + _places(top, left, height, width, stride))


@triton.jit
def _write(matrix, top, left, tile, stride: tl.constexpr, by_boxes: tl.constexpr):
    if by_boxes:
        matrix.store([top, left], tile.to(tl.bfloat16))
    else:
        tl.store(matrix + _places(top, left, tile.shape[0], tile.shape[1], stride), tile)


@triton.jit
def _matmul(a, b, out, n: tl.constexpr, k: tl.constexpr, columns: tl.constexpr, by_boxes: tl.constexpr):
    band, place = tl.program_id(0) // (8 * n // columns), tl.program_id(0) % (8 * n // columns)
    top, left = (band * 8 + place % 8) * 128, place // 8 * columns
    total = tl.zeros((128, columns), tl.float32)
    for depth in range(0, k, 64):
        left_tile = _read(a, top, depth, 128, 64, k, by_boxes)
        total = tl.dot(left_tile, _read(b, depth, left, 64, columns, n, by_boxes), total)
    _write(out, top, left, total, n, by_boxes)


@triton.jit
def _attend(queries, k, v, state, head, row, begin, end, d: tl.constexpr, masks: tl.constexpr, by_boxes: tl.constexpr):
    peak, total, sums = state
    scale: tl.constexpr = 1.4426950408889634 / d**0.5
    for start in range(begin, end, 128):
        scores = tl.dot(queries, _read(k, head + start, 0, 128, d, d, by_boxes).T)
        if masks:
            is_seen = (start + tl.arange(0, 128))[None, :] <= (row + tl.arange(0, 128))[:, None]
            scores = tl.where(is_seen, scores, -float("inf"))
        higher = tl.maximum(peak, tl.max(scores, 1) * scale)
        weights, fade = tl.exp2(scores * scale - higher[:, None]), tl.exp2(peak - higher)
        peak, total = higher, total * fade + tl.sum(weights, 1)
        sums = tl.dot(weights.to(tl.bfloat16), _read(v, head + start, 0, 128, d, d, by_boxes), sums * fade[:, None])
    return peak, total, sums


@triton.jit
def _attention(q, k, v, out, length: tl.constexpr, d: tl.constexpr, causal: tl.constexpr, by_boxes: tl.constexpr):
    top = (tl.num_programs(0) - 1 - tl.program_id(0)) * 128
    head, row = top // length * length, top % length
    queries = _read(q, top, 0, 128, d, d, by_boxes)
    state = tl.full((128,), -float("inf"), tl.float32), tl.zeros((128,), tl.float32), tl.zeros((128, d), tl.float32)
    if causal:
        state = _attend(queries, k, v, state, head, row, 0, row, d, False, by_boxes)
        state = _attend(queries, k, v, state, head, row, row, row + 128, d, True, by_boxes)
    else:
        state = _attend(queries, k, v, state, head, row, 0, length, d, False, by_boxes)
    _write(out, top, 0, state[2] / state[1][:, None], d, by_boxes)


def matmul(m: int, n: int, k: int) -> Iterator[Config]:
    for columns, warps, stages, by_boxes in ((256, 8, 4, True), (256, 8, 3, False), (128, 4, 3, True)):
        constants = {"n": n, "k": k, "columns": columns, "by_boxes": by_boxes}
        boxes = ([128, 64], [64, columns], [128, columns])
        if not (m % 1024 or n % columns or k % 64):
            yield Config(_matmul, m // 128 * n // columns, constants, warps, stages, boxes)


def attention(batch: int, heads: int, length: int, d: int, *, causal: bool = False) -> Iterator[Config]:
    for by_boxes in (True, False) if length % 128 == 0 else ():
        constants = {"length": length, "d": d, "causal": causal, "by_boxes": by_boxes}
        yield Config(_attention, batch * heads * length // 128, constants, 8, 3, ([128, d],) * 4)


def causal_attention(*sizes: int) -> Iterator[Config]:
    return attention(*sizes, causal=True)
