"""`Config`: how a kernel is cut up and laid out, which changes its speed and never its meaning."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from forgeline.lang.tile.errors import TypeInferenceError

KEYS = ("block_sizes", "loop_orders", "reduction_loops", "l2_groupings", "num_warps", "num_stages")


class Config(Mapping[str, Any]):
    """A mapping of params. What it leaves out has the target's default. Further keywords are the user's tunables."""

    def __init__(
        self,
        *,
        block_sizes: Sequence[int] | None = None,
        loop_orders: Sequence[Sequence[int]] | None = None,
        reduction_loops: Sequence[int | None] | None = None,
        l2_groupings: Sequence[int] | None = None,
        num_warps: int | None = None,
        num_stages: int | None = None,
        **tunables: object,
    ) -> None:
        if isinstance(reduction_loops, list | tuple):
            reduction_loops = [piece or 0 for piece in reduction_loops]  # TOML has no None.
        given = zip(KEYS, (block_sizes, loop_orders, reduction_loops, l2_groupings, num_warps, num_stages), strict=True)
        self._params = {key: value for key, value in given if value is not None} | tunables

    def __getitem__(self, key: str) -> Any:
        return self._params[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._params)

    def __len__(self) -> int:
        return len(self._params)

    def __getattr__(self, key: str) -> Any:
        if key.startswith("_") or (key not in self._params and key not in KEYS):
            raise AttributeError(f"this Config has no '{key}'")
        return self._params.get(key)

    def __repr__(self) -> str:
        return f"Config({', '.join(f'{key}={value!r}' for key, value in self.items())})"


def as_params(config: object) -> dict[str, Any]:
    if config is not None and not isinstance(config, Mapping):
        raise TypeInferenceError(f"config must be a tl.Config or a dict, not {type(config).__name__}")
    return dict(Config(**(config or {})))
