"""Reads and edits ELF64 files: as much as it takes to rename symbols and change relocations."""

import struct
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

SYMTAB, STRTAB, RELA, NOBITS, DYNSYM = 2, 3, 4, 8, 11
WRITE, ALLOC, EXECUTE, MERGE, STRINGS = 0x1, 0x2, 0x4, 0x10, 0x20
HIDDEN = 2

Table = np.ndarray[Any, Any]


def _record(**fields: str) -> np.dtype[Any]:
    return np.dtype([(name, "<" + kind) for name, kind in fields.items()])


_SECTION = _record(
    name="u4", type="u4", flags="u8", address="u8", offset="u8",
    size="u8", link="u4", info="u4", alignment="u8", entry_size="u8",
)  # fmt: skip
_SYMBOL = _record(name="u4", info="u1", visibility="u1", section="u2", value="u8", size="u8")
_RELOCATION = _record(offset="u8", type="u4", symbol="u4", addend="i8")


class Elf:
    """A little-endian file. Its tables are views, so that writing to one changes the file.

    Attributes:
        sections: The section headers.
        symbols: The symbol table, or of a shared library the dynamic one.
    """

    def __init__(self, data: bytes) -> None:
        self._data = bytearray(data)
        self._grown: dict[int, bytearray] = {}
        start, count, self._section_names = struct.unpack_from("<40xQ12xHH", data)
        self.sections: Table = np.frombuffer(self._data, _SECTION, count, start)
        table = next(each for each in self.sections if each["type"] in (SYMTAB, DYNSYM))
        self._symbol_names = int(table["link"])
        self.symbols: Table = np.frombuffer(self.contents(table), _SYMBOL)

    def contents(self, section: Any) -> memoryview:
        """The bytes of a section."""
        start, size = int(section["offset"]), int(section["size"])
        return memoryview(self._data)[start : start + size * (section["type"] != NOBITS)]

    def section_name(self, section: Any) -> str:
        """What a section was called when the file was read."""
        return self._string(self._section_names, section["name"])

    def symbol_name(self, symbol: Any) -> str:
        """What a symbol was called when the file was read."""
        return self._string(self._symbol_names, symbol["name"])

    def relocations(self) -> Iterator[tuple[Any, Table]]:
        """Each section that has relocations, with those."""
        for table in self.sections[self.sections["type"] == RELA]:
            yield self.sections[table["info"]], np.frombuffer(self.contents(table), _RELOCATION)

    def defined(self) -> list[str]:
        """The global symbols that it defines."""
        return [self.symbol_name(each) for each in self._globals() if each["section"]]

    def undefined(self) -> list[str]:
        """The symbols that it needs."""
        return [self.symbol_name(each) for each in self._globals() if not each["section"]]

    def hide(self, names: Mapping[str, str]) -> None:
        """Renames some global symbols, and keeps them from being exported."""
        for symbol in self._globals():
            if name := names.get(self.symbol_name(symbol)):
                symbol["name"] = self._add_string(self._symbol_names, name)
                symbol["visibility"] = HIDDEN

    def rename_section(self, section: Any, name: str) -> None:
        """Gives a section another name."""
        section["name"] = self._add_string(self._section_names, name)

    def to_bytes(self) -> bytes:
        """The file, with each string table that has grown moved to its end."""
        end = len(self._data)
        for index, strings in self._grown.items():
            self.sections[index]["offset"], self.sections[index]["size"] = end, len(strings)
            end += len(strings)
        return b"".join([self._data, *self._grown.values()])

    def _globals(self) -> Iterator[Any]:
        return (self.symbols[at] for at in np.flatnonzero(self.symbols["info"] >> 4))

    def _string(self, table: int, offset: int) -> str:
        start = int(self.sections[table]["offset"]) + int(offset)
        return self._data[start : self._data.index(0, start)].decode(errors="surrogateescape")

    def _add_string(self, table: int, text: str) -> int:
        if table not in self._grown:
            self._grown[table] = bytearray(self.contents(self.sections[table]))
        start = len(self._grown[table])
        self._grown[table] += text.encode(errors="surrogateescape") + b"\0"
        return start
