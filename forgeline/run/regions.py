"""Choose the region of each buffer for a trial run, by guessing and then asking the function what it needs."""

from __future__ import annotations

import bisect
import contextlib
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from forgeline.contract.errors import ForgelineError
from forgeline.contract.signature import Argument

# For a buffer of which nothing is known: a colour image, and one element along further dimensions.
_DEFAULT_EXTENTS = (1024, 1024, 3)
_MOST_GROWTH = 16


class Span(NamedTuple):
    min: int
    extent: int
    stride: int = 0  # as the function proposes it


Region = tuple[Span, ...]
Regions = dict[str, Region]
Query = Callable[[Regions], Regions]  # Offers these regions with no memory, and returns those that are needed.


def choose_regions(buffers: Sequence[Argument], given: Mapping[str, Sequence[int]], query: Query | None) -> Regions:
    """`given` has the extents that files or the user fix. Other outputs get the most that those inputs cover.

    Only a pipeline has a `query`. Without one, the guesses stand.
    """
    fixed = {name: tuple(Span(0, extent) for extent in extents) for name, extents in given.items()}
    model = next((buffer for buffer in buffers if buffer.name in fixed), None)
    regions = {buffer.name: fixed.get(buffer.name) or _guess(buffer, model, fixed) for buffer in buffers}
    if query is None:
        return {name: _with_layout(region, region) for name, region in regions.items()}
    inputs = {buffer.name: fixed[buffer.name] for buffer in buffers if buffer.name in fixed and buffer.role != "output"}
    free_outputs = [buffer.name for buffer in buffers if buffer.is_written and buffer.name not in fixed]

    for dimension in range(max((len(regions[name]) for name in free_outputs), default=0) if inputs else 0):
        outputs = [name for name in free_outputs if dimension < len(regions[name])]
        for at_start in (False, True):
            regions = _Fitting(inputs, query, dimension, at_start).fit(regions, outputs)

    needed = query(regions)
    for name, region in inputs.items():
        if any(_overhangs(needed, {name: region})):
            raise ForgelineError(
                f"{name} covers {describe(region)}, but the function reads {describe(needed[name])}; "
                "give a larger input, or a smaller output"
            )
    return needed | {name: _with_layout(region, needed[name]) for name, region in fixed.items()}


def describe(region: Region) -> str:
    extents = "x".join(str(span.extent) for span in region) or "one element"
    mins = ", ".join(str(span.min) for span in region)
    return f"{extents} from ({mins})" if any(span.min for span in region) else extents


def _guess(buffer: Argument, model: Argument | None, fixed: Regions) -> Region:
    """The estimates, scaled as the model's real size is to its own; failing that, the model's size."""
    spans = []
    for dimension in range(buffer.dimensions):
        estimate = _estimate(buffer, dimension)
        actual = fixed[model.name][dimension] if model and dimension < model.dimensions else None
        # A table or a histogram does not grow with the image.
        if model and actual and estimate and buffer.dimensions >= min(model.dimensions, 2):
            expected = _estimate(model, dimension) or estimate
            if buffer.is_written or estimate.extent * 2 > expected.extent:
                estimate = Span(estimate.min, -(-estimate.extent * actual.extent // expected.extent))
        default = _DEFAULT_EXTENTS[dimension] if dimension < len(_DEFAULT_EXTENTS) else 1
        spans.append(estimate or actual or Span(0, default))
    return tuple(spans)


def _estimate(buffer: Argument, dimension: int) -> Span | None:
    estimate = buffer.shape_estimates[dimension] if buffer.shape_estimates else None
    return Span(*estimate) if estimate and estimate[1] > 0 else None


class _Fitting(NamedTuple):
    """Moving one end of one dimension of the outputs to where the inputs run out."""

    inputs: Regions
    query: Query
    dimension: int
    at_start: bool

    def fit(self, regions: Regions, outputs: Sequence[str]) -> Regions:
        # Each is tried with the others at their smallest, since a large one would hide its effect.
        smallest = regions | {name: self._resized(regions[name], 1) for name in outputs}
        return regions | {name: self._largest(name, regions[name], smallest) for name in outputs}

    def _largest(self, name: str, guess: Region, smallest: Regions) -> Region:
        unavoidable = _overhangs(self.query(smallest), self.inputs)

        def overruns(extent: int) -> bool:
            overhangs = _overhangs(self.query(smallest | {name: self._resized(guess, extent)}), self.inputs)
            return any(map(operator.gt, overhangs, unavoidable))

        limit = guess[self.dimension].extent
        if not self.at_start and not overruns(limit):
            # Under a boundary condition no size overruns, and the guess stands. So it does if a larger is refused.
            ample = _MOST_GROWTH * max([limit, *(span.extent for region in self.inputs.values() for span in region)])
            with contextlib.suppress(ForgelineError):
                limit = ample if overruns(ample) else limit
        return self._resized(guess, bisect.bisect_left(range(1, limit + 1), True, key=overruns))

    def _resized(self, region: Region, extent: int) -> Region:
        old = region[self.dimension]
        new = Span(old.min + old.extent - extent if self.at_start else old.min, extent)
        return (*region[: self.dimension], new, *region[self.dimension + 1 :])


def _overhangs(needed: Regions, present: Regions) -> list[int]:
    """How far the needs reach past each end of each dimension of each present region."""
    return [
        max(0, overhang)
        for name, region in present.items()
        for need, have in zip(needed[name], region, strict=True)
        for overhang in (have.min - need.min, need.min + need.extent - have.min - have.extent)
    ]


def _with_layout(region: Region, proposed: Region) -> Region:
    """Lay a region out in the proposed order, keeping any stride that is already wide enough."""
    spans, size = list(region), 1
    for dimension in sorted(range(len(region)), key=lambda dimension: proposed[dimension].stride):
        stride = max(size, proposed[dimension].stride)
        spans[dimension] = region[dimension]._replace(stride=stride)
        size = stride * region[dimension].extent
    return tuple(spans)
