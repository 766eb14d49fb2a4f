"""The one place where the language reaches up to the compiler's driver. Each import waits until it is needed."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from forgeline.contract.target import Target
from forgeline.lang.definition import Definition


def jit(definition: Definition, name: str) -> Callable[..., object]:
    from forgeline.run import callable as native

    return native.jit(definition, name)


def function_files(
    definitions: Sequence[Definition], function: str, kinds: Collection[str], labels: Sequence[str] = ()
) -> dict[str, bytes]:
    """The contents of each file, by what follows the base of its name."""
    from forgeline.driver import artifacts

    return artifacts.function_files(definitions, function, artifacts.emit_kinds(kinds), labels)


def runtime_files(target: Target, kinds: Collection[str]) -> dict[str, bytes]:
    from forgeline.driver import artifacts

    return artifacts.runtime_only_files([target], artifacts.emit_kinds(kinds))


def file_ending(kind: str, target: Target) -> str:
    from forgeline.driver import artifacts

    return artifacts.suffix(artifacts.emit_kinds([kind])[0], target)


def main() -> None:
    """Run Halide's generator command line on the generators that have been registered."""
    from forgeline.driver import command_line

    command_line.main()
