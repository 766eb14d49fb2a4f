"""The options that the rules add to the `scons` command."""

from __future__ import annotations

import optparse
import os
from typing import Any, NamedTuple

import SCons.Script

from forgeline.contract.remote import is_url
from forgeline.contract.tuned import DEFAULT_BUDGET

_HELP = """
Forgeline's targets:
  scons                       every library, extension and binary
  scons //pkg:name //pkg/...  one target; all targets in and below a package
  scons test [//pkg/...]      build and run tests
  scons tune [//pkg/...]      search for the fastest tunables, and write <name>.tuned.toml

Platforms: {platforms}
           or all, or a target string such as arm-64-linux

SCons's own options: -j N (jobs), -k (keep going), -n (dry run), -q (is all up to date?), -c (clean)
"""


class Options(NamedTuple):
    platforms: str
    params: list[str]
    explain: bool
    trace_file: str | None
    cache_dir: str | None
    cluster: str | None
    step_timeout: float | None
    budget: float
    # These are how the `forgeline` command asks for things that need the build graph.
    query: str | None
    answer_file: str | None
    watch: bool


def add_options() -> Options:
    def add(name: str, text: str, **settings: object) -> None:
        SCons.Script.AddOption(f"--{name}", dest=f"forgeline_{name.replace('-', '_')}", help=text, **settings)

    add("platforms", "build for these platforms (default: host)", metavar="A,B", default="host")
    add("param", "set a generator's param; may be repeated", metavar="//pkg:name:key=value", action="append")
    add("explain", "say why each step runs, and how to repeat it", action="store_true", default=False)
    add("trace-file", "write a timeline for Perfetto", metavar="FILE")
    add("cache-dir", "reuse and store compiled files here", metavar="DIR|URL")
    add("cluster", "compile on the Dask cluster at this address", metavar="ADDRESS")
    add("step-timeout", "stop a step after this long (default: 60 for a generator)", metavar="SECONDS", type="float")
    add(
        "budget",
        "tune each library for this long (default: 60)",
        metavar="SECONDS",
        type="float",
        default=DEFAULT_BUDGET,
    )
    add("watch", optparse.SUPPRESS_HELP, action="store_true", default=False)
    add("query", optparse.SUPPRESS_HELP)
    add("answer-file", optparse.SUPPRESS_HELP)

    def value(name: str) -> Any:
        return SCons.Script.GetOption(f"forgeline_{name}")

    def path(name: str) -> str | None:
        return os.path.join(SCons.Script.GetLaunchDir(), os.path.expanduser(value(name))) if value(name) else None

    return Options(
        platforms=value("platforms"),
        params=value("param") or [],
        explain=value("explain"),
        trace_file=path("trace_file"),
        cache_dir=value("cache_dir") if is_url(value("cache_dir") or "") else path("cache_dir"),
        cluster=value("cluster"),
        step_timeout=value("step_timeout"),
        budget=value("budget"),
        query=value("query"),
        answer_file=path("answer_file"),
        watch=value("watch"),
    )


def add_help(platform_names: list[str]) -> None:
    import textwrap

    platforms = textwrap.fill(", ".join(platform_names), 100, subsequent_indent=" " * 11, break_on_hyphens=False)
    SCons.Script.HelpFunction(_HELP.format(platforms=platforms), append=True, local_only=True)
