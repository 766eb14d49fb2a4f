"""Write docs/halide-status.md, from the names that the Halide wheel has: `python -m tests.support.halide_status`."""

import inspect
from pathlib import Path

import forgeline

PAGE = Path(__file__).parents[2] / "docs" / "halide-status.md"
CLASSES = ("Func", "Stage", "Pipeline", "Buffer", "Target", "Type")

_OUR_AUTOSCHEDULER = "Every autoscheduler's name selects Forgeline's own."
_AUTOMATIC_COPIES = "Changes nothing: data is copied wherever it is needed."

# Keyed by a name in the module, or by the name of a method of any of the classes.
NOT_SUPPORTED = {
    "link_modules": "Compile each Module with `no_runtime`, and link the objects.",
    ".async_": "Refused when the pipeline is compiled.",
    ".hexagon": "Refused when the pipeline is compiled.",
    ".debug_to_file": "Refused when the pipeline is compiled.",
    ".compile_to_c": "There is no C source output.",
}
DIFFERS = {
    ".apply_autoscheduler": _OUR_AUTOSCHEDULER,
    "AutoSchedulerResults": "`schedule_source` is Python, and `featurization` is empty.",
    "AutoschedulerParams": f"{_OUR_AUTOSCHEDULER} `extra` holds [its knobs](autoscheduler.md#knobs).",
    "load_plugin": f"Loads nothing. {_OUR_AUTOSCHEDULER}",
    "DeviceAPI": "Only `Host`, `Default_GPU` and `CUDA` can be compiled.",
    "MemoryType": "`GPUTexture`, `LockedCache` and `VTCM` are not supported for a Func.",
    "OutputFileType": "The kinds that `main()` emits are supported.",
    "NameMangling": "An extern definition must have C linkage.",
    "LinkageType": "Every function is exported with its metadata.",
    "LoopAlignStrategy": "Accepted; joined loops are never shifted.",
    ".ring_buffer": "Changes nothing, since no producer runs ahead of its consumer.",
    "PrefetchBoundStrategy": "Accepted; a prefetch never faults.",
    "EvictionKey": "Accepted; entries leave the cache by age.",
    "memoize_tag": "Gives its value; the key always holds all that the Func depends on.",
    "Module": "Has `name`, `target` and `compile`.",
    "HalideError": "`ForgelineError`: its text starts with the user's file and line.",
    "TargetFeature": "All can be named; code is made for CPUs and CUDA. Adds `CUDAEmulated` and newer capabilities.",
    **dict.fromkeys(("random_float", "random_int", "random_uint"), "Another sequence."),
    **dict.fromkeys(("serialize_pipeline", "deserialize_pipeline", "deserialize_parameters"), "Our own format."),
    **dict.fromkeys(
        [f"widening_{name}" for name in ("add", "sub", "mul", "shift_left", "shift_right")]
        + ["mul_shift_right", "rounding_mul_shift_right", "lerp"],
        "Not on 64-bit integers.",
    ),
    **dict.fromkeys(
        [f"fast_{name}" for name in ("exp", "log", "pow", "sin", "cos", "inverse", "inverse_sqrt")],
        "Another approximation.",
    ),
    "propagate_adjoints": "Also through scans and products. Adjoints are computed at the root by default.",
    "Func.name": "Two Funcs that were given one name keep it; they are told apart when compiled.",
    "Func.copy_to_device": _AUTOMATIC_COPIES,
    "Func.copy_to_host": _AUTOMATIC_COPIES,
    ".compile_to_conceptual_stmt": "Writes the lowered statement.",
    ".compute_with": "Loops are joined unshifted, whatever the alignment.",
    ".memoize": "A Func that reads an input buffer, or runs on a GPU, is computed every time.",
    ".define_extern": "On the host, with C linkage, and with no loops to schedule.",
    ".gpu_lanes": "The same as `gpu_threads`.",
    ".rfactor": "Not after `specialize`.",
    "Target.supported": "Whether Forgeline can compile for it.",
}

_INTRODUCTION = """# Halide's names

Every public name of the `halide` 21 Python module, and every method of its main classes, with its status here.
A name that is *not supported* exists, so a file that mentions it loads, and says so when it would take effect.
[The pipeline language](porting.md#differences) has the differences that belong to no one name.

`python -m tests.support.halide_status` writes this page from the installed wheel, and a test checks that it is current.
"""


def public_names(owner):
    members = [name for name in dir(owner) if not name.startswith("_") or name[1:].isdigit() or name == "_"]
    # Submodules appear once imported, so only the two that are interface are listed.
    return sorted(
        name for name in members if not inspect.ismodule(getattr(owner, name)) or name == "BoundaryConditions"
    )


def _status(ours, prefix, name):
    if not hasattr(ours, name):
        return "missing", ""
    keys = [prefix + name, f".{name}"] if prefix else [name]
    for status, notes in (("not supported", NOT_SUPPORTED), ("differs", DIFFERS)):
        for key in keys:
            if key in notes:
                return status, notes[key]
    return "supported", ""


def statuses(halide):
    """The status and the note of each name, by section."""
    names = [*public_names(halide), "imageio"]
    sections = {"The module": {name: _status(forgeline, "", name) for name in names}}
    for owner in ("BoundaryConditions", *CLASSES):
        ours = forgeline.Target() if owner == "Target" else getattr(forgeline, owner)
        sections[owner] = {name: _status(ours, f"{owner}.", name) for name in public_names(getattr(halide, owner))}
    return sections


def page(halide):
    lines = [_INTRODUCTION]
    for title, rows in statuses(halide).items():
        lines += [f"## {title}", "", "| Name | Status | Note |", "|---|---|---|"]
        lines += [f"| `{name}` | {status} | {note} |".replace("  |", " |") for name, (status, note) in rows.items()]
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    import halide

    PAGE.write_text(page(halide), encoding="utf-8")
