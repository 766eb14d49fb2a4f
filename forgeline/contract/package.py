"""What a `Package` holds: a relocatable folder with CMake and pkg-config files, its archive, or a wheel.

    include/imaging/blur.h            lib/libblur.a               lib/cmake/filters/filtersConfig.cmake
    include/forgeline_runtime.h       lib/libfilters_runtime.a    lib/pkgconfig/filters.pc

Each function maps bytes to bytes, and none reads the clock.
"""

from __future__ import annotations

import base64
import csv
import gzip
import hashlib
import io
import re
import tarfile
import zipfile
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from forgeline.contract.errors import ForgelineError
from forgeline.contract.platforms import Platform
from forgeline.contract.runtime_files import link_flags
from forgeline.contract.toolchain import GLIBC_VERSION, MACOS_VERSION

DEFAULT_VERSION = "0.0.0"

_NAME = re.compile(r"[A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?")
_VERSION = re.compile(r"[0-9]+(\.[0-9]+){0,3}")
_ZIP_EPOCH = (1980, 1, 1, 0, 0, 0)
_WHEEL_MACHINES = {
    ("x86", 64): "x86_64",
    ("x86", 32): "i686",
    ("arm", 64): "aarch64",
    ("arm", 32): "armv7l",
    ("riscv", 64): "riscv64",
}


class Library(NamedTuple):
    path: str  # under the platform's folder, as in "imaging/libblur.a"
    content: bytes


def library_folder(
    name: str,
    platform: Platform,
    libraries: Sequence[Library],
    runtime: bytes | None,
    headers: Mapping[str, bytes],
    *,
    cxx: bool = False,
    version: str = DEFAULT_VERSION,
) -> dict[str, bytes]:
    """Return the folder's files by relative path.

    Each of `libraries` comes before those that it needs. `headers` are keyed by the path that includes them, and
    `cxx` says that some library holds C++.
    """
    _check(name, version)
    archives = _by_unique_name([*libraries, *([Library(f"lib{name}_runtime.a", runtime)] if runtime else [])])
    system = [*link_flags(platform.target)]
    if cxx:
        system.insert(0, "-lc++" if platform.uses_zig or platform.target.os != "linux" else "-lstdc++")
    files = {
        **{f"include/{path}": content for path, content in headers.items()},
        **{f"lib/{file}": content for file, content in archives.items()},
        f"lib/cmake/{name}/{name}Config.cmake": _cmake_config(name, [*archives], system).encode(),
        f"lib/cmake/{name}/{name}ConfigVersion.cmake": _cmake_version(version, platform.target.bits).encode(),
        f"lib/pkgconfig/{name}.pc": _pkg_config(name, version, platform, [*archives], system).encode(),
    }
    return dict(sorted(files.items()))


def tar_archive(name: str, files: Mapping[str, bytes]) -> bytes:
    """Return a .tar.gz that unpacks to the folder `name`."""
    packed = io.BytesIO()
    with gzip.GzipFile(fileobj=packed, mode="wb", mtime=0) as zipped, tarfile.open(fileobj=zipped, mode="w") as tar:
        for path, content in sorted(files.items()):
            member = tarfile.TarInfo(f"{name}/{path}")
            member.size = len(content)
            member.mode = 0o755 if path.startswith("bin/") else 0o644
            tar.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def wheel_name(name: str, platform: Platform, version: str = DEFAULT_VERSION) -> str:
    _check(name, version)
    return f"{_distribution(name)}-{version}-{_wheel_tag(platform)}.whl"


