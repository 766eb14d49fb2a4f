import os
from pathlib import Path

import pytest

from forgeline.contract import toolchain, tools
from forgeline.contract.catalog import Catalog
from forgeline.contract.errors import ForgelineError
from forgeline.contract.platforms import variant_name

ROBOT = """\
extends = "linux-aarch64"
target = "arm-64-linux"
variants = ["arm_dot_prod-arm_fp16", ""]
cuda_archs = ["sm_87"]
cc = ["aarch64-linux-gnu-gcc"]
libc = "glibc"
copts = ["-O3"]
runner = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]
"""


def project(root, **files):
    (root / "toolchains").mkdir(exist_ok=True)
    for name, text in files.items():
        (root / "toolchains" / f"{name}.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return Catalog(root)


def variants(platform, *features):
    return [variant_name(target) for target in platform.targets(features)]


def test_a_users_platform_extends_ours(tmp_path):
    robot = project(tmp_path, robot=ROBOT).get("robot")
    assert variants(robot) == ["arm_dot_prod_arm_fp16", "baseline"]
    assert (robot.cxx, robot.ar) == (("aarch64-linux-gnu-g++",), ("aarch64-linux-gnu-ar",))
    assert [path.name for path in robot.files] == ["robot.toml", "linux-aarch64.toml"]
    assert not robot.base_target().has("cuda")
    assert robot.base_target(["cuda"]).cuda_archs == (87,)
    assert robot.for_plain_programs is robot
    command = toolchain.compile_command(robot, "a.c", "a.o", copts=["-O1"])
    assert [word for word in command if word.startswith("-O")] == ["-O2", "-O3", "-O1"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_toolchain_file_from_windows_reads_the_same(tmp_path, encoding):
    plain = project(tmp_path, robot=ROBOT).get("robot")
    assert project(tmp_path, robot=ROBOT.replace("\n", "\r\n").encode(encoding)).get("robot") == plain


def test_a_projects_file_hides_ours_and_may_extend_it(tmp_path):
    catalog = project(tmp_path, host='extends = "host"\ncopts = ["-DMINE"]')
    assert catalog.get("host").target == Catalog().get("host").target
    assert catalog.get("host-cuda").copts == ("-DMINE",)


def test_a_target_string_is_a_platform_with_its_relatives_emulator():
    catalog = Catalog()
    platform = catalog.get("riscv-64-linux-strict_float")
    assert [str(target) for target in platform.targets()] == ["riscv-64-linux-strict_float"]
    assert platform.emulator == catalog.get("linux-riscv64").emulator


def test_a_rules_feature_drops_the_variants_that_it_makes_needless():
    platform = Catalog().get("linux-x86_64")
    assert variants(platform) == ["avx512_skylake", "avx2", "sse41", "baseline"]
    assert variants(platform, "avx2") == ["avx512_skylake", "avx2"]


def test_many_features_keep_folder_names_short_and_distinct():
    many = "x86-64-linux-avx512_sapphirerapids-strict_float-no_asserts-no_bounds_query-trace_loads-trace_stores"
    first, second = Catalog().get(many), Catalog().get(many + "-profile")
    assert len(first.folder) <= 48
    assert first.folder != second.folder


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('target = "x86-64-linux"\nvariants = ["", "avx2"]', ":2: variant 'x86-64-linux-avx2' can never be chosen"),
        ('target = "x86-64-linux"\nvariants = ["avx2", "avx512"]', ":2: variant .* can never be chosen"),
        ('target = "arm-64-linux"\nvariants = ["avx2", ""]', ":2: .*'avx2' is a feature of x86"),
        ('extends = "wasm32-wasi"\nvariants = ["wasm_threads", ""]', ":2: WebAssembly cannot choose"),
        ('# arm\ntarget = "arm-64-linux-f16c"', ":2: .*'f16c' is a feature of x86"),
        ('target = "powerpc-64-linux"', ":1: .* is not supported"),
        ('extends = "linux-arch64"', ":1: unknown platform 'linux-arch64'; did you mean 'linux-aarch64'"),
        ('extends = "mine"', ":1: platforms extend each other: mine -> mine"),
        ('extends = "host"\n\nvariant = []', ":3: a platform has no key 'variant'; did you mean 'variants'"),
        ('extends = "host"\ncc = "gcc -m32"', r':2: .* cc = \["gcc", "-m32"\]'),
        ('extends = "host"\ncc = []', ":2: cc must name a program"),
        ('extends = "host"\ncuda_archs = ["sm_91"]', ":2: unknown CUDA architecture 'sm_91'"),
        ('extends = "host"\nlibc = "gnu"', ":2: libc must be one of"),
        ("extends = host", ":1: malformed TOML"),
        ("", ": a platform needs a target"),
    ],
)
def test_a_bad_toolchain_file_is_refused_at_its_line(tmp_path, text, message):
    catalog = project(tmp_path, mine=text)
    with pytest.raises(ForgelineError, match=f"^toolchains/mine.toml{message}"):
        catalog.get("mine")
    assert catalog.get("arm-32-linux").target.bits == 32


@pytest.mark.parametrize(
    ("name", "remedy"),
    [("linux-arm64", "did you mean 'linux-a"), ("host-cud", "did you mean 'cuda'"), ("zzz", "toolchains/zzz.toml")],
)
def test_an_unknown_platform_gets_a_remedy(name, remedy):
    with pytest.raises(ForgelineError, match=f"unknown platform '{name}'.*{remedy}"):
        Catalog().get_all(f"host,{name}")


def test_a_missing_compiler_names_the_platform_and_its_file(tmp_path):
    platform = project(tmp_path, mine='extends = "host"\ncc = ["no-such-gcc"]').get("mine")
    with pytest.raises(ForgelineError, match=r"toolchains/mine\.toml: platform mine needs 'no-such-gcc'"):
        tools.resolve(platform, toolchain.compile_command(platform, "a.c", "a.o"))


def test_a_compilers_identity_follows_its_content_and_not_its_place(tmp_path, monkeypatch):
    monkeypatch.setenv("FL_CACHE_DIR", str(tmp_path / "cache"))

    def identity(folder, script):
        compiler = tmp_path / folder / "cc.sh"
        compiler.parent.mkdir(exist_ok=True)
        compiler.write_text(script)
        os.utime(compiler, (0, 0))
        tools._identity.cache_clear()
        platform = project(compiler.parent, mine='extends = "host"\ncc = ["sh", "./cc.sh"]').get("mine")
        return tools.identity(platform, platform.cc)

    assert identity("a", "gcc-12") == identity("b", "gcc-12") != identity("b", "gcc-13")


def test_commands_hold_no_path_of_this_machine(tmp_path):
    catalog = Catalog(tmp_path)
    for platform in map(catalog.get, catalog.names):
        words = toolchain.compile_command(platform, "a.c", "a.o")
        words += toolchain.link_command(platform, "shared_library", ["a.o"], "a.so")
        assert not any(Path(word).is_absolute() or str(tmp_path) in word for word in words)


def test_products_that_a_platform_cannot_make_are_explained():
    catalog = Catalog()
    assert "Android NDK" in toolchain.unsuitable(catalog.get("android-arm64"), "executable")
    assert "wasm32-wasi" in toolchain.unsuitable(catalog.get("wasm32-wasi"), "extension")
    assert "glibc" in toolchain.unsuitable(catalog.get("linux-armv7").for_plain_programs, "executable", cuda=True)
    assert toolchain.unsuitable(catalog.get("linux-armv7"), "extension") is None
