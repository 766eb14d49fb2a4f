import codecs
import itertools
import random

import pytest

import forgeline as fl
from forgeline.contract import params
from forgeline.contract.catalog import Catalog
from forgeline.contract.errors import ForgelineError, Site

CATALOG = Catalog()

BLUR = """\
tile_y = 32  # everywhere, größer
input.type = "uint16"

[target.arm]
tile_y = 8

[target.cuda]
autoscheduler = "auto"

[target.x86-64-avx512]
tile_y = 64
"""


@pytest.fixture
def resolve(tmp_path):
    def resolve(content, platform="linux-aarch64", variant=0):
        path = tmp_path / "blur.toml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        chosen = CATALOG.get(platform)
        return params.read_param_file(path, "blur.toml", CATALOG).resolve(chosen, chosen.targets()[variant])

    return resolve


def tables(**values):
    return "".join(f"[target.{name.replace('__', '-')}]\nk = {value}\n" for name, value in values.items())


def test_each_platform_and_variant_gets_its_own_values(resolve):
    assert [resolve(BLUR, "linux-x86_64", variant)["tile_y"].value for variant in range(4)] == [64, 32, 32, 32]
    assert resolve(BLUR, "linux-x86_64-cuda")["autoscheduler"].value == "auto"
    assert {key: (setting.value, setting.origin) for key, setting in resolve(BLUR).items()} == {
        "tile_y": (8, "blur.toml:5 [target.arm]"),
        "input.type": ("uint16", "blur.toml:2"),
    }


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [(codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_LE, "utf-16-le"), (codecs.BOM_UTF16_BE, "utf-16-be")],
)
def test_encodings_and_line_endings_change_neither_values_nor_lines(resolve, mark, encoding, newline):
    assert resolve(mark + BLUR.replace("\n", newline).encode(encoding)) == resolve(BLUR)


def test_lines_are_right_after_values_that_span_lines_or_look_like_tables(resolve):
    text = 'a = """\n[target.arm]\nb = \\"""\n"""\nc = [ # ]\n 1,\n 2,\n]\nd = \'[#\'\n'
    text += "[target]\narm = {e = 1, f = 2}\n[input]\ndim = 2"
    lines = {key: setting.site.line for key, setting in resolve(text).items()}
    assert lines == {"a": 1, "c": 5, "d": 9, "e": 11, "f": 11, "input.dim": 13}


@pytest.mark.parametrize(
    ("general", "specific"),
    [
        ("x86", "x86-64"),
        ("x86", "avx2"),
        ("avx2", "avx512"),
        ("x86-64-linux", "linux-x86_64"),
        ("linux-x86_64", "linux-x86_64-avx512"),
        ("avx512", "linux-x86_64-avx512"),
    ],
)
def test_the_selector_that_has_or_implies_the_others_parts_wins(resolve, general, specific):
    for first, second in itertools.permutations([f"[target.{general}]\nk = 1\n", f"[target.{specific}]\nk = 2\n"]):
        assert resolve(first + second, "linux-x86_64")["k"].value == 2


def test_a_platforms_name_matches_those_that_extend_it_and_no_others(resolve):
    assert resolve(tables(linux__x86_64=1), "linux-x86_64-cuda")["k"].value == 1
    assert resolve(tables(linux__x86_64=1), "x86-64-linux") == {}
    assert resolve(tables(cuda=1, sm_90=2), "linux-x86_64-cuda")["k"].value == 2


def test_unordered_selectors_may_agree_and_otherwise_name_the_one_that_settles_it(resolve):
    assert resolve(tables(arm=1, linux=1))["k"].value == 1
    with pytest.raises(ForgelineError, match=r"blur.toml:4: .*'arm' \(1, line 2\) and 'linux' \(True.*'arm-linux'"):
        resolve(tables(arm=1, linux="true"))
    assert resolve(tables(arm=1, linux=2), "linux-riscv64")["k"].value == 2


