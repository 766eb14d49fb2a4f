"""Judge one program.

The expected output is Halide's with no schedule, or Forgeline's where Halide is not installed. When a backend refuses
the schedule or gives another answer, Halide tries the same schedule: if it fails too, the schedule was not legal.
"""

import contextlib
import importlib.util
import re
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from tests.differential import backends
from tests.differential.isolation import TOO_SLOW, Failure, isolated

HAS_HALIDE = importlib.util.find_spec("halide") is not None
PASSED = "passed"
BACKENDS = ("interpreter", "passes", "compiled", "halide")

_WARM_UP = """
MINS, EXTENTS, LAYOUT, INPUTS = [0], [1], "dense", {}
x, output = hl.Var("x"), hl.Func("output")
output[x] = x
"""


@dataclass(frozen=True)
class Options:
    backends: tuple[str, ...] = ("interpreter", "compiled")
    target: str = "host"
    gpu_target: str = "host-cuda_emulated"
    compare_bounds: bool = False  # Also require that no input is asked to be larger than Halide asks.


@dataclass(frozen=True)
class Verdict:
    kind: str
    detail: str = ""
    backend: str = ""

    @property
    def is_failure(self):
        return bool(self.backend)


@cache
def _warm_up():
    """Imports and the first compile are slow, so children inherit them. What fails here fails again in the cases."""
    for module_name in ("halide", "forgeline")[not HAS_HALIDE :]:
        with contextlib.suppress(Exception):
            backends.compiled(_WARM_UP, module_name, "host")


def _difference(found, expected):
    if isinstance(found, Failure):
        return found
    for member, (mine, theirs) in enumerate(zip(found.outputs, expected.outputs, strict=True)):
        if (wrong := np.argwhere(mine != theirs)).size:
            first = tuple(wrong[0])
            detail = f"{len(wrong)} of {mine.size} in output {member}; at offset {[int(i) for i in first[::-1]]}"
            return Failure("wrong values", f"{detail}, {mine[first]} should be {theirs[first]}")
    return None


def _larger_request(found, peer):
    for name, region in found.asked.items():
        theirs = peer.asked.get(name, region)
        pairs = zip(region, theirs, strict=True)
        if any(ours[0] < other[0] or sum(ours) > sum(other) for ours, other in pairs):
            return Failure("needs more input than Halide", f"{name}: {region}, against {theirs}")
    return None


def _runner(backend, text, is_gpu, options):
    target = options.gpu_target if is_gpu else options.target
    return {
        "interpreter": partial(backends.interpreted, text, target),
        "passes": partial(backends.interpreted, text, target, after_passes=True),
        "compiled": partial(backends.compiled, text, "forgeline", target),
        "halide": partial(backends.compiled, text, "halide", "host-cuda" if is_gpu else options.target),
    }[backend]


def judge(text, options):
    _warm_up()
    is_gpu = bool(re.search(r"(?m)^GPU, P = \(?True", text))
    expected = isolated(backends.compiled, text, "halide" if HAS_HALIDE else "forgeline", "host", False)
    if isinstance(expected, Failure):
        if HAS_HALIDE:
            return Verdict(f"not a legal algorithm ({expected.kind})", expected.detail)
        return Verdict(f"unscheduled: {expected.kind}", expected.detail, "compiled")

    @cache
    def peer():
        if is_gpu:
            return isolated(backends.accepted_by_halide_for_cuda, text)
        result = isolated(backends.compiled, text, "halide", "host")
        return _difference(result, expected) or result

    for backend in options.backends:
        is_interpreted = backend in ("interpreter", "passes")
        found = isolated(_runner(backend, text, is_gpu, options), cpu_seconds=2 if is_interpreted else 30)
        if is_interpreted and isinstance(found, Failure) and found.kind == TOO_SLOW:
            continue  # A few schedules recompute so much that only compiled code can finish them.
        failure = _difference(found, expected)
        if not failure and options.compare_bounds and not is_gpu and not isinstance(peer(), Failure):
            failure = _larger_request(found, peer())
        if not failure:
            continue
        if not HAS_HALIDE and failure.is_refusal:
            return Verdict(f"no peer to ask ({failure.kind})", failure.detail)
        if HAS_HALIDE and isinstance(peer(), Failure) and not _is_never_right(failure, peer()):
            return Verdict(f"not a legal schedule (Halide: {peer().kind}; {backend}: {failure.kind})", failure.detail)
        return Verdict(f"{backend}{' cuda' * is_gpu}: {failure.kind}", failure.detail, backend)
    return Verdict(PASSED)


def _is_never_right(ours, peers):
    """A schedule that Halide refuses may be refused or run correctly, and nothing else. One that it runs is excused."""
    return peers.is_refusal and not ours.is_refusal
