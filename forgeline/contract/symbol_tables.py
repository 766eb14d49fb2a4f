"""Read which symbols an ELF object, shared library or archive of objects defines."""

from __future__ import annotations

import struct
from collections.abc import Iterator

_ARCHIVE, _ELF = b"!<arch>\n", b"\x7fELF"
_MEMBER_HEADER = struct.Struct("48x10s2x")  # Its size, in decimal.
_SYMBOL_TABLES = (2, 11)  # The static one and the dynamic one.
_GLOBAL = 1

# For 32 and 64 bits. The file: where its sections are listed, and the size and count of the entries. A section: its
# type, start, size and linked section. A symbol: where its name starts, its binding and type, and its section.
_LAYOUTS = {
    1: ("<32xI10xHH", "<4xI8xIII", "<I8xBxH"),
    2: ("<40xQ10xHH", "<4xI16xQQI", "<IBxH16x"),
}


def defined_symbols(contents: bytes) -> set[str]:
    """The global ones that are not weak. A file in another format, or a damaged one, is left to the linker."""
    try:
        files = list(_members(contents)) if contents.startswith(_ARCHIVE) else [contents]
        return {name for file in files if file.startswith(_ELF) for name in _definitions(file)}
    except (struct.error, ValueError, LookupError):
        return set()


def _members(archive: bytes) -> Iterator[bytes]:
    position = len(_ARCHIVE)
    while position < len(archive):
        size = abs(int(_MEMBER_HEADER.unpack_from(archive, position)[0]))
        position += _MEMBER_HEADER.size
        yield archive[position : position + size]
        position += size + size % 2


def _definitions(file: bytes) -> Iterator[str]:
    header, section, symbol = _LAYOUTS[file[len(_ELF)]]
    first, entry_size, count = struct.unpack_from(header, file)
    sections = [struct.unpack_from(section, file, first + index * entry_size) for index in range(count)]
    for kind, start, size, linked in sections:
        if kind in _SYMBOL_TABLES:
            names = sections[linked][1]
            for name, information, home in struct.iter_unpack(symbol, file[start : start + size]):
                if home and information >> 4 == _GLOBAL:
                    yield file[names + name : file.index(0, names + name)].decode(errors="replace")
