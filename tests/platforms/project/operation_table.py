"""Every operation of the language, as rows of expressions over three values of one type."""

import operator

import forgeline as fl

TYPES = {
    "bool": fl.Bool(),
    **{f"int{bits}": fl.Int(bits) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": fl.UInt(bits) for bits in (8, 16, 32, 64)},
    "float16": fl.Float(16),
    "bfloat16": fl.BFloat(16),
    "float32": fl.Float(32),
    "float64": fl.Float(64),
}

# These may differ in their last bits between platforms.
APPROXIMATE = (
    *("exp", "log", "erf", "sin", "cos", "tan", "asin", "acos", "atan", "atan2", "pow", "hypot"),
    *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
)


def rows(a, b, c):
    """The expressions by name."""
    type_ = a.type()
    table = {name: getattr(operator, name)(a, b) for name in ("eq", "ne")}
    table["select"] = fl.select(a == b, b, c)
    if not type_.is_float():
        table |= {name: getattr(operator, name)(a, b) for name in ("and_", "or_", "xor")} | {"invert": ~a}
    if not type_.is_bool():
        table |= {name: getattr(operator, name)(a, b) for name in ("lt", "le")}
        table |= _float_rows(a, b, c) if type_.is_float() else _integer_rows(a, b, c)
    for name, to in TYPES.items():
        # A float that an integer cannot hold may become anything.
        is_lossy = type_.is_float() and not to.is_float()
        table[f"cast to {name}"] = fl.cast(to, fl.select(fl.abs(a) < 100, fl.abs(a), 7) if is_lossy else a)
        if not (to.is_float() or to.is_bool() or type_.is_bool()):
            table[f"saturate to {name}"] = fl.saturating_cast(to, a)
    return table


def _integer_rows(a, b, c):
    type_ = a.type()
    # int32 and int64 may not overflow.
    small = [each >> (type_.bits() // 2 + 1) if type_.is_int() and type_.bits() >= 32 else each for each in (a, b)]
    count = b & (type_.bits() - 1)
    table = {name: getattr(operator, name)(*small) for name in ("add", "sub", "mul", "floordiv", "mod")}
    table |= {"lshift": small[0] << (count >> 1), "rshift": a >> count, "div by 7": a // 7, "mod by 7": a % 7}
    table |= {name: getattr(fl, name)(a) for name in ("abs", "popcount", "count_leading_zeros", "count_trailing_zeros")}
    binary = ["min", "max", "absd", "saturating_add", "saturating_sub", "halving_add", "halving_sub"]
    binary += ["rounding_halving_add"] + (["widening_add", "widening_sub", "widening_mul"] * (type_.bits() < 64))
    table |= {name: getattr(fl, name)(a, b) for name in binary}
    table |= {name: getattr(fl, name)(*small) for name in ("div_round_to_zero", "mod_round_to_zero")}
    table |= {"rounding_shift_right": fl.rounding_shift_right(a, 3), "clamp": fl.clamp(a, 3, 100)}
    if type_.bits() < 64:
        table["rounding_mul_shift_right"] = fl.rounding_mul_shift_right(a, b, type_.bits() - 1)
        table["lerp"] = fl.lerp(a, b, fl.cast(fl.UInt(8), c))
    return table


def _float_rows(a, b, c):
    table = {name: getattr(operator, name)(a, b) for name in ("add", "sub", "mul", "truediv", "mod")}
    table |= {"multiply then add": a * b + c, "absd": fl.absd(a, b)}
    unary = ("abs", "floor", "ceil", "trunc", "round", "fract", "sqrt", "is_nan", "is_inf", "is_finite")
    table |= {name: getattr(fl, name)(a) for name in unary}
    # Machines disagree on which operand a NaN, or a zero of the other sign, selects.
    ordered = [fl.select(fl.is_nan(each) | (each == 0), 1, each) for each in (a, b)]
    table |= {name: getattr(fl, name)(*ordered) for name in ("min", "max")}
    tame = [fl.select(fl.abs(each) < 8, each, 1) for each in (a, b)]
    for name in APPROXIMATE:
        table[name] = getattr(fl, name)(*tame[: 2 if name in ("atan2", "pow", "hypot") else 1])
    return table
