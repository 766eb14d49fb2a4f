"""Our side of a case: the config in its param files, and the others that the back end suggests."""

from pathlib import Path

from benchmarks import tile_configs
from benchmarks.gpu_tiles.cases import Case
from forgeline.contract.target import Target
from forgeline.driver.compile import compile_definition
from forgeline.lang.definition import Definition
from forgeline.run.callable import Callable, load_object

_SYMBOL = "kernel"


def definitions(case: Case, target: Target, *, every_config: bool = False) -> dict[str, Definition]:
    """By the name of each side. That of the param files comes first."""
    return tile_configs.definitions(case.module, f"{case.name}_bf16", target, case.params, every_config=every_config)


def compiled(definition: Definition) -> bytes:
    return compile_definition(definition, _SYMBOL)["object"]


def object_path(definition: Definition, folder: Path) -> Path:
    return folder / f"{definition.identity}.o"


def loaded(definition: Definition, folder: Path | None) -> Callable:
    """From the folder, if it was built there."""
    path = folder and object_path(definition, folder)
    code = path.read_bytes() if path and path.is_file() else compiled(definition)
    return load_object(code, definition.signature, _SYMBOL, definition.target)
