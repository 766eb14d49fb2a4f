"""The instructions of one product, given its operands: by single warps (mma.sync), or by groups of four (wgmma)."""

from __future__ import annotations

from collections.abc import Sequence

from forgeline.ir.expr import Expr, Op, address_of, bitcast, concat, const, load, node
from forgeline.ir.stmt import Instruction
from forgeline.ir.types import INT32, UINT32
from forgeline.ir.visit import substitute
from forgeline.lang.tile import program as p
from forgeline.lang.tile.lowering.cuda.layout import LANE_BITS, Bit, Fragment, Layout, bits_of, in_binary
from forgeline.lang.tile.lowering.cuda.tensor_cores.plan import GROUP_BITS, STEP_BITS, Product
from forgeline.lang.tile.lowering.cuda.tensor_cores.shared_tile import ELEMENT_BYTES, Placed
from forgeline.lang.tile.lowering.cuda.thread import THREAD, Thread, from_thread_bits, plus

Operand = Placed | Fragment
# The number of the warp's first thread. Since it comes from a shuffle, the assembler knows that all lanes agree on it.
WARP_START = node(Op.VAR, INT32, (), ".warp_start")
_STEP_REGISTERS = 8  # Of a 16×16 matrix, in each thread.


def run(name: str, *operands: Expr, options: Sequence[int] = ()) -> Instruction:
    return Instruction(name, operands, tuple(map(int, options)))


def as_words(values: Sequence[Expr]) -> list[Expr]:
    """Pairs of 16-bit floats."""
    return [bitcast(UINT32, concat(values[first : first + 2])) for first in range(0, len(values), 2)]


def _corners(product: Product, outer: Sequence[Bit], depth: int) -> list[frozenset[Bit]]:
    """The bits that are set in the first position of each part of the result, at this depth."""
    found = [frozenset(bit for bit in bits_of(product.dot.axis) if depth >> bit[1] & 1)]
    for bit in outer:
        found += [each | {bit} for each in found]
    return found


def _sum_at(weights: dict[Bit, int], corner: frozenset[Bit]) -> int:
    return sum(weights.get(bit, 0) for bit in corner)


def _words_at(fragment: Fragment, corner: frozenset[Bit]) -> list[Expr]:
    first = _sum_at(in_binary(fragment.layout.registers), corner)
    return as_words(fragment.values[first : first + _STEP_REGISTERS])


def _depths(product: Product) -> range:
    return range(0, product.dot.axis.size.data, 1 << STEP_BITS)


class _Loader:
    """Reads the 16×16 parts of a tile in shared memory into registers, each once."""

    def __init__(self, thread: Thread, product: Product, placed: Placed, order: tuple[p.Axis, p.Axis]) -> None:
        """The four 8×8 matrices of a part go along `order[0]` first."""
        tile, depth = placed.tile, product.dot.axis
        own = set(tile.bits)
        parts = [*(bit for bit in product.layout.registers[3:] if bit in own), *bits_of(depth)[STEP_BITS:]]
        lanes = (*bits_of(tile.rows)[:3], *((axis.name, 3) for axis in order))
        warps = tuple(bit if bit in own else None for bit in product.layout.warps)
        self._thread, self._buffer, self._is_transposed = thread, placed.buffer, tile.inner != depth
        self._numbers = in_binary(parts)
        self._offsets = placed.offsets(Layout(tuple(parts), lanes, warps))
        self._loaded: dict[int, list[Expr]] = {}

    def words(self, corner: frozenset[Bit]) -> list[Expr]:
        number, thread = _sum_at(self._numbers, corner), self._thread
        if number not in self._loaded:
            words, source = thread.registers(UINT32, 4), address_of(self._buffer, self._offsets[number])
            thread.add(run("load_matrices", address_of(words, const(0)), source, options=[self._is_transposed]))
            self._loaded[number] = [load(words, UINT32, const(word)) for word in range(4)]
        return self._loaded[number]


def multiply_in_warps(thread: Thread, product: Product, left: Operand, right: Placed, sums: str) -> None:
    """Add the product to the registers in `sums`."""
    depth, options = product.dot.axis, [product.dot.left.type.kind == "bfloat"]
    lefts = left if isinstance(left, Fragment) else _Loader(thread, product, left, (product.rows, depth))
    rights = _Loader(thread, product, right, (depth, product.columns))
    for start in _depths(product):
        for part, corner in enumerate(_corners(product, product.layout.registers[3:], start)):
            a = _words_at(lefts, corner) if isinstance(lefts, Fragment) else lefts.words(corner)
            b = rights.words(corner)
            for half in range(2):
                first = address_of(sums, const(part * _STEP_REGISTERS + half * 4))
                thread.add(run("warp_product", first, *a, *b[2 * half : 2 * half + 2], options=options))


def _described(product: Product, placed: Placed) -> tuple[Placed, list[int]]:
    """The part of a tile that this group of warps reads, and how it lies."""
    tile, first = placed.tile, LANE_BITS + GROUP_BITS
    steps = [tile.steps.get(bit, 0) if bit else 0 for bit in product.layout.threads[first:]]
    own = substitute(from_thread_bits([0] * first + steps), {THREAD.data: WARP_START})
    is_transposed = tile.inner != product.dot.axis
    panel_bytes = tile.swizzle << len(bits_of(tile.rows)) if is_transposed else 8 * ELEMENT_BYTES  # Otherwise unused.
    return placed._replace(start=plus(placed.start, own)), [tile.swizzle, 8 * tile.swizzle, panel_bytes, is_transposed]


def _accumulators(product: Product, sums: str) -> list[Expr]:
    """Each is what one instruction adds to."""
    return [address_of(sums, const(first)) for first in range(0, product.layout.size, product.width // 2)]


def awaiting(product: Product, sums: str) -> Instruction:
    """Waits for all that were committed."""
    return run("await_products", *_accumulators(product, sums), options=[product.width // 2, 0])


def group_products(thread: Thread, product: Product, left: Operand, right: Placed, sums: str) -> list[Instruction]:
    """What starts the product. `sums` holds the addend if there is one, and is then out of bounds until awaited."""
    adds = const(product.dot.addend is not None)
    count, parts = product.width // 2, _accumulators(product, sums)
    outer = product.layout.registers[count.bit_length() - 1 :]
    right, options = _described(product, right)
    if isinstance(left, Placed):
        left, left_options = _described(product, left)
        options += left_options
    name = "group_product" if isinstance(left, Placed) else "group_product_of_registers"
    options = [product.dot.left.type.kind == "bfloat", product.width, *options]
    matrices: dict[Expr, list[Expr]] = {part: [] for part in parts}
    for start in _depths(product):
        for part, corner in zip(parts, _corners(product, outer, start), strict=True):
            matrices[part].append(right.at(_sum_at(right.tile.steps, corner)))
            if isinstance(left, Placed):
                matrices[part].append(left.at(_sum_at(left.tile.steps, corner)))
            else:
                matrices[part] += thread.lets(_words_at(left, corner))
    return [run("begin_products"), *(run(name, part, adds, *matrices[part], options=options) for part in parts)]
