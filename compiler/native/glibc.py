"""Sources for stubs of glibc's libraries, from the table of its symbols that comes with zig.

zig can build stubs itself, but takes several times as long, mostly on parts that no library uses.
"""

import io
import re
from collections.abc import Mapping
from typing import NamedTuple

MINOR = 28  # The oldest glibc that a library runs on is 2.28.
SONAMES = {"m": "libm.so.6", "pthread": "libpthread.so.0", "dl": "libdl.so.2", "c": "libc.so.6"}

# After a symbol's name come its entries. Each has a bit for each target, a variable's size, the
# index of a library, and the indices of versions. The first two are LEB128 numbers.
_NUMBER = rb"[\x80-\xff]*[\x00-\x7f]"
_ENTRY = rb"(?s)(%b)(%b)(.)([\x00-\x7f]*.)"
_LAST = 0x80  # This bit of an index marks the last version, or the symbol's last entry.


class Symbol(NamedTuple):
    """The version that a link picks, and the size of a variable or None for a function."""

    version: tuple[int, ...]
    size: int | None


Exports = Mapping[str, Symbol]


def exports(table: bytes, architecture: str) -> dict[str, Exports]:
    """What each of `SONAMES` exports, given the contents of zig's `abilists`."""
    file = io.BytesIO(table)
    libraries = [_string(file) for _ in range(file.read(1)[0])]
    versions = [tuple(file.read(3)) for _ in range(file.read(1)[0])]
    target = [_string(file) for _ in range(file.read(1)[0])].index(f"{architecture}-linux-gnu")
    found: dict[str, dict[str, Symbol]] = {library: {} for library in libraries}
    byte, bit = divmod(target, 7)
    at = file.tell()
    for size_pattern in (b"", _NUMBER):  # Functions, and then variables.
        entries = re.compile(_ENTRY % (_NUMBER, size_pattern))
        count, name = int.from_bytes(table[at : at + 2], "little"), b""
        at += 2
        for _ in range(count):
            if not name:
                name = table[at : table.index(0, at)]
                at += len(name) + 1
            entry = entries.match(table, at)
            assert entry
            targets, size, (library,), indices = entry.groups()
            if byte < len(targets) and targets[byte] >> bit & 1:
                own = found[libraries[library & ~_LAST]]
                for version in (versions[index & ~_LAST] for index in indices):
                    known = own.get(name.decode())
                    if version <= (2, MINOR, 0) and not (known and known.version > version):
                        own[name.decode()] = Symbol(version, _number(size) if size else None)
            at, name = entry.end(), b"" if library & _LAST else name
    return {soname: found[library] for library, soname in SONAMES.items()}


def assembly(symbols: Exports) -> str:
    """Defines some symbols, as zeros."""
    return "".join(
        f".globl {name}\n.type {name},%{'function' if size is None else 'object'}\n"
        f".size {name},{size or 0}\n.balign 8\n{name}: .zero {size or 8}\n"
        for name, (_, size) in symbols.items()
    )


def version_script(symbols: Exports) -> str:
    """Gives each symbol its version, and hides all others."""
    names: dict[tuple[int, ...], list[str]] = {}
    for name, symbol in symbols.items():
        names.setdefault(symbol.version, []).append(f"{name};")
    return "".join(
        f"GLIBC_{'.'.join(map(str, version)).removesuffix('.0')} "
        f"{{ {' '.join(own)} {'local: *;' * (not at)} }};\n"
        for at, (version, own) in enumerate(sorted(names.items()))
    )


def _string(file: io.BytesIO) -> str:
    return bytes(iter(lambda: file.read(1)[0], 0)).decode()


def _number(data: bytes) -> int:
    return sum((byte & 0x7F) << 7 * at for at, byte in enumerate(data))
