"""Bazel-style rules for SCons that build Forgeline generators, and the programs that use them, for many platforms.

    env = forgeline_rules.Environment()
    env.GeneratorLibrary(name="blur", srcs=["blur.py"])
    env.CcBinary(name="demo", srcs=["main.c"], deps=[":blur"])

This package is also an ordinary SCons tool: `Environment(tools=["default", forgeline_rules.generate])`.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from typing import Any

import SCons.Defaults
import SCons.Node.FS
import SCons.Script

from forgeline.contract.errors import ForgelineError
from forgeline_rules import scons_version
from forgeline_rules.selection import Select, snapshot

scons_version.check()

from forgeline_rules.tool import Artifacts, Tool  # noqa: E402  Under another SCons, importing it may itself fail.

__all__ = ["Artifacts", "Environment", "exists", "generate", "select"]

# Enough for `env.Program` and `env.Textfile`. SCons's full set takes longer to detect than a small build takes.
_QUICK_TOOLS = ["cc", "c++", "link", "ar", "textfile"]


@cache
def _tool() -> Tool:
    return Tool(SCons.Node.FS.get_default_fs().Top)


def generate(env: Any) -> None:
    """Add the rules to an SCons environment."""
    _tool().install(env)


def exists(env: Any) -> bool:
    return True


def Environment(**variables: Any) -> Any:
    """An SCons environment that has the rules, and builds on all cores. Takes the arguments of SCons's own."""
    SCons.Defaults.DefaultEnvironment(tools=_QUICK_TOOLS)
    env = SCons.Script.Environment(**{"tools": _QUICK_TOOLS, **variables})
    generate(env)
    if SCons.Script.GetOption("num_jobs") == 1:  # A -j on the command line still wins.
        SCons.Script.SetOption("num_jobs", _tool().default_jobs)
    return env


def select(options: Mapping[str, object]) -> Select:
    """A value for any attribute that depends on the platform: `select({"arm": a, "cuda": b, "default": c})`."""
    with _tool().called_by_user():
        if not isinstance(options, Mapping) or not options or not all(isinstance(key, str) for key in options):
            raise ForgelineError('select() takes a dict from selectors to values, as in {"arm": 8, "default": 32}')
        return Select({key.removeprefix("//conditions:"): snapshot(value) for key, value in options.items()})


def __dir__() -> list[str]:
    return __all__
