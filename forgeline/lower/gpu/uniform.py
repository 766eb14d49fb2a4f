"""Compute on the host what is the same for every thread, and pass it to the kernel.

kernel k(w, x0): f[min(i, w + x0 - 1)]      ->      kernel k(u): f[min(i, u)], launched with u = w + x0 - 1
"""

from __future__ import annotations

import dataclasses

from forgeline.ir.expr import Expr, Op, var
from forgeline.ir.module import Kernel, Module
from forgeline.ir.stmt import Block, Launch, Stmt
from forgeline.ir.visit import all_exprs, map_exprs, map_stmts, postorder, rewrite, substitute

_MOST_SCALARS = 256  # The parameters of a kernel must fit in 4 KiB.
_ON_THE_DEVICE = sum(1 << op for op in (Op.GPU_ID, Op.CALL, Op.STRING, Op.WARP_SHUFFLE, Op.WARP_REDUCE))


def hoist_uniform_values(module: Module) -> Module:
    changes = {kernel.name: _hoisted(kernel) for kernel in module.kernels}

    def launch(stmt: Stmt) -> Stmt:
        if not isinstance(stmt, Launch):
            return stmt
        old = next(kernel for kernel in module.kernels if kernel.name == stmt.kernel)
        passed = {scalar.data: value for scalar, value in zip(old.scalars, stmt.scalars, strict=True)}
        return dataclasses.replace(stmt, scalars=tuple(substitute(value, passed) for value in changes[old.name][1]))

    kernels = tuple(kernel for kernel, _ in changes.values())
    return dataclasses.replace(module, body=map_stmts(module.body, launch) if kernels else module.body, kernels=kernels)


def _hoisted(kernel: Kernel) -> tuple[Kernel, list[Expr]]:
    """The new kernel, and what each of its scalars is in terms of the old ones."""
    if kernel.is_final:
        return kernel, list(kernel.scalars)
    given = {scalar.data for scalar in kernel.scalars}

    def is_uniform(expr: Expr) -> bool:
        return expr.free <= given and not expr.reads and not expr.ops & _ON_THE_DEVICE and expr.type.lanes == 1

    roots = all_exprs(kernel.body)
    reached = roots + [arg for expr in postorder(roots, lambda e: not is_uniform(e)) for arg in expr.args]
    values = list(dict.fromkeys(expr for expr in reached if is_uniform(expr) and expr.free))
    if len(values) > _MOST_SCALARS:
        return kernel, list(kernel.scalars)
    scalars = tuple(each if each.op is Op.VAR else var(f".uniform.{n}", each.type) for n, each in enumerate(values))
    memo = dict(zip(values, scalars, strict=True))
    body: Block = map_exprs(kernel.body, lambda expr: rewrite(expr, lambda e: e, memo=memo))
    return dataclasses.replace(kernel, scalars=scalars, body=body), values
