"""What is measured. Nothing here imports PyTorch or Triton, so that our side can be built where they are absent."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

Tensors = list[Any]
Launcher = Callable[..., object]


class Case(NamedTuple):
    name: str
    module: str  # Of our generator, whose alias is `<name>_bf16`.
    sizes: tuple[tuple[int, ...], ...]  # The first is the usual one.
    tensors: Callable[..., Tensors]  # From `torch` and the sizes: fresh inputs, and then the output.
    function: Callable[..., Any]  # From `torch` and the inputs: what PyTorch gives.
    triton: str  # "module:function", which gives a launcher for each config from the sizes.
    scalars: tuple[float, ...] = ()  # Our kernel's last arguments.
    operations: Callable[..., float] | None = None  # From the sizes, where they and not the bytes set the speed.
    params: Mapping[str, object] = {}  # Those that the sizes fix.
    aim: float = 1  # Beside the fastest peer.


def normal(torch: Any, *shape: int) -> Any:
    return torch.randn(*shape, device="cuda", dtype=torch.bfloat16)


def _rows_and_vectors(count: int) -> Callable[..., Tensors]:
    return lambda torch, m, n: [normal(torch, m, n), *(normal(torch, n) for _ in range(count)), normal(torch, m, n)]


def _logits_and_labels(torch: Any, m: int, n: int) -> Tensors:
    return [normal(torch, m, n), torch.randint(n, (m,), device="cuda"), torch.empty(m, device="cuda")]


_EPSILON = 1e-5
_ROWS = ((4096, 8192), (131072, 256), (32768, 1024), (8192, 4097), (1024, 32768), (512, 131072))
_TRITON = "benchmarks.gpu_tiles.triton_rows"
_PRODUCTS = "benchmarks.gpu_tiles.triton_products"


def _attention(name: str, *, is_causal: bool) -> Case:
    return Case(
        name,
        "generators.tiles.attention",
        ((4, 16, 4096, 128), (16, 16, 1024, 128), (2, 16, 4001, 128)),
        lambda torch, *sizes: [normal(torch, *sizes) for _ in range(4)],
        lambda torch, q, k, v: torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=is_causal),
        f"{_PRODUCTS}:{name}",
        operations=lambda batch, heads, length, d: (2 if is_causal else 4) * batch * heads * length**2 * d,
        params={"head_dim": 128},
        aim=0.7,
    )


CASES = [
    Case(
        "softmax",
        "generators.tiles.rows",
        _ROWS,
        _rows_and_vectors(0),
        lambda torch, x: torch.softmax(x, -1),
        f"{_TRITON}:softmax",
    ),
    Case(
        "layer_norm",
        "generators.tiles.rows",
        _ROWS,
        _rows_and_vectors(2),
        lambda torch, x, weight, bias: torch.nn.functional.layer_norm(x, x.shape[1:], weight, bias, _EPSILON),
        f"{_TRITON}:layer_norm",
        (_EPSILON,),
    ),
    Case(
        "rms_norm",
        "generators.tiles.rows",
        _ROWS,
        _rows_and_vectors(1),
        lambda torch, x, weight: torch.nn.functional.rms_norm(x, x.shape[1:], weight, _EPSILON),
        f"{_TRITON}:rms_norm",
        (_EPSILON,),
    ),
    Case(
        "swiglu",
        "generators.tiles.pointwise",
        _ROWS,
        lambda torch, m, n: [normal(torch, m, n) for _ in range(3)],
        lambda torch, gate, up: torch.nn.functional.silu(gate) * up,
        f"{_TRITON}:swiglu",
    ),
    Case(
        "cross_entropy",
        "generators.tiles.rows",
        _ROWS,
        _logits_and_labels,
        lambda torch, logits, labels: torch.nn.functional.cross_entropy(logits, labels, reduction="none"),
        f"{_TRITON}:cross_entropy",
    ),
    Case(
        "matmul",
        "generators.tiles.products",
        ((4096, 4096, 4096), (8192, 8192, 1024), (2048, 2048, 2048), (4000, 4008, 4016), (2047, 2049, 2051)),
        lambda torch, m, n, k: [normal(torch, m, k), normal(torch, k, n), normal(torch, m, n)],
        lambda torch, a, b: a @ b,
        f"{_PRODUCTS}:matmul",
        (1.0,),
        lambda m, n, k: 2 * m * n * k,
        aim=0.85,
    ),
    _attention("attention", is_causal=False),
    _attention("causal_attention", is_causal=True),
]


def named(parts: Iterable[str]) -> list[Case]:
    """Those whose names contain any of these, or all."""
    wanted = list(parts) or [""]
    return [case for case in CASES if any(part in case.name for part in wanted)]
