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
    r"|^el\..*\.([A-Z]{2,}|action|place|kinds|is_pair|has_default|option_names|successor|is_variable|alike|expr|symbol)\b"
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


def _members(owner, name):
    if issubclass(owner, enum.Enum):
        yield from (f"{name}.{member}" for member in owner.__members__)
        return
    for key, member in vars(owner).items():
        if key in ("__init__", "__call__") or not key.startswith("_"):
            yield f"{name}.{key}{_parameters(getattr(member, '__func__', member))}"


def _python():
    for prefix, module in zip(MODULES, map(importlib.import_module, MODULES.values()), strict=True):
        listed = set()
        for name in sorted(module.__all__):
            value = getattr(module, name)
            yield f"{prefix}.{name}{_parameters(value)}"
            for owner in filter(_is_ours, value.__mro__) if inspect.isclass(value) else ():
                if owner not in listed:
                    listed.add(owner)
                    yield from _members(owner, f"{prefix}.{owner.__name__}")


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