def test_the_suggested_selector_always_settles_the_conflict(resolve):
    rng = random.Random(3)
    names = ["x86", "64", "linux", "avx2", "avx512", "sse41-linux", "x86-64", "linux-x86_64", "linux-x86_64-sse41"]
    settled = 0
    for _ in range(60):
        first, second = rng.sample(names, 2)
        text = tables(**{first: 1, second: 2})
        try:
            resolve(text, "linux-x86_64")
        except ForgelineError as error:
            settled += 1
            assert resolve(text + tables(**{error.message.split("'")[-2]: 3}), "linux-x86_64")["k"].value == 3
    assert settled > 10


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\n[target.avx3]\nk = 1", ":2: selector 'avx3'.* did you mean 'avx"),
        ("[target.aarch64]", ":1: .* did you mean 'arm-64'"),
        ("[target.linux-arch64]", ":1: .* did you mean 'linux-aarch64'"),
        ("[target.arm-avx2]", ":1: selector 'arm-avx2' can never match"),
        ("[target.arm-64]\nk = 1\n[target.64-arm]\nk = 2", ":4: .* they mean the same"),
        ("[target]\nk = 1", ":2: 'k' has no selector"),
        ('target = "host"', ":1: 'target' is not a param"),
        ('a.type = "int8"\n"a.type" = "int8"', ":2: 'a.type' is also set on line 1"),
        ("k = 1\nk = 2\n", ":2: malformed TOML.* set each key once"),
        ("k = 1\nname = uint8\n", ":2: malformed TOML.*quoted string"),
        ("k =\u00a01", ":1: malformed TOML.* no-break space"),
        ("k = [1,\n2", ":2: malformed TOML"),
        ("\nk = 2024-01-01", ":2: 'k' is a date"),
        ("k = " + "[" * 5000, ": a value is too long or too deeply nested"),
        ("k = 1\n# größer".encode("latin-1"), ":2: the file is not valid UTF-8"),
        ("k = 1".encode("utf-16-le"), ": the file holds NUL bytes"),
    ],
    ids=lambda value: repr(value[:24]),
)
def test_a_bad_param_file_is_refused_at_its_line(resolve, content, message):
    with pytest.raises(ForgelineError, match=f"^blur.toml{message}"):
        resolve(content)


def test_a_later_source_wins_however_specific_the_earlier_selector(resolve):
    rule = params.rule_settings({"tile_y": 4, "input": {"dim": 2}}, Site("SConscript", 3))
    [override] = params.parse_overrides(["//imaging:blur:input.dim=3"])
    merged = params.merge(resolve(BLUR), rule, {override.key: override.setting})
    assert {key: (setting.value, setting.origin) for key, setting in merged.items()} == {
        "input.dim": ("3", "--param"),
        "input.type": ("uint16", "blur.toml:2"),
        "tile_y": (4, "SConscript:3"),
    }


@pytest.mark.parametrize(("text", "value"), [("", ""), ("a=b:c", "a=b:c"), ('[1, "x"]', [1, "x"]), ("[x", "[x")])
def test_a_command_line_value_is_text_unless_it_is_an_array(text, value):
    [override] = params.parse_overrides([f"//a/b:c:k={text}"])
    assert (override.label, override.key, override.setting.value) == ("//a/b:c", "k", value)


@pytest.mark.parametrize("arguments", [["k=1"], ["//a:b:k"], ["//a:b=1"], ["//a:b:k=1", "//a:b:k=2"]])
def test_a_malformed_or_repeated_override_is_refused(arguments):
    with pytest.raises(ForgelineError, match="--param"):
        params.parse_overrides(arguments)


def test_a_rules_params_may_hold_types():
    given = {"input.type": fl.UInt(16), "output.type": [fl.Bool(), fl.BFloat(16)]}
    settings = params.rule_settings(given, Site("SConscript", 3))
    assert [setting.value for setting in settings.values()] == ["uint16", ["bool", "bfloat16"]]
