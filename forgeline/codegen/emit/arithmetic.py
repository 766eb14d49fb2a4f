"""Operations that are one instruction, or nearly so."""

from __future__ import annotations

from forgeline.codegen.emit.function import ExprTable, Function, OperandTable
from forgeline.codegen.expand.terms import FROM_HALF, RARELY, SIGNED_QUOTIENT, TO_BFLOAT, TO_HALF, UNSIGNED_QUOTIENT
from forgeline.codegen.llvm.syntax import Value, literal, type_name, vector_of
from forgeline.ir.expr import STRICT, Expr, Op, constant_of

_ARITHMETIC = {Op.ADD: "add", Op.SUB: "sub", Op.MUL: "mul", Op.DIV: "div"}
_BITWISE = {Op.AND: "and", Op.OR: "or", Op.XOR: "xor"}
_COMPARISONS = {
    "float": {Op.EQ: "fcmp oeq", Op.NE: "fcmp une", Op.LT: "fcmp olt", Op.LE: "fcmp ole"},
    "int": {Op.EQ: "icmp eq", Op.NE: "icmp ne", Op.LT: "icmp slt", Op.LE: "icmp sle"},
    "uint": {Op.EQ: "icmp eq", Op.NE: "icmp ne", Op.LT: "icmp ult", Op.LE: "icmp ule"},
}


def _binary(fn: Function, instruction: str, expr: Expr) -> Value:
    a, b = expr.args
    return fn.pure(type_name(expr.type), f"{instruction} {fn.value(a)}, {fn.value(b).text}")


def _arithmetic(fn: Function, expr: Expr) -> Value:
    name = _ARITHMETIC[expr.op]
    if expr.type.is_float:
        is_strict = expr.data == STRICT or fn.machine.is_strict
        # Reassociating shortens chains of dependent steps, whose latency a GPU hides with other threads.
        liberties = "contract nsz" if fn.machine.family == "gpu" else "contract nsz reassoc"
        return _binary(fn, f"f{name}" if is_strict else f"f{name} {liberties}", expr)
    # Told that nothing overflows, LLVM takes every sum apart, in time exponential in its terms. Inner loops repay it.
    cannot_overflow = expr.type.is_index and (fn.machine.family == "gpu" or fn.changes_fastest(expr))
    return _binary(fn, f"{name} nsw" if cannot_overflow else name, expr)


def _compare(fn: Function, expr: Expr) -> Value:
    return _binary(fn, _COMPARISONS.get(expr.args[0].type.kind, _COMPARISONS["uint"])[expr.op], expr)


def _not(fn: Function, expr: Expr) -> Value:
    value = fn.value(expr.args[0])
    return fn.pure(value.type, f"xor {value}, {literal(expr.type, -1).text}")


def _shift(fn: Function, expr: Expr) -> Value:
    value, count = expr.args
    known, mask = constant_of(count), expr.type.bits - 1
    if known is None:
        amount = fn.pure(type_name(count.type), f"and {fn.value(count)}, {literal(count.type, mask).text}")
    else:
        amount = literal(expr.type, known & mask)
    instruction = "shl" if expr.op is Op.SHL else "ashr" if expr.type.kind == "int" else "lshr"
    return fn.pure(type_name(expr.type), f"{instruction} {fn.value(value)}, {amount.text}")


def _select(fn: Function, expr: Expr) -> Value:
    return fn.pure(type_name(expr.type), "select " + ", ".join(str(fn.value(arg)) for arg in expr.args))


def _cast(fn: Function, expr: Expr) -> Value:
    source, to = expr.args[0].type, expr.type
    value, name = fn.value(expr.args[0]), type_name(to)
    if to.is_bool:
        return fn.pure(name, f"{'fcmp une' if source.is_float else 'icmp ne'} {value}, zeroinitializer")
    if source.is_float and to.is_float:
        return fn.convert("fpext" if to.bits > source.bits else "fptrunc", value, name)
    if to.is_float:
        return fn.convert("sitofp" if source.kind == "int" else "uitofp", value, name)
    if not source.is_float:
        return fn.convert("trunc" if to.bits < source.bits else "sext" if source.kind == "int" else "zext", value, name)
    # Out of range, LLVM's result is poison, which would pass through a later clamp and void it.
    return fn.pure(name, f"freeze {fn.convert('fptosi' if to.kind == 'int' else 'fptoui', value, name)}")


def _from_half(fn: Function, expr: Expr) -> Value:
    half = fn.convert("bitcast", fn.value(expr.args[0]), vector_of("half", expr.type.lanes))
    return fn.convert("fpext", half, type_name(expr.type))


def _to_half(fn: Function, expr: Expr) -> Value:
    element = "bfloat" if expr.data == TO_BFLOAT else "half"
    half = fn.convert("fptrunc", fn.value(expr.args[0]), vector_of(element, expr.type.lanes))
    return fn.convert("bitcast", half, type_name(expr.type))


def _rarely(fn: Function, expr: Expr) -> Value:
    condition, *choices = expr.args
    if fn.level(fn.value(condition)) < fn.depth:
        return _select(fn, expr)  # Without a branch, all of it can leave the loop.
    labels, joined = (fn.label("unusual"), fn.label("usual")), fn.label("joined")
    fn.branch(fn.value(condition), *labels, is_rare=True)
    incoming = []
    for label, choice in zip(labels, choices, strict=True):
        fn.start(label)
        with fn.scope():
            incoming.append((fn.value(choice), fn.current))
        fn.jump(joined)
    fn.start(joined)
    return fn.phi(*incoming)


EXPRESSIONS: ExprTable = {
    Op.CONST: lambda _, expr: literal(expr.type, expr.data),
    Op.VAR: lambda fn, expr: fn.lookup(expr.data),
    Op.CAST: _cast,
    Op.BITCAST: lambda fn, expr: fn.convert("bitcast", fn.value(expr.args[0]), type_name(expr.type)),
    **dict.fromkeys(_ARITHMETIC, _arithmetic),
    **dict.fromkeys(_BITWISE, lambda fn, expr: _binary(fn, _BITWISE[expr.op], expr)),
    **dict.fromkeys(_COMPARISONS["int"], _compare),
    Op.NOT: _not,
    Op.SHL: _shift,
    Op.SHR: _shift,
    Op.SELECT: _select,
    UNSIGNED_QUOTIENT: lambda fn, expr: _binary(fn, "udiv", expr),
    SIGNED_QUOTIENT: lambda fn, expr: _binary(fn, "sdiv", expr),
    FROM_HALF: _from_half,
    TO_HALF: _to_half,
    TO_BFLOAT: _to_half,
    RARELY: _rarely,
}
OPERANDS: OperandTable = {RARELY: lambda _, expr: expr.args[:1]}
