"""NEON instructions that LLVM does not find by itself."""

from __future__ import annotations

from forgeline.codegen.expand import idioms
from forgeline.codegen.expand.terms import Rule, in_pieces, narrowed, regrouped
from forgeline.codegen.llvm.syntax import suffix
from forgeline.codegen.machine import Machine
from forgeline.ir.expr import Expr, Op, const
from forgeline.ir.types import INT8, UINT8, Type

_NAMES_ON_ARM32 = {
    "uhsub": "vhsubu",
    "shsub": "vhsubs",
    "sqrdmulh": "vqrdmulh",
    "urshl": "vrshiftu",
    "srshl": "vrshifts",
}


def _lane_by_lane(name: str, machine: Machine, *args: Expr) -> Expr | None:
    type_ = args[0].type
    width = next((width for width in (128, 64) if type_.bits * type_.lanes % width == 0), None)
    if width is None or type_.bits == 64:
        return None
    piece = type_.with_lanes(width // type_.bits)
    prefix = f"aarch64.neon.{name}" if machine.family == "arm64" else f"arm.neon.{_NAMES_ON_ARM32[name]}"
    return in_pieces(f"llvm.{prefix}.{suffix(piece)}", type_, piece.lanes, *args)


def _halving_sub(expr: Expr, machine: Machine) -> Expr | None:
    return _lane_by_lane("shsub" if expr.type.kind == "int" else "uhsub", machine, *expr.args)


def _rounding_shift(expr: Expr, machine: Machine) -> Expr | None:
    found = idioms.rounding_shift(expr)
    name = "srshl" if expr.type.kind == "int" else "urshl"
    return found and _lane_by_lane(name, machine, found[0], const(-found[1], expr.type))


def _rounded_product(expr: Expr, machine: Machine) -> Expr | None:
    pair = idioms.rounded_q15_factors(expr)
    return pair and _lane_by_lane("sqrdmulh", machine, *pair)


def _dot_product(expr: Expr, machine: Machine) -> Expr | None:
    (vector,) = expr.args
    is_sum = expr.data == Op.ADD and expr.type.is_integer and expr.type.bits == 32
    if not (is_sum and machine.has("dotprod")) or vector.type.lanes % 16 or vector.type.lanes // expr.type.lanes % 4:
        return None
    sums = expr.type.with_lanes(vector.type.lanes // 4)
    for name, octet in (("udot", UINT8), ("sdot", INT8)):
        if pair := idioms.factors_or_itself(vector, octet, octet):
            partial = in_pieces(f"llvm.aarch64.neon.{name}.v4i32.v16i8", sums, 4, const(0, sums), *pair)
            return regrouped(expr, partial)
    return None


def _sum_of_pairs(expr: Expr, machine: Machine) -> Expr | None:
    (vector,) = expr.args
    bits, lanes = vector.type.bits, vector.type.lanes
    is_sum = expr.data == Op.ADD and expr.type.is_integer and bits > 8
    if not is_sum or bits * lanes % 256 or lanes // expr.type.lanes % 2:
        return None
    for sign, half in (("u", Type("uint", bits // 2)), ("s", Type("int", bits // 2))):
        if narrow := narrowed(vector, half):
            name = f"aarch64.neon.{sign}addlp" if machine.family == "arm64" else f"arm.neon.vpaddl{sign}"
            types = f"{suffix(expr.type.with_lanes(128 // bits))}.{suffix(half.with_lanes(256 // bits))}"
            return regrouped(
                expr, in_pieces(f"llvm.{name}.{types}", expr.type.with_lanes(lanes // 2), 128 // bits, narrow)
            )
    return None


RULES: dict[Op | str, Rule] = {
    "halving_sub": _halving_sub,
    Op.ADD: _rounding_shift,
    Op.REDUCE: lambda expr, machine: _dot_product(expr, machine) or _sum_of_pairs(expr, machine),
    Op.CAST: _rounded_product,
    "saturating_cast": _rounded_product,
}
