"""The container of bundles and objects: an uncompressed zip whose members are named by digest.

Reading is done by hand, because importing `zipfile` would add a twentieth to a small start-up.
"""

import collections
import hashlib
import mmap
import os
import struct
import weakref
import zlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from prejit.runtime.errors import DamagedError, FileError
from prejit.runtime.io.files import StrPath, path_text, write_atomically

Bytes = bytes | memoryview

MAX_DIRECTORY = 16 << 20
MAX_DOCUMENT = 16 << 20
"""Limits, in bytes, on the zip's directory and on each JSON member."""

MAX_VALUES = 500_000
"""The limit on the values in a JSON member, which is what bounds the memory that parsing takes."""

_PAGE = 4096
_CHUNK = 1 << 20
_OVERFLOW = 0xFFFFFFFF
_END = struct.Struct("<4s8xII2x")
_END64 = struct.Struct("<4s36xQQ20x")  # With the locator that follows it.
_ENTRY = struct.Struct("<4s6xH4xIIIHHH8xI")
_LOCAL = struct.Struct("<4s22xHH")


def blob_name(kind: str, data: Bytes) -> str:
    """The name under which `data` is stored."""
    return f"{kind}/{hashlib.sha256(data).hexdigest()}"


def excess(document: bytes) -> str | None:
    """Which limit a JSON member is past, if any."""
    if len(document) > MAX_DOCUMENT:
        return f"has {len(document)} bytes, and the limit is {MAX_DOCUMENT}"
    if (values := _count_values(document)) > MAX_VALUES:
        values -= _cheap_values(document)
    return f"has {values} values, and the limit is {MAX_VALUES}" if values > MAX_VALUES else None


def _count_values(text: bytes) -> int:
    return sum(map(text.count, (b",", b"[", b"{")))


def _cheap_values(document: bytes) -> int:
    """What is not counted: a mesh that `codec` has met before, and most of a list of devices."""
    import re

    meshes = collections.Counter(m[0] for m in re.finditer(rb'\{"axes":[^{}]*\}', document))
    orders = (m[0].count(b",") for m in re.finditer(rb'"device_order":\[[0-9,]*\]', document))
    repeated = sum((_count_values(mesh) - 1) * (count - 1) for mesh, count in meshes.items())
    return repeated + sum(orders) * 3 // 4


