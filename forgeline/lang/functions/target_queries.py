"""Expressions whose value is a fact about the target, filled in once that is known."""

from __future__ import annotations

from collections.abc import Callable

from forgeline.contract.frozen import frozen
from forgeline.ir import expr as ir
from forgeline.ir import types as ir_types
from forgeline.lang.enums import checked
from forgeline.lang.expr import Expr, wrap
from forgeline.lang.names import Name
from forgeline.lang.target import Target
from forgeline.lang.target_enums import TargetArch, TargetFeature, TargetOS
from forgeline.lang.types import Type, as_type


@frozen(eq=False)
class TargetQuery:
    answer: Callable[[Target], int]


def _query(label: str, type_: ir_types.Type, answer: Callable[[Target], int]) -> Expr:
    return wrap(ir.var(Name(label, TargetQuery(answer)), type_))


def target_arch_is(arch: TargetArch) -> Expr:
    checked(arch, TargetArch, "an architecture")
    return _query("target_arch_is", ir_types.BOOL, lambda target: target.arch is arch)


def target_os_is(os: TargetOS) -> Expr:
    checked(os, TargetOS, "a system")
    return _query("target_os_is", ir_types.BOOL, lambda target: target.os is os)


def target_has_feature(feature: TargetFeature) -> Expr:
    checked(feature, TargetFeature, "a feature")
    return _query("target_has_feature", ir_types.BOOL, lambda target: target.has_feature(feature))


def target_bits() -> Expr:
    return _query("target_bits", ir_types.INT32, lambda target: target.bits)


def target_natural_vector_size(type_: Type) -> Expr:
    element = as_type(type_)
    return _query("target_natural_vector_size", ir_types.INT32, lambda target: target.natural_vector_size(element))
