"""The public surface as sorted lines. `python -m tests.surface.listing` writes them to pinned.txt."""

import argparse
import dis
import enum
import importlib
import inspect
import re
from itertools import chain, pairwise
from pathlib import Path
from unittest import mock

from forgeline import cli
from forgeline.abi.header import c_header
from forgeline.contract import catalog, features, outputs, selectors
from forgeline.contract.catalog import Catalog
from forgeline.contract.resources import runtime_dir
from forgeline.contract.target import Target
from forgeline.driver import command_line
from forgeline.lang import registry
from forgeline.lang.descriptor import Descriptor
from forgeline.lang.element.kernels import Kernel
from forgeline.lang.element.solving.factors import Factor
from forgeline.lang.element.solving.solvers import Solver
from forgeline.lang.outside.calls import Extern
from forgeline.lang.script.function import Function
from forgeline_rules import attributes, options, tool
from tests.surface.samples import one_of_each

PINNED = Path(__file__).with_name("pinned.txt")
MODULES = {
    "fl": "forgeline",
    "tl": "forgeline.lang.tile",
    "el": "forgeline.lang.element",
    "rules": "forgeline_rules",
    "imageio": "forgeline.imageio",
    "fl.BoundaryConditions": "forgeline.lang.pipeline.boundary_conditions",
}
# The classes of what public functions give, though no module exports them.
RESULTS = {
    "fl.function(…)": Function,
    "fl.extern(…)": Extern,
    "descriptor": Descriptor,
    "el.kernel(…)": Kernel,
    "el.factor(…)": Factor,
    "el.solver(…)": Solver,
}


def _is_ours(value):
    return str(getattr(value, "__module__", "")).startswith("forgeline")


def _parameters(function):
    """Their names and kinds, and which have a default."""
    if not inspect.isfunction(function):
        return ""
    signature = inspect.signature(function)
    bare = [
        each.replace(annotation=each.empty, default=each.empty if each.default is each.empty else ...)
        for each in signature.parameters.values()
        if each.name not in ("self", "cls")
    ]
    return str(inspect.Signature(bare)).replace("=Ellipsis", "=")


def _attributes(cls):
    """Those that its methods assign, and its fields."""
    yield from getattr(cls, "__dataclass_fields__", ())
    for method in filter(inspect.isfunction, vars(cls).values()):
        for before, step in pairwise(dis.get_instructions(method)):
            if step.opname == "STORE_ATTR" and "self" in _as_tuple(before.argval)[-1:]:
                yield step.argval


def _as_tuple(value):
    return value if isinstance(value, tuple) else (value,)


def _members(cls, name, public):
    """Its own, and those of its private bases."""
    if issubclass(cls, enum.Enum):
        yield from (f"{name}.{member}" for member in cls.__members__)
        return
    elsewhere = {base for parent in cls.__mro__[1:] if parent in public for base in parent.__mro__}
    owners = [base for base in reversed(cls.__mro__) if _is_ours(base) and base not in elsewhere]
    members = {key: None for owner in owners for key in _attributes(owner)}
    members |= {key: member for owner in owners for key, member in vars(owner).items()}
    for key, member in members.items():
        if key in ("__init__", "__call__") or not key.startswith("_"):
            yield f"{name}.{key}{_parameters(getattr(member, '__func__', member))}"


def _python():
    for prefix, module in zip(MODULES, map(importlib.import_module, MODULES.values()), strict=True):
        values = {f"{prefix}.{name}": getattr(module, name) for name in module.__all__}
        classes = {name: value for name, value in values.items() if inspect.isclass(value)}
        yield from (name + _parameters(value) for name, value in values.items())
        for name, cls in classes.items():
            yield from _members(cls, name, set(classes.values()))
    for name, cls in RESULTS.items():
        yield from (member for member in _members(cls, name, ()) if "__init__" not in member)


def _rules():
    for kind in tool._KINDS:
        for name, attribute in {**attributes.COMMON, **kind.attributes}.items():
            if not name.startswith("_"):
                yield f"rule {kind.name}({name}{'' if attribute.required else '='})"
    yield from (f"platform {name}" for name in Catalog().names)


def _flags():
    with mock.patch("SCons.Script.AddOption") as add, mock.patch("SCons.Script.GetOption", return_value=None):
        options.add_options()
    yield from (f"scons {call.args[0]}" for call in add.call_args_list if "SUPPRESS" not in call.kwargs["help"])
    for name in cli._COMMANDS:
        parser = argparse.ArgumentParser(add_help=False)
        importlib.import_module(f"forgeline.commands.{name}").add_arguments(parser)
        yield from (f"forgeline {name} {flag}" for each in parser._actions for flag in each.option_strings or ["…"])
    yield from (f"main() {flag}" for each in command_line._parser("")._actions for flag in each.option_strings)


def _file_words():
    yield from (f"toolchain key {key}" for key in catalog._READERS)
    yield from (f"emit {kind}: {suffix}" for kind, suffix in outputs._SUFFIXES.items())
    yield from (f"emit {short} = {kind}" for short, kind in outputs._SHORT_KINDS.items())
    yield from (f"selector {word} = {meaning}" for word, meaning in selectors._OTHER_SPELLINGS.items())
    yield from (f"target {word}" for word in (*features.ARCHITECTURES, *features.SYSTEMS, *features.FEATURES))


def _headers():
    yield (runtime_dir() / "forgeline_runtime.h").read_text(encoding="utf-8")
    with registry.fresh_job():
        one_of_each()
        for name, entry in registry.entries().items():
            yield c_header(entry.define(Target.parse("x86-64-linux")).signature, name)


def _c_declarations(header):
    yield from (f"c {macro}" for macro in re.findall(r"^#define \w+ .+", header, re.MULTILINE))
    text = re.sub(r"^#ifdef __cplusplus$.*?^#endif$", "", header, flags=re.DOTALL | re.MULTILINE)
    text = re.sub(r"/\*.*?\*/|^#[^\n]*", "", text, flags=re.DOTALL | re.MULTILINE)
    for declaration in re.findall(r"(?:[^{};]|\{[^{}]*\})+;", text):
        declaration = " ".join(declaration.split())
        if constants := re.search(r"enum \{(.*)\}", declaration):
            for place, constant in enumerate(filter(None, map(str.strip, constants[1].split(",")))):
                yield f"c {constant}" if "=" in constant else f"c {constant} = {place}"
        else:
            yield f"c {declaration}"


def lines():
    return sorted({*_python(), *_rules(), *_flags(), *_file_words(), *chain(*map(_c_declarations, _headers()))})


if __name__ == "__main__":
    PINNED.write_text("\n".join(lines()) + "\n", encoding="utf-8")
