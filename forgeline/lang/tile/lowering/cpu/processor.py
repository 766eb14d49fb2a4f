"""What the choice of loops and block sizes needs to know of a CPU."""

from __future__ import annotations

from dataclasses import dataclass

from forgeline.contract.target import Target
from forgeline.ir.types import Type

LINE_BYTES = 64


@dataclass(frozen=True)
class Processor:
    vector_bytes: int
    registers: int  # How many whole vectors fit in them.
    cache_bytes: int  # Of the second level, for one core. A target does not say, so this is what is usual for its kind.
    streams: bool  # Whether it has to be told to write past the caches.

    @staticmethod
    def of(target: Target) -> Processor:
        if target.arch == "x86":
            registers = 8 if target.bits == 32 else 32 if target.has("avx512") else 16
        elif target.arch == "riscv":
            registers = 32 if target.has("rvv") else 8
        else:
            registers = 32 if (target.arch, target.bits) == ("arm", 64) else 16
        cache_bytes = (1024 if target.has("avx512") else 512) << 10
        return Processor(target.float_vector_bytes, registers, cache_bytes, streams=target.arch == "x86")

    def lanes(self, type_: Type) -> int:
        """Narrower types are mostly computed in 32 bits."""
        return self.vector_bytes // max(type_.bytes, 4)
