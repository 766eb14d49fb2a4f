"""Choose the region of each buffer for `forgeline run`, by guessing and then asking the function what it needs."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from forgeline.contract.errors import ForgelineError
from forgeline.contract.signature import Argument

# For a buffer of which nothing is known: a colour image, and one element along further dimensions.
_DEFAULT_EXTENTS = (1024, 1024, 3)


class Span(NamedTuple):
    min: int
    extent: int
    stride: int = 0  # as the function proposes it


Region = tuple[Span, ...]
Regions = dict[str, Region]
Query = Callable[[Regions], Regions]  # Offers these regions with no memory, and returns those that are needed.


def choose_regions(buffers: Sequence[Argument], given: Mapping[str, Sequence[int]], query: Query) -> Regions:
    """`given` has the extents that files or the user fix. Other outputs shrink until those inputs cover their needs."""
    fixed = {name: tuple(Span(0, extent) for extent in extents) for name, extents in given.items()}
    model = next((buffer for buffer in buffers if buffer.name in fixed), None)
    regions = {buffer.name: fixed.get(buffer.name) or _guess(buffer, model, fixed) for buffer in buffers}
    inputs = {buffer.name: fixed[buffer.name] for buffer in buffers if buffer.name in fixed and buffer.role != "output"}
    free_outputs = [buffer.name for buffer in buffers if buffer.is_written and buffer.name not in fixed]

    # All outputs shrink together, since one that stayed large would hide the effect of the others.
    for dimension in range(max((len(regions[name]) for name in free_outputs), default=0) if inputs else 0):
        outputs = [name for name in free_outputs if dimension < len(regions[name])]
        for from_start in (True, False):
            regions = _Trimming(regions, outputs, dimension, from_start).least_that_helps(inputs, query)

    needed = query(regions)
    for name, region in inputs.items():
        if _overhang(needed[name], region, True) or _overhang(needed[name], region, False):
            raise ForgelineError(
                f"{name} covers {describe(region)}, but the function reads {describe(needed[name])}; "
                "give a larger input, or set a smaller output with --size"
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


class _Trimming(NamedTuple):
    """Cutting one end of one dimension off the outputs."""

    regions: Regions
    outputs: Sequence[str]
    dimension: int
    from_start: bool

    def least_that_helps(self, inputs: Regions, query: Query) -> Regions:
        def overhang(amount: int) -> int:
            needed = query(self._by(amount))
            return sum(_overhang(needed[name], region, self.from_start) for name, region in inputs.items())

        if not overhang(0):
            return self.regions
        amounts = range(max(1, *(self.regions[name][self.dimension].extent for name in self.outputs)))
        least = overhang(amounts[-1])
        return self._by(bisect.bisect_left(amounts, True, key=lambda amount: overhang(amount) <= least))

    def _by(self, amount: int) -> Regions:
        trimmed = dict(self.regions)
        for name in self.outputs:
            spans = list(trimmed[name])
            first, extent, _ = spans[self.dimension]
            cut = min(amount, extent - 1)
            spans[self.dimension] = Span(first + cut if self.from_start else first, extent - cut)
            trimmed[name] = tuple(spans)
        return trimmed


def _overhang(needed: Region, present: Region, at_start: bool) -> int:
    return sum(
        max(0, have.min - need.min if at_start else need.min + need.extent - have.min - have.extent)
        for need, have in zip(needed, present, strict=True)
    )


def _with_layout(region: Region, proposed: Region) -> Region:
    """Lay a region out in the proposed order, keeping any stride that is already wide enough."""
    spans, size = list(region), 1
    for dimension in sorted(range(len(region)), key=lambda dimension: proposed[dimension].stride):
        stride = max(size, proposed[dimension].stride)
        spans[dimension] = region[dimension]._replace(stride=stride)
        size = stride * region[dimension].extent
    return tuple(spans)
