"""x86 instructions that LLVM does not find by itself."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import NamedTuple

from forgeline.codegen.expand import idioms
from forgeline.codegen.expand.integers import saturate
from forgeline.codegen.expand.terms import Rule, apply, as_unsigned, in_pieces, narrowed, regrouped, shift_right, xor
from forgeline.codegen.machine import Machine
from forgeline.ir.expr import Expr, Op, bitcast, cast, const, constant_of, eq, select, shuffle
from forgeline.ir.types import FLOAT32, INT8, INT16, INT32, UINT8, UINT64, Type

_MOST_TERMS = 128
_SEGMENT_BITS = 128  # Unpacking works within each such part of a register.


class _Instruction(NamedTuple):
    names: tuple[str, str, str]  # LLVM's, at 128, 256 and 512 bits. The first starts with the feature that it needs.
    operands: tuple[Type, Type]
    result: Type

    def width(self, machine: Machine, bits: int) -> int | None:
        """The widest register that has it, and that divides a vector of this size."""
        widths = {512: "avx512bw", 256: "avx2", 128: self.names[0].split(".")[0]}
        return next((width for width, feature in widths.items() if machine.has(feature) and bits % width == 0), None)

    def __call__(self, machine: Machine, a: Expr, b: Expr) -> Expr | None:
        bits = a.type.bits * a.type.lanes
        width = self.width(machine, bits)
        if width is None:
            return None
        result = self.result.with_lanes(bits // self.result.bits)
        return in_pieces(f"llvm.x86.{self.names[width // 256]}", result, width // self.result.bits, a, b)


_PMADDWD = _Instruction(("sse2.pmadd.wd", "avx2.pmadd.wd", "avx512.pmaddw.d.512"), (INT16, INT16), INT32)
_PMADDUBSW = _Instruction(("ssse3.pmadd.ub.sw.128", "avx2.pmadd.ub.sw", "avx512.pmaddubs.w.512"), (UINT8, INT8), INT16)
_PMULHRSW = _Instruction(("ssse3.pmul.hr.sw.128", "avx2.pmul.hr.sw", "avx512.pmul.hr.sw.512"), (INT16, INT16), INT16)
_PSADBW = _Instruction(("sse2.psad.bw", "avx2.psad.bw", "avx512.psad.bw.512"), (UINT8, UINT8), UINT64)
_PAIR_SUMS = {32: _PMADDWD, 16: _PMADDUBSW}


def _cannot_saturate(instruction: _Instruction, weight: Expr) -> bool:
    """pmaddubsw saturates, unless its weights are small."""
    known = constant_of(weight)
    return instruction is _PMADDWD or (known is not None and abs(known) <= 64)


def _terms(total: Expr) -> list[tuple[Expr, Op]]:
    """The terms of a sum, each with ADD or SUB."""
    pending = [(total, Op.ADD)]
    terms: list[tuple[Expr, Op]] = []
    while pending:
        term, sign = pending.pop()
        if term.op in (Op.ADD, Op.SUB) and len(pending) + len(terms) < _MOST_TERMS:
            pending += [(term.args[1], Op.ADD if term.op is sign else Op.SUB), (term.args[0], sign)]
        else:
            terms.append((term, sign))
    return terms


def _product(term: Expr, sign: Op, instruction: _Instruction) -> tuple[Expr, Expr] | None:
    pair = idioms.factors(term, *instruction.operands)
    if pair is None or not _cannot_saturate(instruction, pair[1]):
        return None
    if sign is Op.ADD:
        return pair
    weight = constant_of(pair[1])
    return None if weight is None or weight == pair[1].type.minimum else (pair[0], const(-weight, pair[1].type))


def _sum_of_products(expr: Expr, machine: Machine) -> Expr | None:
    """Multiply and add two terms at a time."""
    instruction, lanes = _PAIR_SUMS.get(expr.type.bits), expr.type.lanes
    if instruction is None or not (expr.type.is_integer and expr.has(Op.MUL) and expr.has(Op.CAST)):
        return None
    if instruction.width(machine, lanes * expr.type.bits // 2) is None:
        return None
    terms = [(term, sign, _product(term, sign, instruction)) for term, sign in _terms(expr)]
    paired = [position for position, (_, _, product) in enumerate(terms) if product]
    paired = paired[: len(paired) // 2 * 2]
    if not paired:
        return None
    total = _paired_sum([product for at in paired if (product := terms[at][2])], instruction, machine)
    for position, (term, sign, _) in enumerate(terms):
        if position not in paired:
            total = total + as_unsigned(term) if sign is Op.ADD else total - as_unsigned(term)
    return bitcast(expr.type, total)


def _paired_sum(products: Sequence[tuple[Expr, Expr]], instruction: _Instruction, machine: Machine) -> Expr:
    """The lanes stay in the order that unpacking gives until the end, as mending it crosses segments and is slow."""
    narrow = products[0][0].type
    lanes, segment = narrow.lanes, _SEGMENT_BITS // narrow.bits
    register = (instruction.width(machine, lanes * narrow.bits) or _SEGMENT_BITS) // narrow.bits
    order = sorted(range(lanes), key=lambda lane: (lane // register, lane % segment >= segment // 2))
    picks = [lane + side * lanes for lane in order for side in (0, 1)]
    sums = []
    for first, second in zip(products[::2], products[1::2], strict=True):
        left, right = (shuffle(pair, picks) for pair in zip(first, second, strict=True))
        sums.append(instruction(machine, left, right))
    total = functools.reduce(operator.add, (as_unsigned(each) for each in sums if each))
    return shuffle((total,), sorted(range(lanes), key=order.__getitem__))


def _sum_of_bytes(vector: Expr, machine: Machine) -> Expr | None:
    octets = narrowed(vector, UINT8)
    if octets is None:
        return None
    is_distance = octets.op is Op.INTRINSIC and octets.data == "absd" and octets.args[0].type is octets.type
    return _PSADBW(machine, *(octets.args if is_distance else (octets, const(0, octets.type))))


def _reduce(expr: Expr, machine: Machine) -> Expr | None:
    (vector,) = expr.args
    group = vector.type.lanes // expr.type.lanes
    if expr.data != Op.ADD or not expr.type.is_integer or group % 2:
        return None
    partial = _sum_of_bytes(vector, machine) if group % 8 == 0 else None
    instruction = _PAIR_SUMS.get(expr.type.bits)
    if partial is None and instruction is not None:
        pair = idioms.factors_or_itself(vector, *instruction.operands)
        partial = instruction(machine, *pair) if pair and _cannot_saturate(instruction, pair[1]) else None
    return partial and regrouped(expr, cast(expr.type, partial))


def _rounded_product(expr: Expr, machine: Machine) -> Expr | None:
    pair = idioms.rounded_q15_factors(expr)
    wrapped = pair and _PMULHRSW(machine, *pair)
    # Only -1 times -1 overflows, and nothing else gives the lowest number.
    return wrapped and xor(wrapped, select(eq(wrapped, INT16.minimum), const(-1, expr.type), 0))


def _rounding_shift(expr: Expr, machine: Machine) -> Expr | None:
    found = idioms.rounding_shift(expr) if expr.type.bits <= 16 else None
    if found is None:
        return None
    value, count = found
    if expr.type.kind == "uint":
        return apply("rounding_halving_add", shift_right(value, count - 1), const(0, expr.type))
    return _PMULHRSW(machine, value, const(1 << 15 - count, expr.type)) if expr.type.bits == 16 else None


def _extreme(expr: Expr, machine: Machine) -> Expr | None:
    """These instructions treat NaN just as the IR does, but LLVM misses them when an operand is 0."""
    if expr.type.element is not FLOAT32 or constant_of(expr.args[1]) != 0 or machine.has("avx512f"):
        return None
    return on_floats(expr.op.name.lower(), machine, *expr.args)


def on_floats(name: str, machine: Machine, *args: Expr) -> Expr | None:
    """An SSE instruction on float32, or its AVX form."""
    type_ = args[0].type
    if machine.has("avx") and type_.lanes % 8 == 0:
        return in_pieces(f"llvm.x86.avx.{name}.ps.256", type_, 8, *args)
    return in_pieces(f"llvm.x86.sse.{name}.ps", type_, 4, *args) if type_.lanes % 4 == 0 else None


def _narrowed_float(expr: Expr, machine: Machine) -> Expr | None:
    """The packing instructions saturate, so a conversion that does is the cheapest, and needs no lower bound."""
    (value,) = expr.args
    is_narrowing = value.type.element is FLOAT32 and expr.type.is_integer and expr.type.bits < 32
    if not is_narrowing or expr.type.lanes < 8 or machine.has("avx512f"):
        return None
    is_bounded_below = value.op is Op.MAX and constant_of(value.args[1]) == expr.type.minimum
    if is_bounded_below and value.args[0].op is Op.MIN and constant_of(value.args[0].args[1]) == expr.type.maximum:
        value = value.args[0]
    return saturate(cast(INT32, value), expr.type)


RULES: dict[Op | str, Rule] = {
    Op.ADD: lambda expr, machine: _rounding_shift(expr, machine) or _sum_of_products(expr, machine),
    Op.SUB: _sum_of_products,
    Op.REDUCE: _reduce,
    Op.MIN: _extreme,
    Op.MAX: _extreme,
    Op.CAST: lambda expr, machine: _rounded_product(expr, machine) or _narrowed_float(expr, machine),
    "saturating_cast": _rounded_product,
}
