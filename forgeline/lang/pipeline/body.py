"""A frozen pipeline as the body of a `Definition`."""

from __future__ import annotations

from forgeline.contract.frozen import frozen
from forgeline.contract.signature import Signature
from forgeline.contract.target import Target
from forgeline.ir.module import Module
from forgeline.lang.pipeline.model import PipelineDef


@frozen
class PipelineBody:
    """Lowering is imported on demand, because evaluating a generator never needs it."""

    pipeline: PipelineDef
    script: str = ""  # Python for what the autoscheduler did.

    @property
    def signature(self) -> Signature:
        return self.pipeline.signature

    def lower(self, name: str, target: Target) -> Module:
        from forgeline.lang.pipeline import lowering

        return lowering.lower_pipeline(self.pipeline, name, target)

    def loop_nest(self, target: Target) -> str:
        from forgeline.lang.pipeline import lowering

        return lowering.describe_loop_nest(self.pipeline, target)
