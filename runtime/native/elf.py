"""Reads a native library's description from its ELF file, and checks the file, without loading it.

The description is the JSON in the section `.prejit`. It starts with a checksum of all that the
dynamic loader maps, which `strip` leaves as it is.
"""

import io
import json
import struct
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

from prejit.runtime.errors import DamagedError, IncompatibleError
from prejit.runtime.format import codec
from prejit.runtime.format.signature import Signature

ABI = 1

_START = b"\x7fELF\x02\x01"  # 64 bits, little-endian.
_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
_SEGMENT = struct.Struct("<IIQQQQQQ")
_SECTION = struct.Struct("<IIQQQQIIQQ")
_SHARED_OBJECT, _LOAD = 3, 1
_BEFORE_CHECKSUM = b'{"crc32":"'
_UNSEALED = b"00000000"
_CHUNK = 1 << 20


def describe(file: BinaryIO, name: str) -> dict[str, Any]:
    """The description of a shared library for any architecture.

    Raises:
        DamagedError: The file is not one of prejit's libraries, or has changed since its build.
        IncompatibleError: It is from a later release.
    """
    elf = _Elf(file, name)
    text = elf.read(*elf.description).rstrip(b"\0")
    if text.count(_BEFORE_CHECKSUM) > 1:
        raise DamagedError(f"{name} holds several models. Load a library of each, or build as one.")
    checksum = elf.checksum()
    if elf.read(elf.checksum_offset, len(_UNSEALED)) not in (checksum, _UNSEALED):
        raise damaged(name, "its checksum is wrong")
    try:
        description: dict[str, Any] = json.loads(text)
        abi = description["abi"]
    except (ValueError, LookupError, TypeError, RecursionError):
        raise damaged(name, "its description is malformed") from None
    if abi != ABI:
        raise IncompatibleError(
            f"{name} has version {abi} of the C interface, and this prejit calls version {ABI}. "
            "Upgrade prejit, or build the library again with this release."
        )
    return description


def signature(described: dict[str, Any], name: str) -> Signature:
    """Decodes one of a description's `signatures`."""
    try:
        return codec.from_plain(Signature, described["record"])
    except ValueError as error:
        raise damaged(name, f"a signature is malformed ({error})") from None


def seal(data: bytes) -> bytes:
    """A newly linked library with its checksum filled in. One that has none is not checked."""
    elf = _Elf(io.BytesIO(data), "the library")
    at, view = elf.checksum_offset, memoryview(data)
    return b"".join((view[:at], elf.checksum(), view[at + len(_UNSEALED) :]))


def damaged(name: str, cause: str) -> DamagedError:
    """The error for a library that contradicts itself."""
    return DamagedError(f"{name} is damaged: {cause}. Copy it or build it again.")


class _Elf:
    """The headers of a shared library.

    Attributes:
        description: The offset and the size of the section `.prejit`.
        checksum_offset: Where the digits of the checksum are.
    """

    def __init__(self, file: BinaryIO, name: str) -> None:
        self._file, self._name, self._size = file, name, file.seek(0, io.SEEK_END)
        foreign = DamagedError(
            f"{name} is not a shared library from prejit. Make one with `prejit native`, and an "
            "--output that ends in .so."
        )
        if self._size < len(_START) or self.read(0, len(_START)) != _START:
            raise foreign
        header = _HEADER.unpack(self.read(0, _HEADER.size))
        _, kind, _, _, _, segments_at, sections_at, _, _, _, segments, _, sections, names = header
        if kind != _SHARED_OBJECT or names >= sections:
            raise foreign
        self._header = header[:6] + header[7:11]  # All but what is about sections.
        self._headers_end = segments_at + segments * _SEGMENT.size
        self._segments = list(
            _SEGMENT.iter_unpack(self.read(segments_at, segments * _SEGMENT.size))
        )
        rows = list(_SECTION.iter_unpack(self.read(sections_at, sections * _SECTION.size)))
        strings = self.read(*rows[names][4:6])
        found = [row[4:6] for row in rows if strings.startswith(b".prejit\0", row[0])]
        if not found:
            raise foreign
        self.description = found[0]
        self.checksum_offset = self.description[0] + len(_BEFORE_CHECKSUM)
        if self.read(self.description[0], len(_BEFORE_CHECKSUM)) != _BEFORE_CHECKSUM:
            raise damaged(name, "its description is malformed")

    def read(self, offset: int, size: int) -> bytes:
        if offset + size > self._size:
            raise damaged(self._name, "it is cut short")
        self._file.seek(offset)
        return self._file.read(size)

    def checksum(self) -> bytes:
        value = 0
        for chunk in self._loaded():
            value = zlib.crc32(chunk, value)
        return b"%08x" % value

    def _loaded(self) -> Iterator[bytes]:
        """What the dynamic loader reads, without the checksum and the offsets in the file."""
        yield repr(self._header).encode()
        for kind, flags, offset, address, _, size, memory, alignment in self._segments:
            yield repr((kind, flags, address, size, memory, alignment)).encode()
            start, end = max(offset, self._headers_end), offset + size
            spans = [(start, end)] if kind == _LOAD else []
            if spans and start <= self.checksum_offset < end:
                spans = [
                    (start, self.checksum_offset),
                    (self.checksum_offset + len(_UNSEALED), end),
                ]
            for first, last in spans:
                for at in range(first, last, _CHUNK):
                    yield self.read(at, min(_CHUNK, last - at))