def wheel(name: str, platform: Platform, modules: Mapping[str, bytes], version: str = DEFAULT_VERSION) -> bytes:
    """Return a wheel that installs `modules`: extensions and their stubs, by file name. It depends on nothing."""
    _check(name, version)
    info = f"{_distribution(name)}-{version}.dist-info"
    files = {
        **dict(sorted(modules.items())),
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n".encode(),
        f"{info}/WHEEL": (
            f"Wheel-Version: 1.0\nGenerator: forgeline\nRoot-Is-Purelib: false\nTag: {_wheel_tag(platform)}\n"
        ).encode(),
    }
    files[f"{info}/RECORD"] = _record(files, f"{info}/RECORD")
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for path, content in files.items():
            member = zipfile.ZipInfo(path, _ZIP_EPOCH)
            member.create_system = 3  # Unix, so that the mode is read.
            member.external_attr = 0o100644 << 16
            archive.writestr(member, content, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def _check(name: str, version: str) -> None:
    if not _NAME.fullmatch(name):
        raise ForgelineError(f"'{name}' cannot name a package: use letters and digits, with _ . or - between them")
    if not _VERSION.fullmatch(version):
        raise ForgelineError(f"'{version}' cannot be a package's version: use numbers and dots, as in 1.2.0")


def _by_unique_name(libraries: Sequence[Library]) -> dict[str, bytes]:
    """Name each library by its file, and by its package too where two files have one name."""
    paths = [PurePosixPath(library.path) for library in libraries]
    uses = Counter(path.name for path in paths)
    named: dict[str, bytes] = {}
    for path, library in zip(paths, libraries, strict=True):
        file = path.name
        if uses[file] > 1 and path.suffix == ".a":
            file = "lib" + "_".join([*path.parent.parts, file.removeprefix("lib")])
        file = re.sub(r"[^A-Za-z0-9_.+-]", "_", file)
        if file in named:
            raise ForgelineError(f"two libraries of the package would both be lib/{file}; rename one")
        named[file] = library.content
    return named


def _link_name(file: str) -> str:
    return PurePosixPath(file).stem.removeprefix("lib")


def _cmake_config(name: str, files: Sequence[str], system: Sequence[str]) -> str:
    linked = ";".join([*(f"${{_forgeline_prefix}}/lib/{file}" for file in files), *system])
    # Each library's own name stands for the whole list: a linker takes from archives only what is used.
    aliases = "".join(
        f"    add_library({name}::{alias} INTERFACE IMPORTED)\n"
        f"    set_target_properties({name}::{alias} PROPERTIES INTERFACE_LINK_LIBRARIES {name}::{name})\n"
        for alias in dict.fromkeys(map(_link_name, files))
        if alias != name
    )
    return f"""\
# Generated by Forgeline. Use with find_package({name}) and target_link_libraries(app PRIVATE {name}::{name}).
if(NOT TARGET {name}::{name})
    get_filename_component(_forgeline_prefix "${{CMAKE_CURRENT_LIST_DIR}}/../../.." ABSOLUTE)
    add_library({name}::{name} INTERFACE IMPORTED)
    set_target_properties({name}::{name} PROPERTIES
        INTERFACE_INCLUDE_DIRECTORIES "${{_forgeline_prefix}}/include"
        INTERFACE_LINK_LIBRARIES "{linked}")
{aliases}    unset(_forgeline_prefix)
endif()
"""


def _cmake_version(version: str, bits: int) -> str:
    return f"""\
# Generated by Forgeline.
set(PACKAGE_VERSION "{version}")
if(PACKAGE_FIND_VERSION VERSION_LESS_EQUAL PACKAGE_VERSION)
    set(PACKAGE_VERSION_COMPATIBLE TRUE)
endif()
if(PACKAGE_FIND_VERSION VERSION_EQUAL PACKAGE_VERSION)
    set(PACKAGE_VERSION_EXACT TRUE)
endif()
if(CMAKE_SIZEOF_VOID_P AND NOT CMAKE_SIZEOF_VOID_P EQUAL {bits // 8})
    set(PACKAGE_VERSION_UNSUITABLE TRUE)
endif()
"""


def _pkg_config(name: str, version: str, platform: Platform, files: Sequence[str], system: Sequence[str]) -> str:
    linked = " ".join([*(f"-l{_link_name(file)}" for file in files), *system])
    return f"""\
prefix=${{pcfiledir}}/../..
includedir=${{prefix}}/include
libdir=${{prefix}}/lib

Name: {name}
Description: Built by Forgeline for {platform.target}
Version: {version}
Cflags: -I${{includedir}}
Libs: -L${{libdir}} {linked}
"""


def _distribution(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()


def _wheel_tag(platform: Platform) -> str:
    target = platform.target
    machine = _WHEEL_MACHINES[target.arch, target.bits]
    systems = {
        # Only zig builds against a glibc of known age.
        "linux": f"manylinux_{GLIBC_VERSION}_{machine}" if platform.uses_zig else f"linux_{machine}",
        "osx": f"macosx_{MACOS_VERSION}_{'arm64' if target.arch == 'arm' else machine}",
        "windows": {"x86_64": "win_amd64", "aarch64": "win_arm64"}.get(machine, "win32"),
    }
    return f"cp311-abi3-{systems[target.os].replace('.', '_')}"


def _record(files: Mapping[str, bytes], own_path: str) -> bytes:
    text = io.StringIO()
    rows = csv.writer(text, lineterminator="\n")
    for path, content in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
        rows.writerow([path, f"sha256={digest}", len(content)])
    rows.writerow([own_path, "", ""])
    return text.getvalue().encode()
