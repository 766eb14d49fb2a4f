"""`Instruction` statements. Copies and products take effect at once; the emulated device is the one that delays them.

Lane 4g + t holds, of each 8×8 matrix of a fragment, the elements of row g in columns 2t and 2t + 1.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from forgeline.ir.gpus import WARP_SIZE
from forgeline.ir.instructions import INSTRUCTIONS, swizzled
from forgeline.ir.interpreter.memory import Buffer, Pointer
from forgeline.ir.interpreter.outcome import InterpreterError, UndefinedValueError
from forgeline.ir.interpreter.scalars import from_bits, to_bits
from forgeline.ir.interpreter.threads import Stall
from forgeline.ir.module import TensorMap
from forgeline.ir.stmt import Instruction
from forgeline.ir.types import BFLOAT16, FLOAT16, FLOAT32

_Waiting = Generator[Stall, Any, None]
_Matrix = Callable[[int, int], float]  # From a row or column of the result and a depth to an operand's element.


class BoundMap(NamedTuple):
    map: TensorMap
    buffer: Buffer
    axes: tuple[tuple[int, ...], ...]  # (extent, stride)


@dataclass
class _Signal:
    arrivals: int
    missing: int
    bytes: int = 0
    parity: int = 0

    def change(self, arrivals: int, bytes_: int) -> None:
        self.missing, self.bytes = self.missing - arrivals, self.bytes + bytes_
        if not self.missing and not self.bytes:
            self.missing, self.parity = self.arrivals, 1 - self.parity


def _until(is_over: Callable[[], bool]) -> _Waiting:
    yield Stall(has_moved=True)
    while not is_over():
        yield Stall(has_moved=False)


def _read(place: Pointer, offset: int) -> Any:
    value = place.buffer.read(place.buffer.offset((place.offset + offset,), is_flat=True))
    if value is None:
        raise UndefinedValueError(f"an instruction reads an undefined element of {place.buffer.name}")
    return value


def _write(place: Pointer, offset: int, value: Any) -> None:
    place.buffer.write(place.buffer.offset((place.offset + offset,), is_flat=True), value)


def _swizzled(tile: Pointer, byte: int, swizzle: int) -> int:
    """The offset in elements from `tile` at which the byte at this offset is kept."""
    return (swizzled(int(tile) + byte, swizzle) - int(tile)) // tile.buffer.type.bytes


def _half(word: int, position: int, is_bfloat: int) -> float:
    return float(from_bits(word >> position * 16 & 0xFFFF, BFLOAT16 if is_bfloat else FLOAT16))


def _left_in_registers(warp: Sequence[Sequence[Any]], first: int, is_bfloat: int) -> _Matrix:
    return lambda row, k: _half(warp[row % 8 * 4 + k % 8 // 2][first + row // 8 % 2 + k // 8 * 2], k % 2, is_bfloat)


def _in_shared(tile: Pointer, swizzle: int, group_bytes: int, panel_bytes: int, is_transposed: int) -> _Matrix:
    def element(line: int, k: int) -> float:
        row, byte = (k, 2 * line) if is_transposed else (line, 2 * k)
        offset = row // 8 * group_bytes + row % 8 * swizzle + byte // swizzle * panel_bytes + byte % swizzle
        return float(_read(tile, _swizzled(tile, offset, swizzle)))

    return element


def _accumulate(sums: Pointer, thread: int, columns: int, left: _Matrix, right: _Matrix, adds: int = 1) -> None:
    first_row = thread // WARP_SIZE % 4 * 16 + thread % WARP_SIZE // 4
    rows = [[left(first_row + half, k) for k in range(16)] for half in (0, 8)]
    for register in range(columns // 2):
        column = register // 4 * 8 + thread % 4 * 2 + register % 2
        total = sum(value * right(column, k) for k, value in enumerate(rows[register // 2 % 2]))
        _write(sums, register, FLOAT32.wrap(total + (_read(sums, register) if adds else 0)))


def _box_offsets(tile: Pointer, bound: BoundMap, at: Sequence[int]) -> list[tuple[int, int | None]]:
    """For each element of a box, its offset in the tile and, unless it is outside the tensor, in the buffer."""
    offsets: list[tuple[int, int | None]] = []
    for number, steps in enumerate(itertools.product(*map(range, bound.map.box[::-1]))):
        places = [(start + step, *axis) for start, step, axis in zip(at, steps[::-1], bound.axes, strict=True)]
        is_inside = all(0 <= place < extent for place, extent, _ in places)
        in_tile = _swizzled(tile, number * tile.buffer.type.bytes, bound.map.swizzle)
        offsets.append((in_tile, sum(place * stride for place, _, stride in places) if is_inside else None))
    return offsets


class Hardware:
    """What the threads of one block share, besides their memory."""

    def __init__(self) -> None:
        self._signals: dict[int, _Signal] = {}
        self._meetings: dict[object, dict[int, Sequence[Any]]] = defaultdict(dict)

    def run(self, stmt: Instruction, thread: int, operands: Sequence[Any]) -> _Waiting:
        if None in operands:
            raise UndefinedValueError(f"an operand of {stmt.name} is undefined")
        if INSTRUCTIONS[stmt.name].is_collective:
            warp = yield from self._meet((stmt.name, thread // WARP_SIZE), WARP_SIZE, thread, operands)
            _with_warp(stmt, thread, warp)
            yield from self._meet((stmt.name, thread // WARP_SIZE), WARP_SIZE, thread, ())
        elif stmt.name == "partial_barrier":
            yield from self._meet(operands[0], operands[1], thread, ())
        elif stmt.name == "pass_barrier":
            yield next(self._meet(operands[0], operands[1], thread, ()))
        elif stmt.name == "await_phase":
            yield from _until(lambda: self._signal(operands[0]).parity != operands[1])
        else:
            self._alone(stmt, operands)

    def _meet(self, key: object, count: int, thread: int, given: Sequence[Any]) -> Generator[Stall, Any, list[Any]]:
        meeting = self._meetings[key]
        meeting[thread] = given
        if len(meeting) == count:
            del self._meetings[key]
        yield from _until(lambda: len(meeting) == count)
        return [meeting[each] for each in sorted(meeting)]

    def _signal(self, place: Pointer) -> _Signal:
        if int(place) not in self._signals:
            raise InterpreterError(f"a signal in {place.buffer.name} is used before it is initialised")
        return self._signals[int(place)]

    def _alone(self, stmt: Instruction, operands: Sequence[Any]) -> None:
        match stmt.name, operands:
            case "copy", (to, source, count):
                size = to.buffer.type.bytes
                for offset in range(16 // size):
                    _write(to, offset, _read(source, offset) if offset * size < count else to.buffer.type.wrap(0))
            case "init_signal", (signal,):
                self._signals[int(signal)] = _Signal(stmt.options[0], stmt.options[0])
            case (("arrive" | "arrive_expecting"), (signal, *expected)):
                self._signal(signal).change(1, sum(expected))
            case "load_box", (tile, signal, bound, *at):
                offsets, zero = _box_offsets(tile, bound, at), tile.buffer.type.wrap(0)
                for in_tile, in_tensor in offsets:
                    _write(tile, in_tile, zero if in_tensor is None else _read(Pointer(bound.buffer, 0), in_tensor))
                self._signal(signal).change(0, -len(offsets) * tile.buffer.type.bytes)
            case "store_box", (tile, bound, *at):
                for in_tile, in_tensor in _box_offsets(tile, bound, at):
                    if in_tensor is not None:
                        _write(Pointer(bound.buffer, 0), in_tensor, _read(tile, in_tile))


def _with_warp(stmt: Instruction, thread: int, warp: Sequence[Sequence[Any]]) -> None:
    lane, options = thread % WARP_SIZE, stmt.options
    own, row, column = warp[lane], lane // 4, lane % 4 * 2
    if stmt.name == "warp_product":

        def right(column: int, k: int) -> float:
            return _half(warp[column * 4 + k % 8 // 2][5 + k // 8], k % 2, options[0])

        _accumulate(own[0], lane, 8, _left_in_registers(warp, 1, options[0]), right)
    elif stmt.name == "load_matrices":
        for matrix in range(4):
            places = [(column + half, row) if options[0] else (row, column + half) for half in range(2)]
            low, high = (to_bits(_read(warp[matrix * 8 + r][1], c), own[1].buffer.type) for r, c in places)
            _write(own[0], matrix, low | high << 16)
    elif stmt.name == "store_matrices":
        for matrix, half in itertools.product(range(4), range(2)):
            value = from_bits(own[1 + matrix] >> half * 16 & 0xFFFF, own[0].buffer.type)
            _write(warp[matrix * 8 + row][0], column + half, value)
    elif stmt.name.startswith("group_product"):
        left = _in_shared(own[3], *options[6:]) if options[6:] else _left_in_registers(warp, 3, options[0])
        _accumulate(own[0], thread, options[1], left, _in_shared(own[2], *options[2:6]), own[1])
