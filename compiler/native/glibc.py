"""Sources for stubs of glibc's libraries, from the table of its symbols that comes with zig.

zig can build stubs itself, but takes several times as long, mostly on parts that no library uses.
"""

import io
from collections.abc import Iterator, Mapping
from typing import NamedTuple

MINOR = 28  # The oldest glibc that a library runs on is 2.28.
SONAMES = {"m": "libm.so.6", "pthread": "libpthread.so.0", "dl": "libdl.so.2", "c": "libc.so.6"}

_MORE = 0x80  # In a number, another byte follows.
_LAST = 0x80  # In an index, it ends its list.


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
    for are_variables in (False, True):
        name = ""
        for _ in range(int.from_bytes(file.read(2), "little")):
            name = name or _string(file)
            targets = _number(file)
            size = _number(file) if are_variables else None
            library = file.read(1)[0]
            listed = [versions[at] for at in _indices(file)]
            if targets >> target & 1:
                own = found[libraries[library & ~_LAST]]
                for version in listed:
                    is_newest = name not in own or own[name].version < version
                    if is_newest and version <= (2, MINOR, 0):
                        own[name] = Symbol(version, size)
            if library & _LAST:
                name = ""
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


def _number(file: io.BytesIO) -> int:
    """An unsigned LEB128."""
    byte = file.read(1)[0]
    return byte - _MORE + (_number(file) << 7) if byte & _MORE else byte


def _indices(file: io.BytesIO) -> Iterator[int]:
    while not (byte := file.read(1)[0]) & _LAST:
        yield byte
    yield byte - _LAST
