"""What runs a kernel's operations: the tracer, which writes a program, or NumPy, for `ref`.

Promotion, indexing rules and every derived operation are written once, above these few primitives.
"""

from __future__ import annotations

import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import TYPE_CHECKING, Any, NamedTuple

from forgeline.contract.errors import blame
from forgeline.ir.expr import Op
from forgeline.ir.stmt import Fault
from forgeline.ir.types import Type
from forgeline.lang.sites import user_site
from forgeline.lang.tile.errors import NotInsideKernel

if TYPE_CHECKING:
    from forgeline.lang.tile.loops import Tile, Tiling
    from forgeline.lang.tile.value import Dim, Size, TileValue

_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
_active: ContextVar[Engine | None] = ContextVar("tile_engine", default=None)


class Callee(NamedTuple):
    """A function of scalars, for the tracer and for `ref`. Either gives one result, or tuples of them."""

    on_elements: Callable[..., Any]
    on_numbers: Callable[..., Any] | None


class Engine(ABC):
    """Operands have already been given the same rank and, where it matters, the same type."""

    def __init__(self) -> None:
        self._root: FrameType | None = None
        self._numbers: dict[object, int] = {}

    @contextmanager
    def entered(self, root: FrameType) -> Iterator[None]:
        """The kernel runs in frames below `root`."""
        self._root, token = root, _active.set(self)
        try:
            yield
        finally:
            self._root = None
            _active.reset(token)

    def number(self, kind: str, item: int = 0) -> int:
        """Counts things of a kind in order of appearance. One place in the source, by one chain of calls, is one."""
        places = []
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and frame is not self._root:
            if not frame.f_code.co_filename.startswith(_PACKAGE):
                position = list(frame.f_code.co_positions())[frame.f_lasti // 2]
                places.append((frame.f_code.co_filename, position))
            frame = frame.f_back
        count = sum(1 for key in self._numbers if isinstance(key, tuple) and key[0] == kind)
        return self._numbers.setdefault((kind, item, *places), count)

    @property
    @abstractmethod
    def is_in_loop(self) -> bool:
        """Whether a `tl.tile` or `tl.grid` loop is open."""

    @abstractmethod
    def known(self, value: TileValue) -> bool | int | float | None:
        """The number that a scalar is, if that is known now."""

    @abstractmethod
    def is_true(self, condition: Any) -> bool:
        """Whether a scalar condition surely holds."""

    @abstractmethod
    def simplified(self, size: Size) -> Size: ...

    @abstractmethod
    def constant(self, number: bool | int | float, type_: Type) -> Any:
        """The data of a scalar."""

    @abstractmethod
    def cast(self, value: TileValue, type_: Type) -> Any:
        """The data of the converted value."""

    @abstractmethod
    def apply(self, name: str, operands: Sequence[TileValue], type_: Type) -> TileValue:
        """One of `elementwise.PRIMITIVES`, on operands that broadcast."""

    @abstractmethod
    def call(self, callee: Callee, tiles: Sequence[TileValue]) -> Any:
        """A function of scalars, on each element. It may give a tuple."""

    @abstractmethod
    def arranged(self, value: TileValue, order: Sequence[int | None]) -> Any:
        """The data with these of its axes, and a new one of one element for each None. Those left out have one."""

    @abstractmethod
    def dim(self, length: Size, block: Size | None = None, most: Size | None = None) -> Dim:
        """An axis of this length. It may be a partial tile of `block` elements, and never has more than `most`."""

    @abstractmethod
    def tiles_from(self, begin: Size) -> list[Tile]:
        """The tiles of open loops whose own `begin` this is."""

    @abstractmethod
    def positions(self, dim: Dim) -> TileValue:
        """0, 1, 2... along it, as int32."""

    @abstractmethod
    def expanded(self, value: TileValue, dims: Sequence[Dim]) -> TileValue:
        """Broadcast against a tile that has these axes."""

    @abstractmethod
    def reduce(self, value: TileValue, op: Op, axes: Sequence[int]) -> TileValue:
        """It keeps the reduced axes, with one element each."""

    @abstractmethod
    def scan(self, value: TileValue, op: Op, axis: int) -> TileValue: ...

    @abstractmethod
    def dot(self, left: TileValue, right: TileValue, type_: Type) -> TileValue:
        """Both have two axes or more."""

    @abstractmethod
    def take(self, value: TileValue, indices: Sequence[TileValue]) -> TileValue:
        """An index that is out of range gives any value."""

    @abstractmethod
    def load(self, memory: Any, indices: Sequence[TileValue], mask: TileValue) -> TileValue:
        """The mask has the result's shape, and the indices are in range where it is set."""

    @abstractmethod
    def store(
        self, memory: Any, indices: Sequence[TileValue], mask: TileValue, value: TileValue, combine: Op | None
    ) -> None: ...

    @abstractmethod
    def allocate(self, type_: Type, shape: Sequence[Size]) -> Any:
        """The memory of a scratch tensor."""

    @abstractmethod
    def check(self, condition: Any, fault: Fault, *message: object) -> bool:
        """Fail the call unless it holds for every element. Returns whether the code that follows can rely on it."""

    @abstractmethod
    def block_size(self, number: int, low: int, most: Size | None, extent: Size) -> Size:
        """The entry of `block_sizes` with this number, for cutting up `extent`."""

    @abstractmethod
    def turns(self, tiling: Tiling) -> Iterator[list[Tile]]:
        """Called when Python itself iterates over a loop."""

    @abstractmethod
    def repeat(self, tiling: Tiling, body: Any) -> None:
        """Run a loop that carries nothing, whose body is a function of its item."""

    @abstractmethod
    def print(self, *message: object) -> None: ...


def current(what: str = "this") -> Engine:
    engine = _active.get()
    if engine is None:
        with blame(user_site()):
            raise NotInsideKernel(f"{what} can be used only inside a function that is marked @tl.kernel")
    return engine


def is_active() -> bool:
    return _active.get() is not None
