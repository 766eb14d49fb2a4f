"""The facts that tie a step's outputs to the compiler that made them."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import cached_property

from forgeline.contract.compiler_digest import CompilerDigest
from forgeline_rules.engine.explain import TOOL


class Toolset:
    def __init__(self, digest_of_file: Callable[[str], str]) -> None:
        self._digest = CompilerDigest(digest_of_file)

    @cached_property
    def evaluator(self) -> dict[str, str]:
        """Facts for a step that runs a generator."""
        return {f"{TOOL}Forgeline": self._digest.forgeline, "Python": sys.version.split()[0]}

    def compiler(self, *, cuda: bool) -> dict[str, str]:
        """Facts for a step that makes machine code."""
        facts = {f"{TOOL}Forgeline": self._digest.forgeline, f"{TOOL}llvmlite": self._digest.llvmlite}
        return facts | {"CUDA libraries": self._digest.cuda_libraries} if cuda else facts
