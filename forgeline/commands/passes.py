"""Show how long each step of compiling a library takes, and the IR after any of them.

forgeline passes //imaging:blur --show "partition loops" tile_y=16
"""

from __future__ import annotations

import argparse
import time

from forgeline.codegen.artifacts import Artifacts
from forgeline.commands.project import definition_of, name_of
from forgeline.contract.errors import ForgelineError, suggestion
from forgeline.ir.module import Module
from forgeline.ir.printer import format_module
from forgeline.ir.verifier import verify
from forgeline.ir.visit import all_exprs, postorder, walk
from forgeline.lower.passes import PASSES, run_passes

_FRONT_END = "front end"
_STEPS = [_FRONT_END, *(name for name, _ in PASSES)]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    option = parser.add_argument
    option("label", help="a generator library, such as //imaging:blur")
    option("params", nargs="*", metavar="name=value", help="a param's value for this run")
    option("--show", action="append", default=[], metavar="STEP", help="print the IR after this step, or after 'all'")
    option("--platform", default="host", help="any platform; its best variant is compiled")


def run(options: argparse.Namespace) -> None:
    for step in options.show:
        if step not in (*_STEPS, "all"):
            raise ForgelineError(f"there is no step '{step}'{suggestion(step, _STEPS) or '; run without --show'}")
    definition = definition_of(options.label, options.platform, options.params)
    rows = []

    def observe(step: str, module: Module, seconds: float) -> None:
        verify(module)
        code = module.body + tuple(stmt for kernel in module.kernels for stmt in kernel.body)
        rows.append(f"{step:<26}{seconds * 1e3:>9.1f}{len(list(walk(code))):>12}{len(postorder(all_exprs(code))):>13}")
        if step in options.show or "all" in options.show:
            print(f"# After: {step}\n{format_module(module)}")

    start = time.perf_counter()
    module = definition.lower(name_of(options.label))
    observe(_FRONT_END, module, time.perf_counter() - start)
    module = run_passes(module, observe)
    start = time.perf_counter()
    Artifacts(module).host.object()
    rows.append(f"{'machine code':<26}{(time.perf_counter() - start) * 1e3:>9.1f}")
    print(f"{'step':<26}{'ms':>9}{'statements':>12}{'expressions':>13}", *rows, sep="\n")
