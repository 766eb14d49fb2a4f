"""The public surface as sorted lines. `python -m tests.surface.listing` writes them to pinned.txt."""

import argparse
import enum
import importlib
import inspect
import re
from itertools import filterfalse
from pathlib import Path
from unittest import mock

from forgeline import cli
from forgeline.contract.catalog import Catalog
from forgeline.contract.resources import runtime_dir
from forgeline_rules import attributes, options, tool

PINNED = Path(__file__).with_name("pinned.txt")
MODULES = {"fl": "forgeline", "tl": "forgeline.lang.tile", "el": "forgeline.lang.element", "rules": "forgeline_rules"}

# Members that other modules of ours reach, and that no page documents.
INTERNAL = re.compile(
    r"\.(of|ir|frozen|role|checked|clamped|as_tile)\b|Fragment\.values"
    r"|^el\..*\.([A-Z]{2,}|action|place|kinds|is_pair|has_default|option_names|successor"
    r"|is_variable|is_for_factors|alike|expr|symbol)\b"
)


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


def _members(cls, name, public):
    """Its own, and those of its private bases."""
    if issubclass(cls, enum.Enum):
        yield from (f"{name}.{member}" for member in cls.__members__)
        return
    elsewhere = {base for parent in cls.__mro__[1:] if parent in public for base in parent.__mro__}
    owners = [base for base in reversed(cls.__mro__) if _is_ours(base) and base not in elsewhere]
    for key, member in {key: member for owner in owners for key, member in vars(owner).items()}.items():
        if key in ("__init__", "__call__") or not key.startswith("_"):
            yield f"{name}.{key}{_parameters(getattr(member, '__func__', member))}"


def _python():
    for prefix, module in zip(MODULES, map(importlib.import_module, MODULES.values()), strict=True):
        values = {f"{prefix}.{name}": getattr(module, name) for name in module.__all__}
        classes = {name: value for name, value in values.items() if inspect.isclass(value)}
        yield from (name + _parameters(value) for name, value in values.items())
        for name, cls in classes.items():
            yield from _members(cls, name, set(classes.values()))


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


def _c_declarations():
    text = (runtime_dir() / "forgeline_runtime.h").read_text(encoding="utf-8")
    text = re.sub(r'/\*.*?\*/|^#[^\n]*|^extern "C" \{$|^\}$', "", text, flags=re.DOTALL | re.MULTILINE)
    for declaration in re.findall(r"(?:[^{};]|\{[^{}]*\})+;", text):
        declaration = " ".join(declaration.split())
        if constants := re.search(r"enum \{(.*)\}", declaration):
            for place, constant in enumerate(filter(None, map(str.strip, constants[1].split(",")))):
                yield f"c {constant}" if "=" in constant else f"c {constant} = {place}"
        else:
            yield f"c {declaration}"


def lines():
    return sorted({*filterfalse(INTERNAL.search, _python()), *_rules(), *_flags(), *_c_declarations()})


if __name__ == "__main__":
    PINNED.write_text("\n".join(lines()) + "\n", encoding="utf-8")
