"""What cannot be run here is checked by its format, its symbols and its instructions."""

import re
import shutil
import struct

import pytest

from tests.support.platforms import buildable, program
from tests.support.project import Project

ELF_AARCH64 = re.compile(rb"\x7fELF\x02\x01.{12}\xb7\x00", re.S)
MACH_O_ARM64 = re.compile(rb"\xcf\xfa\xed\xfe\x0c\x00\x00\x01")
COFF_X86_64 = re.compile(rb"\x64\x86")
MACH_O_EXECUTE, MACH_O_DYLIB, BUILD_VERSION, PLATFORM_MACOS, PLATFORM_IOS = 2, 6, 0x32, 1, 2


def archive_parts(path):
    """The symbol index of an archive in the GNU or the BSD form, and its objects."""
    content, members, place = path.read_bytes(), [], 8
    assert content.startswith(b"!<arch>\n")
    while place < len(content):
        name, size = content[place : place + 16].strip(), int(content[place + 48 : place + 58])
        body = content[place + 60 : place + 60 + size]
        if name.startswith(b"#1/"):
            name, body = body[: int(name[3:])], body[int(name[3:]) :]
        members.append((name, body))
        place += 60 + size + size % 2
    symbols = set(re.findall(rb"\w+", members[0][1]))
    return symbols, [body for name, body in members[1:] if name not in (b"/", b"//")]


def apple_platform(mach_o):
    place = 32
    while (command := struct.unpack_from("<3I", mach_o, place))[0] != BUILD_VERSION:
        place += command[1]
    return command[2]


def packaged(sample, platform):
    buildable(platform)
    sample.scons(f"--platforms={platform}", "//:sdk")
    return sample / "build" / platform / "sdk" / "lib"


@pytest.mark.parametrize(
    ("platform", "form", "prefix"),
    [
        ("android-arm64", ELF_AARCH64, b""),
        ("ios-arm64", MACH_O_ARM64, b"_"),
        ("macos-arm64", MACH_O_ARM64, b"_"),
        ("windows-x86_64", COFF_X86_64, b""),
    ],
)
def test_archives_have_the_platforms_format_and_the_public_symbols(sample, platform, form, prefix):
    folder = packaged(sample, platform)
    expected = {"libsmooth.a": [b"smooth_argv", b"smooth_metadata"], "libsdk_runtime.a": [b"fl_rt_parallel_for"]}
    for archive, names in expected.items():
        symbols, objects = archive_parts(folder / archive)
        assert symbols >= {prefix + name for name in names}
        assert objects and all(form.match(each) for each in objects)
        if form is MACH_O_ARM64:
            assert set(map(apple_platform, objects)) == {PLATFORM_IOS if platform == "ios-arm64" else PLATFORM_MACOS}


def test_the_android_runtime_uses_nothing_that_only_musls_headers_would_give(sample):
    table = sample.run(program("readelf"), "-sW", packaged(sample, "android-arm64") / "libsdk_runtime.a").out
    undefined = set(re.findall(r" UND (\w+)", table))
    assert "pthread_create" in undefined
    assert not undefined & {"__errno_location", "sysconf", "__assert_fail", "__ctype_b_loc"}


def test_macos_programs_libraries_and_extensions_link(sample):
    buildable("macos-arm64")
    sample.scons("--platforms=macos-arm64", "//:smoothing", "//:filters", "//:py-filters")
    folder = sample / "build/macos-arm64"
    for name, kind, symbol in [
        ("smoothing", MACH_O_EXECUTE, b"_pthread_create"),
        ("libfilters.dylib", MACH_O_DYLIB, b"_smooth_argv"),
        ("pyfilters.abi3.so", MACH_O_DYLIB, b"_PyInit_pyfilters"),
    ]:
        content = (folder / name).read_bytes()
        assert MACH_O_ARM64.match(content) and content[12] == kind and symbol in content
    assert (folder / "py_filters-0.0.0-cp311-abi3-macosx_13_0_arm64.whl").is_file()


def test_cross_builds_give_the_same_bytes_in_a_folder_with_an_odd_name(sample, tmp_path):
    buildable("macos-arm64")
    other = Project(tmp_path / "a $b 'é'")
    shutil.copytree(sample.root, other.root, ignore=shutil.ignore_patterns("build", ".*"), dirs_exist_ok=True)
    for project in (sample, other):
        project.scons("--platforms=macos-arm64,wasm32-wasi", "//:filters", "//:smoothing")
        project.scons("--platforms=windows-x86_64,android-arm64", "//:sdk")
    expected = sample.outputs()
    assert [path for path, content in other.outputs().items() if content != expected[path]] == []


def test_a_program_for_android_is_skipped_by_a_wildcard_and_refused_by_name(sample):
    buildable("android-arm64")
    assert "Android NDK" in sample.refusal("--platforms=android-arm64", "//:smoothing")
    planned = sample.scons("--platforms=android-arm64", "-n", "//...")
    assert planned.ran("evaluate") and not planned.ran("link")


def test_each_x86_variant_uses_its_own_registers_and_none_wider(sample):
    objdump = program("x86_64-linux-gnu-objdump")
    listing = sample.run(objdump, "-d", packaged(sample, "linux-x86_64") / "libsmooth.a").out
    widest = {}
    for member in listing.split("file format")[1:]:
        for variant in re.findall(r"<smooth__(\w+)_argv>:", member):
            widest[variant] = max(re.findall(r"%([xyz])mm", member))
    assert widest == {"avx512_skylake": "z", "avx2": "y", "sse41": "x", "baseline": "x"}
