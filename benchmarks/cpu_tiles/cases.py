"""What is measured."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.nn import functional


class Case(NamedTuple):
    name: str
    module: str  # In generators/tiles. The generator's alias is `<name>_f32`.
    sizes: tuple[tuple[int, ...], ...]  # The first is the usual one.
    inputs: Callable[..., list[Any]]  # From the sizes.
    function: Callable[..., Any]  # From the inputs: what PyTorch gives.
    scalars: tuple[float, ...] = ()  # Our kernel's last arguments.
    is_product: bool = False  # Then NumPy's BLAS is a peer too.
    operations: Callable[..., float] = lambda *sizes: 0  # Where they and not the bytes set the speed.
    aim: float = 1  # Beside the fastest peer.
    is_lookup: bool = False  # Then it reads no more of its table than it writes.


def _matrices(count: int, vectors: int = 0) -> Callable[..., list[Any]]:
    return lambda m, n: [*(torch.randn(m, n) for _ in range(count)), *(torch.randn(n) for _ in range(vectors))]


def _factors(*sizes: int) -> list[Any]:
    *batch, m, n, k = sizes
    return [torch.randn(*batch, m, k), torch.randn(*batch, k, n)]


def _heads(*shape: int) -> list[Any]:
    return [torch.randn(*shape) for _ in range(3)]


def _product(
    name: str, sizes: tuple[tuple[int, ...], ...], function: Callable[..., Any], scalars: tuple[float, ...] = ()
) -> Case:
    return Case(name, "products", sizes, _factors, function, scalars, True, lambda *each: 2 * math.prod(each), 0.85)


def _attention(name: str, *, is_causal: bool) -> Case:
    return Case(
        name,
        "attention",
        ((1, 8, 2048, 64), (8, 8, 200, 64)),
        _heads,
        lambda q, k, v: functional.scaled_dot_product_attention(q, k, v, is_causal=is_causal),
        operations=lambda batch, heads, length, d: (2 if is_causal else 4) * batch * heads * length**2 * d,
    )


def _layer_norm(x: Any, weight: Any, bias: Any) -> Any:
    return functional.layer_norm(x, x.shape[1:], weight, bias, _EPSILON)


_EPSILON = 1e-5
_ROWS = ((4096, 4096), (256, 1024), (32768, 100), (64, 50257))
_PRODUCTS = ((1024, 1024, 1024), (256, 256, 256), (1000, 1001, 1002), (1, 4096, 4096), (16, 4096, 1024))

CASES = [
    Case("softmax", "rows", _ROWS, _matrices(1), lambda x: torch.softmax(x, -1), aim=1.2),
    Case("softmax_two_pass", "rows", _ROWS, _matrices(1), lambda x: torch.softmax(x, -1)),
    Case("layer_norm", "rows", _ROWS, _matrices(1, 2), _layer_norm, (_EPSILON,), aim=1.2),
    Case(
        "rms_norm",
        "rows",
        _ROWS,
        _matrices(1, 1),
        lambda x, weight: functional.rms_norm(x, x.shape[1:], weight, _EPSILON),
        (_EPSILON,),
        aim=1.2,
    ),
    Case("swiglu", "pointwise", _ROWS, _matrices(2), lambda gate, up: functional.silu(gate) * up, aim=1.2),
    Case("add", "pointwise", _ROWS, _matrices(2), torch.add),
    Case(
        "cross_entropy",
        "rows",
        _ROWS,
        lambda m, n: [torch.randn(m, n), torch.randint(n, (m,))],
        lambda logits, labels: functional.cross_entropy(logits, labels, reduction="none"),
    ),
    Case(
        "embedding",
        "pointwise",
        ((8192, 1024), (65536, 64)),
        lambda m, n: [torch.randint(32768, (m,)), torch.randn(32768, n)],
        functional.embedding,
        is_lookup=True,
    ),
    Case("long_sum", "sums", ((4, 1 << 22), (256, 1024)), _matrices(1), lambda x: x.sum(-1)),
    _product("matmul", _PRODUCTS, torch.matmul, (1.0,)),
    _product("matmul_split_k", ((64, 64, 65536),), torch.matmul),
    _product("bmm", ((16, 256, 256, 256), (512, 32, 32, 32)), torch.bmm),
    _attention("attention", is_causal=False),
    _attention("causal_attention", is_causal=True),
]
