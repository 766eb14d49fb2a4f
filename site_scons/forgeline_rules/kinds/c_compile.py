"""Compile one C or C++ file, and learn from the compiler which headers it read."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from forgeline.contract import reads, toolchain
from forgeline.contract.jobs import Result
from forgeline.contract.platforms import Platform
from forgeline_rules.actions import RunTool, blamed
from forgeline_rules.context import platform_folder
from forgeline_rules.engine.steps import Setting, Step

_DEPFILE_WORD = re.compile(r"(?:\\[ #]|\S)+")


class CompileC(RunTool):
    def __init__(self, platform: Platform, source: str, output: str, flags: Sequence[str]) -> None:
        compiler = platform.cxx if toolchain.is_cxx(source) else platform.cc
        super().__init__(platform, compiler, toolchain.compile_command(platform, source, output, copts=flags))
        self.source = source

    def run(self, step: Step, setting: Setting) -> Result:
        depfile = Path(setting.scratch, ".headers")
        started = time.time_ns()
        result = self._run_with(step, setting, ["-MD", "-MF", str(depfile), "-MT", "object"])
        if result.error or not depfile.exists():  # An assembler writes none.
            return result
        # zig's own headers are part of its identity.
        own = os.path.dirname(os.path.realpath(self.argv()[0])) + os.sep
        headers = [
            path
            for path in map(os.path.normpath, _prerequisites(depfile))
            if path not in step.inputs and not (self.platform.uses_zig and os.path.realpath(path).startswith(own))
        ]
        if generated := [path for path in headers if path.startswith(platform_folder(self.platform) + os.sep)]:
            problem = (
                f"it includes {generated[0]}, which none of its deps, srcs or hdrs provides; add the rule that makes it"
            )
            return blamed(result._replace(error=problem), step)
        paths = [*headers, *self._could_shadow([*headers, *step.inputs])]
        seen = {reads.read_of(reads.CONTENT, path): reads.digest_unless_edited(path, started) for path in paths}
        return result._replace(reads=seen)

    def _could_shadow(self, headers: Sequence[str]) -> Iterator[str]:
        """Places that are searched before the folder in which a header was found, and where none is today."""
        beside, built = os.path.dirname(self.source), platform_folder(self.platform) + os.sep
        for header in headers:
            if not os.path.isabs(header) and header != self.source:
                name = header.removeprefix(built)
                places = dict.fromkeys([os.path.join(beside, name), name])
                yield from (place for place in places if not os.path.exists(place))


def _prerequisites(depfile: Path) -> list[str]:
    text = os.fsdecode(depfile.read_bytes()).replace("\\\n", " ").partition("\n")[0].partition(": ")[2]
    return [re.sub(r"\\([ #])", r"\1", word).replace("$$", "$") for word in _DEPFILE_WORD.findall(text)]
