"""Steps between the levels of an image pyramid. A coarse sample lies midway between two fine ones."""

import forgeline as fl
from generators.images import x, y


def halve(fine: fl.Func, name: str, *others: fl.Var) -> tuple[fl.Func, fl.Func]:
    """Filter with [1 3 3 1] / 8 and drop every other sample. Returns the result and its vertical pass."""
    rows, coarse = fl.Func(f"{name}_rows"), fl.Func(name)
    rows[x, y, *others] = _binomial([fine[x, 2 * y + offset, *others] for offset in range(-1, 3)])
    coarse[x, y, *others] = _binomial([rows[2 * x + offset, y, *others] for offset in range(-1, 3)])
    return coarse, rows


def double(coarse: fl.Func, name: str, *others: fl.Var) -> tuple[fl.Func, fl.Func]:
    """Interpolate linearly to twice the size. Returns the result and its horizontal pass."""
    columns, fine = fl.Func(f"{name}_columns"), fl.Func(name)
    left, top = (x - 1) // 2, (y - 1) // 2
    columns[x, y, *others] = fl.lerp(coarse[left, y, *others], coarse[left + 1, y, *others], _phase(x))
    fine[x, y, *others] = fl.lerp(columns[x, top, *others], columns[x, top + 1, *others], _phase(y))
    return fine, columns


def _binomial(samples: list[fl.FuncRef]) -> fl.Expr:
    return fl.f32(samples[0] + samples[3] + 3.0 * (samples[1] + samples[2])) * 0.125


def _phase(position: fl.Var) -> fl.Expr:
    return fl.f32(fl.select(position % 2 == 0, 0.75, 0.25))
