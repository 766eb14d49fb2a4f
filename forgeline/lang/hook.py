"""The one place where the language reaches up to the compiler's driver. Each import waits until it is needed."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING

from forgeline.contract.collector import long_lived, rare_collections
from forgeline.contract.target import Target
from forgeline.lang.definition import Definition

if TYPE_CHECKING:
    from forgeline.ir.module import Module
    from forgeline.lang.pipeline.graph import PipelineState
    from forgeline.run.callable import Callable as Native


@rare_collections()
def jit(definition: Definition, name: str) -> Native:
    from forgeline.run import callable as native

    return native.jit(definition, name)


def autoschedule(pipeline: PipelineState, target: Target) -> str:
    from forgeline import autoschedule as automatic

    return automatic.autoschedule(pipeline, target)


def device_function(module: Module, symbol: str) -> str:
    """The PTX of a module that computes one scalar."""
    from forgeline.driver import compile

    return compile.compile_device_function(module, symbol)


def device_interface(target: Target) -> int:
    from forgeline.run import devices

    return devices.device_interface(target)


def layout_function(name: str) -> Callable[..., None]:
    """The runtime's `pack`, `unpack` or `shared_indices`."""
    from forgeline.run import glue

    return glue.layout_function(name)


def cuda_check(stream: object) -> None:
    from forgeline.run import glue

    glue.check_function()(stream=stream)


@rare_collections()
def function_files(
    definitions: Sequence[Definition], function: str, kinds: Collection[str], labels: Sequence[str] = ()
) -> dict[str, bytes]:
    """The contents of each file, by what follows the base of its name."""
    from forgeline.driver import artifacts

    return artifacts.function_files(definitions, function, kinds, labels)


def runtime_files(target: Target, kinds: Collection[str]) -> dict[str, bytes]:
    from forgeline.driver import artifacts

    return artifacts.runtime_only_files([target], kinds)


@long_lived()
def main() -> None:
    """Run Halide's generator command line on the generators that have been registered."""
    from forgeline.driver import command_line

    command_line.main()
