# mypy: ignore-errors
"""The families as parallel numba loops over plain arrays, with fast maths."""

import math

import numpy as np
from numba import float32, get_num_threads, njit, prange

from benchmarks.elements.families import BLOCK_SIZE

_parallel = njit(parallel=True, cache=True, fastmath=True, error_model="numpy")
_inline = njit(inline="always", fastmath=True, error_model="numpy")


@_inline
def _moved(pose, j, point, i):
    x, y, z, w = pose[j, 0], pose[j, 1], pose[j, 2], pose[j, 3]
    a, b, c = point[i, 0], point[i, 1], point[i, 2]
    two = float32(2)
    u, v, s = two * (y * c - z * b), two * (z * a - x * c), two * (x * b - y * a)
    return (
        a + w * u + y * s - z * v + pose[j, 4],
        b + w * v + z * u - x * s + pose[j, 5],
        c + w * s + x * v - y * u + pose[j, 6],
    )


@_parallel
def sequential(pose, point, out, n):
    for i in prange(n):
        out[i, 0], out[i, 1], out[i, 2] = _moved(pose, i, point, i)


@_parallel
def strided(angles, angles_offset, angles_stride, radius, radius_offset, radius_stride, out, offset, stride, n):
    for turn in prange(n):
        i = np.int64(turn)
        j, k = i * angles_stride + angles_offset, i * stride + offset
        length = radius[i * radius_stride + radius_offset, 0]
        flat = length * math.cos(angles[j, 1])
        out[k, 0], out[k, 1] = flat * math.cos(angles[j, 0]), flat * math.sin(angles[j, 0])
        out[k, 2] = length * math.sin(angles[j, 1])


@_parallel
def indexed(pose, pose_indices, point, out, out_indices, n):
    for i in prange(n):
        j = out_indices[i]
        out[j, 0], out[j, 1], out[j, 2] = _moved(pose, pose_indices[i], point, i)


@_parallel
def shared(pose, pose_indices, point, point_indices, out, n):
    for i in prange(n):
        x, y, z = _moved(pose, pose_indices[i], point, point_indices[i])
        scale = float32(1) / (z + float32(8))
        out[i, 0], out[i, 1] = x * scale, y * scale


@_inline
def _splat(point, weight, out, indices, begin, end):
    for i in range(np.uint64(begin), np.uint64(end)):
        j = indices[i]
        for k in range(3):
            out[j, k] += point[i, k] * weight[i, 0]


@njit(cache=True, fastmath=True)
def shared_sum_alone(point, weight, out, indices, n):
    _splat(point, weight, out, indices, 0, n)


def shared_sum(point, weight, out, indices, n):
    _sum_in_copies(point, weight, out, indices, n, get_num_threads())


@_parallel
def _sum_in_copies(point, weight, out, indices, n, threads):
    """numba has no atomics on CPUs, so each thread sums into a copy of its own."""
    copies = np.empty((threads, len(out), 3), np.float32)
    for thread in prange(threads):
        copies[thread] = 0
        _splat(
            point,
            weight,
            copies[thread],
            indices,
            n * np.int64(thread) // threads,
            n * (np.int64(thread) + 1) // threads,
        )
    for j in prange(len(out)):
        for thread in range(threads):
            for k in range(3):
                out[j, k] += copies[thread, j, k]


@_parallel
def unique(pose, point, out, n):
    for i in prange(n):
        out[i, 0], out[i, 1], out[i, 2] = _moved(pose, 0, point, i)


@_parallel
def block_sum(point, out, n):
    for block in prange((n + BLOCK_SIZE - 1) // BLOCK_SIZE):
        a = b = c = d = float32(0)
        for i in range(np.uint64(block * BLOCK_SIZE), np.uint64(min((block + 1) * BLOCK_SIZE, n))):
            x, y, z = point[i, 0], point[i, 1], point[i, 2]
            weight = float32(1) / (float32(1) + x * x + y * y + z * z)
            a, b, c, d = a + x * weight, b + y * weight, c + z * weight, d + weight
        out[block, 0], out[block, 1], out[block, 2], out[block, 3] = a, b, c, d


@_parallel
def total(point, force, out, n):
    """The sums are doubles, since one float32 cannot count to millions."""
    a = b = c = d = e = f = 0.0
    for i in prange(n):
        x, y, z, u, v, w = point[i, 0], point[i, 1], point[i, 2], force[i, 0], force[i, 1], force[i, 2]
        a += u
        b += v
        c += w
        d += y * w - z * v
        e += z * u - x * w
        f += x * v - y * u
    out[0], out[1], out[2], out[3], out[4], out[5] = a, b, c, d, e, f


@_inline
def _pull(ends, i):
    x, y, z = ends[i + 1, 0] - ends[i, 0], ends[i + 1, 1] - ends[i, 1], ends[i + 1, 2] - ends[i, 2]
    scale = float32(1) - float32(1) / math.sqrt(x * x + y * y + z * z + float32(0.01))
    return x * scale, y * scale, z * scale


@_parallel
def pair(ends, out, n):
    """Each block starts by computing its neighbour's last spring again."""
    for turn in prange((n + BLOCK_SIZE - 1) // BLOCK_SIZE):
        first = np.int64(turn) * BLOCK_SIZE
        a, b, c = _pull(ends, first - 1) if first else (float32(0), float32(0), float32(0))
        for i in range(first, min(first + BLOCK_SIZE, n)):
            x, y, z = _pull(ends, i)
            out[i, 0], out[i, 1], out[i, 2] = x - a, y - b, z - c
            a, b, c = x, y, z
    x, y, z = _pull(ends, n - 1)
    out[n, 0], out[n, 1], out[n, 2] = -x, -y, -z
