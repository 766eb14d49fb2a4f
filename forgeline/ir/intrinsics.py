"""The functions that `Op.INTRINSIC` can name."""

from __future__ import annotations

from typing import Literal, NamedTuple


class Intrinsic(NamedTuple):
    arity: int
    operands: Literal["float", "integer", "number"]  # All operands have one type.
    result: Literal["same", "unsigned", "bool", "any"] = "same"  # "unsigned" leaves a float type as it is.


_FLOAT_FUNCTIONS = (
    *("floor", "ceil", "trunc", "round"),  # `round` takes ties to even.
    *("sqrt", "exp", "log", "erf", "sin", "cos", "tan", "asin", "acos", "atan"),
    *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
    *("fast_exp", "fast_exp2", "fast_log", "fast_sin", "fast_cos", "fast_tanh"),
    *("fast_inverse", "fast_inverse_sqrt"),
)

INTRINSICS: dict[str, Intrinsic] = {
    **dict.fromkeys(_FLOAT_FUNCTIONS, Intrinsic(1, "float")),
    **dict.fromkeys(("pow", "fast_pow", "atan2"), Intrinsic(2, "float")),
    "fma": Intrinsic(3, "float"),
    **dict.fromkeys(("is_nan", "is_inf", "is_finite"), Intrinsic(1, "float", "bool")),
    "abs": Intrinsic(1, "number", "unsigned"),
    "absd": Intrinsic(2, "number", "unsigned"),
    "saturating_cast": Intrinsic(1, "number", "any"),  # NaN gives 0.
    **dict.fromkeys(("saturating_add", "saturating_sub"), Intrinsic(2, "integer")),
    # (a + b) >> 1, (a + b + 1) >> 1 and (a - b) >> 1, computed without overflow.
    **dict.fromkeys(("halving_add", "rounding_halving_add", "halving_sub"), Intrinsic(2, "integer")),
    **dict.fromkeys(("div_round_to_zero", "mod_round_to_zero"), Intrinsic(2, "integer")),  # 0 for a zero divisor.
    **dict.fromkeys(("popcount", "count_leading_zeros", "count_trailing_zeros"), Intrinsic(1, "integer")),
}