def write(path: StrPath, members: Iterable[tuple[str, Bytes]]) -> None:
    """Writes an archive atomically. Members of a page or more start on a page boundary."""
    import zipfile

    with write_atomically(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, data in members:
            info = zipfile.ZipInfo(name)  # Dated 1980, and stored.
            info.create_system, info.external_attr = 3, 0o100644 << 16
            large = len(data) >= 1 << 30
            if len(data) >= _PAGE:
                start = archive.start_dir + _LOCAL.size + len(name) + 4 + (20 if large else 0)
                padding = -start % _PAGE
                info.extra = struct.pack("<HH", 0xD935, padding) + bytes(padding)
            with archive.open(info, "w", force_zip64=large) as member:
                member.write(data)
            info.extra = b""  # The directory needs no padding.


class _Member(NamedTuple):
    header: int
    size: int
    crc: int


class Archive:
    """An open archive. It keeps reading the file that it opened, whatever replaces that."""

    def __init__(self, path: StrPath) -> None:
        self.path = path_text(path)
        try:
            self._file = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK)
        except OSError as error:
            raise self._unreadable(error) from None
        weakref.finalize(self, os.close, self._file)
        self._size = os.fstat(self._file).st_size
        self._map: memoryview | None = None
        self._verified: dict[str, tuple[int, int]] = {}
        if self._bytes(0, min(4, self._size)) != b"PK\3\4":
            raise DamagedError(f"{self.path} is not a prejit file. Make one with `prejit build`.")
        try:
            self._members = self._directory()
        except struct.error:
            raise self.damaged("its directory is cut short") from None

    def __contains__(self, name: str) -> bool:
        return name in self._members

    def damaged(self, cause: str) -> DamagedError:
        """The error for a file that is not as it was written."""
        return DamagedError(f"{self.path} is damaged: {cause}. Copy it again, or build it again.")

    def size(self, name: str) -> int:
        """The length of a member."""
        return self._member(name).size

    def read(self, name: str, limit: int | None = None) -> bytes:
        """Returns a member, checked against the digest in its name, or else the zip's CRC."""
        member = self._member(name)
        if limit is not None and member.size > limit:
            raise self.damaged(f"{name} has {member.size} bytes, and the limit is {limit}")
        data = self._bytes(self._start(member), member.size)
        kind, _, digest = name.partition("/")
        if not (blob_name(kind, data) == name if digest else zlib.crc32(data) == member.crc):
            raise self.damaged(f"{name} does not match its checksum")
        return data

    def chunks(self, name: str) -> Iterator[bytes]:
        """Yields a blob in parts, and then raises unless they were what its name says."""
        member, digest = self._member(name), hashlib.sha256()
        start = self._start(member)
        for offset in range(0, member.size, _CHUNK):
            digest.update(chunk := self._bytes(start + offset, min(_CHUNK, member.size - offset)))
            yield chunk
        if digest.hexdigest() != name.partition("/")[2]:
            raise self.damaged(f"{name} does not match its checksum")

    def map(self, name: str) -> memoryview:
        """Returns a checked view of a blob. It takes no memory, and changes if the file does."""
        member, status = self._member(name), os.fstat(self._file)
        start, end = self._start(member), self._start(member) + member.size
        if self._verified.get(name) != (status.st_ctime_ns, status.st_size):
            for _ in self.chunks(name):
                pass
            self._verified[name] = status.st_ctime_ns, status.st_size
        if self._map is None:
            self._map = memoryview(mmap.mmap(self._file, 0, access=mmap.ACCESS_READ))
        return self._map[start:end]

    def _unreadable(self, error: OSError) -> FileError:
        return FileError(f"Cannot read {self.path}: {error.strerror}. Check the path.")

    def _member(self, name: str) -> _Member:
        if name not in self._members:
            raise self.damaged(f"it has no member {name[:100]!r}")
        return self._members[name]

    def _start(self, member: _Member) -> int:
        _, name_size, extra_size = _LOCAL.unpack(self._bytes(member.header, _LOCAL.size))
        return int(member.header + _LOCAL.size + name_size + extra_size)

    def _bytes(self, offset: int, size: int) -> bytes:
        parts: list[bytes] = []
        inside = offset >= 0 and offset + size <= self._size
        while size:  # One read returns 2 GiB at most.
            try:
                part = os.pread(self._file, size, offset) if inside else b""
            except OSError as error:
                raise self._unreadable(error) from None
            if not part:
                raise self.damaged("it ends too early")
            parts.append(part)
            offset, size = offset + len(part), size - len(part)
        return b"".join(parts)

    def _directory(self) -> dict[str, _Member]:
        end = self._size - _END.size
        magic, size, offset = _END.unpack(self._bytes(end, _END.size))
        if magic != b"PK\5\6":
            raise self.damaged("its end is missing")
        if offset + size != end:
            _, size, offset = _END64.unpack(self._bytes(end - _END64.size, _END64.size))
        if size > MAX_DIRECTORY:
            raise self.damaged(f"its directory has {size} bytes, and the limit is {MAX_DIRECTORY}")
        directory, members, at = self._bytes(offset, size), {}, 0
        while at < size:
            magic, method, crc, stored, length, *sizes, header = _ENTRY.unpack_from(directory, at)
            name_at = at + _ENTRY.size
            extra_at, at = name_at + sizes[0], name_at + sum(sizes)
            if magic != b"PK\1\2":
                raise self.damaged("its directory is garbled")
            if method:
                raise DamagedError(
                    f"{self.path} is a compressed zip, so not a file as prejit wrote it. "
                    "Use the original, or make one with `prejit build`."
                )
            # What overflows 32 bits is listed, in this order, in the first extra field.
            wide = (struct.unpack_from("<Q", directory, extra_at + i)[0] for i in (4, 12, 20))
            length, _, header = [
                next(wide) if number == _OVERFLOW else number for number in (length, stored, header)
            ]
            members[directory[name_at:extra_at].decode("latin-1")] = _Member(header, length, crc)
        return members
