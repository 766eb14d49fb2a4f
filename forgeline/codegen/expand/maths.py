"""Choose how each maths function is computed: by our own series, by an instruction, or by the C library."""

from __future__ import annotations

from collections.abc import Callable

from forgeline.codegen.expand import exponential, trigonometry, x86
from forgeline.codegen.expand.polynomial import plus, times
from forgeline.codegen.expand.terms import LIBRARY_CALL, Rule, apply, exact, in_pieces
from forgeline.codegen.machine import Machine
from forgeline.ir.expr import Expr, Op

_SERIES: dict[str, Callable[..., Expr]] = {
    "exp": exponential.exp,
    "log": exponential.log,
    "pow": exponential.power,
    "tanh": exponential.tanh,
    "erf": exponential.erf,
    "sin": trigonometry.sin,
    "cos": trigonometry.cos,
    "tan": trigonometry.tan,
    "atan": trigonometry.atan,
    "atan2": trigonometry.atan2,
    "fast_exp": exponential.fast_exp,
    "fast_exp2": exponential.exp2,
    "fast_tanh": exponential.tanh,
    "fast_log": exponential.fast_log,
    "fast_pow": exponential.fast_power,
    "fast_sin": trigonometry.fast_sin,
    "fast_cos": trigonometry.fast_cos,
}
_LIBRARY_ONLY = ("asin", "acos", "sinh", "cosh", "asinh", "acosh", "atanh")


def _on_gpu(name: str, x: Expr) -> Expr:
    return in_pieces(f"llvm.nvvm.{name}.approx.ftz.f", x.type, 1, x)


_GPU_ESTIMATES: dict[str, Callable[[Expr], Expr]] = {
    "fast_exp": lambda x: _on_gpu("ex2", times(x, exponential.LOG2_E)),
    "fast_exp2": lambda x: _on_gpu("ex2", x),
    "fast_log": lambda x: times(_on_gpu("lg2", x), exponential.LN2),
    "fast_inverse": lambda x: _on_gpu("rcp", x),
    "fast_inverse_sqrt": lambda x: _on_gpu("rsqrt", x),
}


def _estimate(expr: Expr, machine: Machine) -> Expr | None:
    """The machine's own quick approximation, if it has one."""
    if expr.type.bits != 32 or machine.is_strict:
        return None
    x = expr.args[0]
    if machine.family == "gpu" and expr.data == "fast_tanh":
        raised = _on_gpu("ex2", times(apply("abs", x), 2 * exponential.LOG2_E))
        return exponential.tanh_from(x, times(_on_gpu("rcp", plus(raised, 1)), 2), machine)
    if machine.family == "gpu" and expr.data in _GPU_ESTIMATES:
        return _GPU_ESTIMATES[expr.data](x)
    if machine.family == "x86" and expr.data.startswith("fast_inverse"):
        return x86.on_floats("rcp" if expr.data == "fast_inverse" else "rsqrt", machine, x)
    return None


def _function(expr: Expr, machine: Machine) -> Expr:
    if expr.type.bits == 32 and expr.data in _SERIES:
        return _estimate(expr, machine) or _SERIES[expr.data](*expr.args, machine)
    if expr.data == "fast_exp2":
        return apply("exp", times(expr.args[0], exponential.LN2))
    name = expr.data.removeprefix("fast_") + ("f" if expr.type.bits == 32 else "")
    return apply(LIBRARY_CALL + name, *expr.args)


def _inverse(expr: Expr, machine: Machine) -> Expr:
    (x,) = expr.args
    return _estimate(expr, machine) or exact(Op.DIV, 1, x if expr.data == "fast_inverse" else apply("sqrt", x))


RULES: dict[Op | str, Rule] = {
    **dict.fromkeys((*_SERIES, *_LIBRARY_ONLY), _function),
    "fast_inverse": _inverse,
    "fast_inverse_sqrt": _inverse,
}
