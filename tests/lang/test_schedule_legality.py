"""What the language allows of a reduction's loops, against brute force and NumPy."""

import itertools
import random

import numpy as np
import pytest

import forgeline as fl

x, y, u, v = fl.vars("x y u v")


def random_index(rng):
    """A function of (a, b) that works on ints and on RVars alike."""
    p, q, offset, divisor = (
        rng.choice([-2, 0, 1, 1, 2, 4]),
        rng.choice([0, 1, 3, 4, 8]),
        rng.randint(-9, 9),
        rng.randint(2, 3),
    )
    return rng.choice([lambda a, b: a * p + b * q + offset] * 4 + [lambda a, b: (a * p + offset) // divisor + b * q])


def races(written, read, turns, axis):
    pairs = [(s, t) for s, t in itertools.product(turns, repeat=2) if s[axis] != t[axis]]
    return any(written(*s) in (written(*t), read(*t)) for s, t in pairs)


def test_a_loop_is_allowed_to_be_parallel_only_if_no_two_turns_meet():
    rng, safe, allowed = random.Random(11), 0, 0
    for _ in range(600):
        written, axis, limit = random_index(rng), rng.randrange(2), rng.choice([99, 99, 3])
        shift = rng.choice([0, 0, 1, 2, 40])
        read = rng.choice([random_index(rng), *[lambda a, b, written=written, shift=shift: written(a, b) + shift] * 2])
        box = [(rng.randint(-2, 2), rng.randint(2, 4)) for _ in range(2)]
        turns = [t for t in itertools.product(*(range(low, low + n) for low, n in box)) if t[0] + t[1] < limit]
        r, f = fl.RDom(box), fl.lambda_func(x, x)
        r.where(r.x + r.y < limit)
        f[written(r.x, r.y)] = f[read(r.x, r.y)] + r.x
        is_safe = not races(written, read, turns, axis)
        safe += is_safe
        try:
            f.update().parallel(r[axis])
        except fl.HalideError:
            continue
        assert is_safe
        allowed += 1
    assert allowed > 0.6 * safe > 60


OPERATORS = {
    "difference": (lambda total, value: total - value * 3 + 1, lambda total, value: total - value * 3 + 1),
    "product": (lambda total, value: (value | 1) * total, lambda total, value: (value | 1) * total),
    "maximum": (fl.max, max),
    "conditional": (
        lambda total, value: fl.select(value > 99, total ^ value, total),
        lambda t, n: t ^ n if n > 99 else t,
    ),
    "saturating": (fl.saturating_add, lambda total, value: min(total + value, 65535)),
}


@pytest.mark.filterwarnings("ignore:Update definition")
@pytest.mark.parametrize("name", OPERATORS)
def test_rfactor_after_any_reshaping_keeps_the_result(name):
    rng, (ours, plain) = random.Random(name), OPERATORS[name]
    data = np.random.default_rng(2).integers(0, 3000, (7, 11), dtype=np.uint16)
    expected = [5, 5, 5]
    for row, column in itertools.product(range(1, 7), range(2, 11)):
        if (row + column) % 4:
            expected[column % 3] = plain(expected[column % 3], int(data[row, column])) % 65536
    outputs = []
    for _ in range(3):
        r, f = fl.RDom([(2, 9), (1, 6)]), fl.lambda_func(x, fl.u16(5))
        r.where((r.x + r.y) % 4 != 0)
        f[r.x % 3] = ours(f[r.x % 3], fl.Buffer(data)[r.x, r.y])
        loops, stage = [r.x, r.y], f.update()
        for _ in range(rng.randint(1, 3)):
            rng.shuffle(loops)
            if len(loops) > 1 and rng.random() < 0.3:
                stage.fuse(loops.pop(), loops.pop(), fused := fl.RVar())
                loops.append(fused)
            else:
                stage.split(loops.pop(), *(halves := [fl.RVar(), fl.RVar()]), rng.randint(2, 4))
                loops += halves
        rng.shuffle(loops)
        partial = stage.reorder(loops).rfactor(loops.pop(), u).compute_root()
        partial.update().split(u, u, fl.Var(), 2, fl.TailStrategy.RoundUp).parallel(u)
        if loops:
            partial.update().rfactor(loops.pop(), v).compute_root()
        outputs.append(f)
    assert [list(result) for result in fl.Pipeline(outputs).realize([3])] == [expected] * 3


def test_every_form_of_the_gpu_directives_computes_the_same():
    z, xo, yo, xi, yi, zi = fl.vars("z xo yo xi yi zi")
    guard = fl.TailStrategy.GuardWithIf
    schedules = [
        lambda f: f.gpu_single_thread(),
        lambda f: f.gpu(y, x, fl.DeviceAPI.CUDA),
        lambda f: f.gpu_blocks(y, z).gpu_lanes(x),
        lambda f: f.gpu_tile(x, xi, 4, guard),
        lambda f: f.gpu_tile(x, y, xo, yo, xi, yi, x_size=4, y_size=2, tail=guard),
        lambda f: f.gpu_tile(x, y, z, xi, yi, zi, 2, 2, 2, guard, fl.DeviceAPI.Default_GPU),
    ]
    outputs = [schedule(fl.lambda_func(x, y, z, x + 5 * y + 15 * z)) for schedule in schedules]
    results = fl.Pipeline(outputs).realize([5, 3, 2], fl.Target("host-cuda_emulated"))
    np.testing.assert_array_equal([np.array(result).ravel() for result in results], [np.arange(30)] * len(schedules))
