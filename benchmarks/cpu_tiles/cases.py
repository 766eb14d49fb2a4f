"""What is measured."""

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


def _matrices(count: int, vectors: int = 0) -> Callable[..., list[Any]]:
    return lambda m, n: [*(torch.randn(m, n) for _ in range(count)), *(torch.randn(n) for _ in range(vectors))]


def _factors(*sizes: int) -> list[Any]:
    *batch, m, n, k = sizes
    return [torch.randn(*batch, m, k), torch.randn(*batch, k, n)]


def _heads(*shape: int) -> list[Any]:
    return [torch.randn(*shape) for _ in range(3)]


def _layer_norm(x: Any, weight: Any, bias: Any) -> Any:
    return functional.layer_norm(x, x.shape[1:], weight, bias, _EPSILON)


_EPSILON = 1e-5
_ROWS = ((4096, 4096), (256, 1024), (32768, 100), (64, 50257))
_PRODUCTS = ((1024, 1024, 1024), (256, 256, 256), (1000, 1001, 1002), (1, 4096, 4096), (16, 4096, 1024))
_HEADS = ((1, 8, 2048, 64), (8, 8, 200, 64))

CASES = [
    Case("softmax", "rows", _ROWS, _matrices(1), lambda x: torch.softmax(x, -1)),
    Case("softmax_two_pass", "rows", _ROWS, _matrices(1), lambda x: torch.softmax(x, -1)),
    Case("layer_norm", "rows", _ROWS, _matrices(1, 2), _layer_norm, (_EPSILON,)),
    Case(
        "rms_norm",
        "rows",
        _ROWS,
        _matrices(1, 1),
        lambda x, weight: functional.rms_norm(x, x.shape[1:], weight, _EPSILON),
        (_EPSILON,),
    ),
    Case("swiglu", "pointwise", _ROWS, _matrices(2), lambda gate, up: functional.silu(gate) * up),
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
    ),
    Case("long_sum", "sums", ((4, 1 << 22), (256, 1024)), _matrices(1), lambda x: x.sum(-1)),
    Case("matmul", "products", _PRODUCTS, _factors, torch.matmul, (1.0,), is_product=True),
    Case("matmul_split_k", "products", ((64, 64, 65536),), _factors, torch.matmul, is_product=True),
    Case("bmm", "products", ((16, 256, 256, 256), (512, 32, 32, 32)), _factors, torch.bmm, is_product=True),
    Case("attention", "attention", _HEADS, _heads, functional.scaled_dot_product_attention),
    Case(
        "causal_attention",
        "attention",
        _HEADS,
        _heads,
        lambda q, k, v: functional.scaled_dot_product_attention(q, k, v, is_causal=True),
    ),
]
