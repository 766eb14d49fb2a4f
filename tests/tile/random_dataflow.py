"""Random kernels that stress a back end: fusion across stores, carried tiles, products, scans and rolled axes.

python -m tests.tile.random_dataflow FIRST LAST [TARGET]
"""

import importlib.util
import random
import sys
import tempfile
from pathlib import Path

import numpy as np

_HEADER = """
from typing import Annotated
import forgeline as fl
from forgeline import In, InOut, Out, Tensor
from forgeline.lang import tile as tl

@tl.kernel(name="random_{seed}")
def kernel(
    x: Annotated[Tensor, InOut(fl.Float(64), "m n")],
    y: Annotated[Tensor, In(fl.Float(64), "m n")],
    t: Annotated[Tensor, In(fl.Float(64), "n m")],
    w: Annotated[Tensor, In(fl.Float(64), "n n")],
    bias: Annotated[Tensor, In(fl.Float(64), "n")],
    order: Annotated[Tensor, In(fl.Int(64), "n")],
    out: Annotated[Tensor, Out(fl.Float(64), "m n", zero=True)],
    rows: Annotated[Tensor, Out(fl.Float(64), "m", zero=True)],
    columns: Annotated[Tensor, Out(fl.Float(64), "n", zero=True)],
    turns: int,
) -> None:
    m, n = x.shape
    for r in tl.tile(m):
        a, b, c = x[r, :], y[r, :], t[:, r].T
        p, q = a.sum(-1), tl.zeros([r], dtype=fl.Float(64))
"""
_ENDING = "        out[r, :] += a + b * 2 + c * 3\n        rows[r] += p + q * 2 + c.sum(-1)\n"
_TILES, _ROWS = "abc", "pq"
_TILE_VALUES = (
    "{A}",
    "x[r, :]",
    "y[r, :] - {A}",
    "t[:, r].T * {A}",
    "tl.tanh({A} + {B})",
    "tl.exp(-{A} * {A})",
    "{A} * tl.tanh({P})[:, None] + bias[:]",
    "{A} - {B}.amax(-1, keepdim=True)",
    "{A} + {B}.mean(0, keepdim=True)",
    "{A} + tl.tanh({B}).sum()",
    "tl.tanh({A}).cumsum(1)",
    "{A}.cumsum(0)",
    "tl.where({A} > 0.125, {B}, -{A})",
    "tl.tanh({A}) @ w[:, :]",
    "{B} + {A} @ w[:, :].T",
    "{B} * 0.5 + y[r, :] @ tl.tanh(w[:, :])",
    "x[r, order[:]]",
    "{A}.flip(1)",
    "tl.load(y, [r, slice(None)], extra_mask={A} > 0.125)",
    "{A} + tl.arange(n) * 0.01",
)
_ROW_VALUES = (
    "{P}",
    "{A}.sum(-1)",
    "tl.exp(tl.tanh({A})).sum(-1) + {P}",
    "{A}.amin(-1)",
    "tl.tanh({P} + {Q})",
    "{P}.cumsum(0)",
    "x[r, 0]",
    "{A} @ bias[:]",
)
_EFFECTS = (
    "x[r, :] = {A}",
    "x[r, :] = x[r, :] * 0.5 + {A}",
    "x[r, order[:]] = {A}",
    "x[r, 0] = {P}",
    "out[r, :] += {A}",
    "tl.store(out, [r, slice(None)], {A}, extra_mask={B} > 0.125)",
    "tl.atomic_add(columns, [slice(None)], {A}.sum(0))",
    "a, b = b, a",
    "a, b, c = b + c, c, a",
    "p, q = q, p + q",
)
_IN_PIECES = (
    "{P} = {P} + x[r, {K}].sum(-1)",
    "{A} = {A} + y[r, {K}] @ w[{K}, :]",
    "{A} = {A} * 0.5 + tl.tanh({B} @ w[:, {K}]) @ w[:, {K}].T",
    "x[r, {K}] = tl.tanh(x[r, {K}] + {P}[:, None])",
)


def _statements(chance, count, depth, piece=None):
    for number in range(count):
        names = {key: chance.choice(_TILES) for key in "AB"} | {key: chance.choice(_ROWS) for key in "PQ"}
        kind = chance.random()
        if piece and kind < 0.5:
            yield chance.choice(_IN_PIECES).format(K=piece, **names)
        elif kind > 0.8 and depth < 2:
            inner = f"k{depth}_{number}"
            heading = chance.choice(["for _ in range(turns):", f"for {inner} in tl.tile(n):", "if r.id % 2 == 0:"])
            yield heading
            own = inner if inner in heading else piece
            yield from (f"    {line}" for line in _statements(chance, chance.randint(1, 3), depth + 1, own))
        else:
            form = chance.choice(
                [
                    *[f"{chance.choice(_TILES)} = {chance.choice(_TILE_VALUES)}"] * 3,
                    f"{chance.choice(_ROWS)} = {chance.choice(_ROW_VALUES)}",
                    *[chance.choice(_EFFECTS)] * 2,
                ]
            )
            yield form.format(**names)


def _kernel(seed, text, folder):
    path = Path(folder, f"random_{seed}.py")
    path.write_text(text)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module.kernel


def _laid_out(array, layout):
    if layout == "transposed":
        return array.T.copy().T
    if layout == "spaced":
        return np.repeat(array, 2, axis=-1)[..., ::2]
    return np.flip(np.flip(array).copy()) if layout == "reversed" else array.copy()


def check(seed, folder, target="host"):
    chance, numbers = random.Random(seed), np.random.default_rng(seed)
    body = "".join(f"        {line}\n" for line in _statements(chance, chance.randint(3, 8), 0))
    text = _HEADER.format(seed=seed) + body + _ENDING
    kernel = _kernel(seed, text, folder)
    config = {"block_sizes": [chance.choice([1, 2, 4, 16, 32]) for _ in range(text.count("tl.tile("))]}
    config["reduction_loops"] = [chance.choice([0, 0, 4, 16])]
    compiled = kernel.compile_to_callable(target, config)
    for m, n in ((1, 1), (chance.randint(1, 40), chance.randint(1, 40)), (chance.randint(1, 9), 67)):
        shapes = (m, n), (m, n), (n, m), (n, n), (n,)
        arrays = [numbers.standard_normal(shape) * 0.25 for shape in shapes]
        arrays += [numbers.permutation(n), np.ones((m, n)), np.ones(m), np.ones(n)]
        turns, expected = chance.randint(0, 3), [array.copy() for array in arrays]
        layouts = ["dense"] * 6 + ["transposed", "spaced", "reversed"]
        found = [_laid_out(array, chance.choice(layouts)) for array in arrays]
        kernel.ref(*expected, turns, config=config)
        compiled(*found, turns)
        for ours, theirs in zip(found, expected, strict=True):
            scale = max(np.abs(theirs).max(), 1)
            np.testing.assert_allclose(ours, theirs, atol=1e-7 * scale, err_msg=f"{seed}, {m}×{n}, {config}\n{body}")


if __name__ == "__main__":
    failures = 0
    with tempfile.TemporaryDirectory() as scratch:
        for each in range(int(sys.argv[1]), int(sys.argv[2]) + 1):
            try:
                check(each, scratch, *sys.argv[3:])
            except Exception as failure:
                failures += 1
                print(f"seed {each}: {type(failure).__name__}: {str(failure)[:900]}", flush=True)
    sys.exit(failures > 0)
