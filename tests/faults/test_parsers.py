"""Damaged text is either read or refused with a message. FL_FUZZ_ROUNDS=N tries more."""

import contextlib
import json
import os
import random

import pytest

import forgeline as fl
from forgeline.contract import params
from forgeline.contract.catalog import Catalog
from forgeline.contract.errors import ForgelineError
from forgeline.contract.selectors import parse_selector
from forgeline.contract.target import Target
from forgeline.lang.definition import Definition
from forgeline.lang.param_values import checked_value
from forgeline_rules.labels import parse_pattern
from generators.blur.blur import Blur
from generators.coding.runs import runs

ROUNDS = int(os.environ.get("FL_FUZZ_ROUNDS", 200))
CATALOG = Catalog()
ODD = [*"-_:/.=,'\"[]{}#\\ \t\n\r\0\ufeff\udcffé٣²", "..", "...", "//", "9" * 5000, "1e999", "nan", "-0", "[" * 3000]
PARAM_FILE = """\
tile_y = 32
input.type = "uint16"
weights = [1.5, 2, 3]
[target.arm]
tile_y = 8
[target.x86-64-avx512]
inner = { "a b" = true }
"""
TOOLCHAIN = """\
extends = "linux-aarch64"
target = "arm-64-linux"
variants = ["arm_dot_prod", ""]
cuda_archs = ["sm_80", "sm_90"]
cc = ["gcc", "-O2"]
copts = ["-DA"]
runner = ["qemu-aarch64"]
libc = "musl"
"""


def damaged(*samples):
    rng = random.Random(repr(samples))
    for _ in range(ROUNDS):
        text = rng.choice(samples)
        for _ in range(rng.randint(1, 3)):
            start, other = rng.randint(0, len(text)), rng.choice(samples)
            at = rng.randrange(len(other))
            patch = rng.choice(["", rng.choice(ODD), rng.choice(ODD), other[at : at + rng.randint(1, 12)]])
            text = text[:start] + patch + text[start + rng.choice([0, 0, 1, 2, 6]) :]
        yield text


def outcomes(read, texts):
    """Pairs of a text and what it was read as. Any error but ours fails the test, as does refusing all or none."""
    found = []
    for text in texts:
        try:
            with contextlib.suppress(ForgelineError):
                found.append((text, read(text)))
        except Exception as error:
            raise AssertionError(f"{text[:300]!r} raised {error!r:.300}") from error
    assert 0 < len(found) < ROUNDS
    return found


def test_a_target_that_is_read_prints_as_itself():
    samples = (
        "x86-64-linux-avx2-cuda-sm_90",
        "host-strict_float",
        "arm-64-android-sve2-vector_bits_128",
        "wasm-32-wasmrt",
    )
    for _, target in outcomes(Target.parse, damaged(*samples)):
        assert Target.parse(str(target)) == target


def test_a_label_that_is_read_prints_as_itself_and_stays_in_the_project():
    samples = ("//imaging/filters:blur", ":blur", "//imaging/...", "//:demo", "//a/b", "//...")
    for _, pattern in outcomes(lambda text: parse_pattern(text, "here"), damaged(*samples)):
        assert parse_pattern(str(pattern), "elsewhere") == pattern
        assert not pattern.package.startswith("/") and ".." not in pattern.package.split("/")


def test_selectors_and_platform_lists():
    outcomes(lambda text: parse_selector(text, CATALOG), damaged("linux-x86_64-avx512", "arm", "cuda-sm_90", "x86-64"))
    outcomes(CATALOG.get_all, damaged("host,linux-aarch64", "arm-64-linux-arm_dot_prod", "host-cuda_emulated"))


@pytest.mark.parametrize("kind", [bool, int, float, fl.Type])
def test_params_from_the_command_line(kind):
    def read(text):
        (override,) = params.parse_overrides([text])
        return checked_value(override.key, kind, override.setting.value)

    values = {bool: ["true", "False"], int: ["16", "-0x10", "[1, 2]"], float: ["1.5e-3", "2"], fl.Type: ["uint16"]}
    for _, value in outcomes(read, damaged(*(f"//a:b:key={value}" for value in values[kind]))):
        assert type(value) is kind


def test_param_files(tmp_path):
    platform = CATALOG.get("linux-aarch64")

    def read(text):
        (tmp_path / "a.toml").write_bytes(text.encode(errors="surrogateescape"))
        return params.read_param_file(tmp_path / "a.toml", "a.toml", CATALOG).resolve(platform, platform.targets()[0])

    for text, settings in outcomes(read, damaged(PARAM_FILE)):
        assert all(0 < each.site.line <= len(text.splitlines()) for each in settings.values()), text


def test_toolchain_files(tmp_path):
    (tmp_path / "toolchains").mkdir()

    def read(text):
        (tmp_path / "toolchains/robot.toml").write_bytes(text.encode(errors="surrogateescape"))
        return Catalog(tmp_path).get("robot").targets()

    outcomes(read, damaged(TOOLCHAIN))


def with_a_value_replaced(text, rng):
    document = holder = json.loads(text)
    while True:
        key = rng.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
        if not (holder[key] and isinstance(holder[key], dict | list) and rng.random() < 0.9):
            break
        holder = holder[key]
    holder[key] = rng.choice([None, -1, 0, 2**70, 0.5, "", "os.system", [], {}, [[]], True, {"$": "x"}])
    return json.dumps(document)


@pytest.mark.parametrize("generator", [Blur, runs])
def test_definitions(generator):
    entry = generator._fl_entry
    text, _ = entry.define(Target.parse("arm-64-linux"), dict.fromkeys(entry.missing_params, "uint16")).dumps()
    rng = random.Random(0)
    outcomes(Definition.loads, (with_a_value_replaced(text, rng) for _ in range(ROUNDS)))
