"""Whether a candidate's output is the reference's, allowing for sums in another order and nothing more."""

from __future__ import annotations

import numpy as np

from forgeline.contract.measuring import Tolerance
from forgeline.run.array_files import Array

# By the coarsest float that a definition holds anywhere.
_RELATIVE = {"bfloat16": 3e-2, "float16": 4e-3, "float32": 2e-4, "float64": 1e-9}
_SHARE_OFF_BY_ONE = 0.02
_CHUNK = 1 << 16


def tolerance_for(definition: str) -> Tolerance:
    """`definition` is the canonical text, which names each type in quotes."""
    relative = next((value for name, value in _RELATIVE.items() if f'"{name}"' in definition), 0.0)
    return Tolerance(relative, rounds_floats=relative > 0)


def difference(name: str, actual: Array, expected: Array, tolerance: Tolerance) -> str:
    """What is wrong, or nothing."""
    if actual.shape != expected.shape:
        return f"{name} has {actual.size:,} items, and not {expected.size:,}"
    ours, theirs = actual.reshape(-1), expected.reshape(-1)
    is_float = theirs.dtype.kind == "f"
    typical = _typical_size(theirs) if is_float else 0.0
    beyond = changed = 0
    first_beyond = first_changed = -1
    for start in range(0, theirs.size, _CHUNK):
        one, other = ours[start : start + _CHUNK], theirs[start : start + _CHUNK]
        places = np.flatnonzero(one != other)
        if not places.size:
            continue
        far = places[~_is_near(one[places], other[places], typical, tolerance)]
        first_changed = first_changed if changed else start + int(places[0])
        first_beyond = first_beyond if beyond or not far.size else start + int(far[0])
        beyond, changed = beyond + far.size, changed + places.size
    if not beyond and (is_float or changed <= max(_SHARE_OFF_BY_ONE, tolerance.relative) * theirs.size):
        return ""
    count, first = (beyond, first_beyond) if beyond else (changed, first_changed)
    index = ", ".join(str(int(each)) for each in np.unravel_index(first, expected.shape))
    place = f"{name}[{index}]" if expected.ndim else name
    return f"{place} is {ours[first]!s} and should be {theirs[first]!s}; {count:,} of {theirs.size:,} elements differ"


def _typical_size(values: Array) -> float:
    """An element may be a sum that nearly cancels, so its error goes by the size of the others. A few may be huge."""
    sample = np.abs(values[:: values.size // _CHUNK | 1].astype(np.float64))
    sample = sample[np.isfinite(sample) & (sample > 0)]
    return float(np.quantile(sample, 0.9)) if sample.size else 0.0


def _is_near(ours: Array, theirs: Array, typical: float, tolerance: Tolerance) -> Array:
    if theirs.dtype.kind != "f" and not tolerance.rounds_floats:
        return np.zeros(theirs.shape, bool)
    one, other = ours.astype(np.float64), theirs.astype(np.float64)
    with np.errstate(invalid="ignore", over="ignore"):
        allowed = tolerance.relative * (np.abs(other) + typical) + (theirs.dtype.kind != "f")
        near: Array = (np.abs(one - other) <= allowed) & np.isfinite(other) | np.isnan(one) & np.isnan(other)
    return near
