"""Finds the extensions that x86-64 code uses beyond its level, where XLA cannot be held to one.

jaxlib 0.10 caps only the width of vectors. It leaves on the build machine's other extensions, and
LLVM uses some of them: GFNI to shift bytes, say. This looks for their opcodes at every offset of
the code, without decoding it, so it can err only by asking for more than the code needs.
"""

import re
import struct
from collections.abc import Iterable, Iterator

_EXECUTABLE = 0x4  # SHF_EXECINSTR


def _one_of(values: Iterable[int]) -> str:
    return "[" + "".join(rf"\x{value:02x}" for value in values) + "]"


def _legacy(prefixes: str, escape: str, opcodes: str) -> str:
    """A mandatory prefix, perhaps a REX byte, and the opcode."""
    middle = "".join(_one_of([byte]) for byte in bytes.fromhex(escape))
    lead = _one_of(bytes.fromhex(prefixes)) + r"[\x40-\x4f]?" if prefixes else ""
    return lead + middle + _one_of(bytes.fromhex(opcodes))


def _vex(table: int, opcodes: str) -> str:
    return rf"\xc4{_one_of(range(table, 256, 32))}.{_one_of(bytes.fromhex(opcodes))}"


def _evex(table: int, opcodes: str) -> str:
    marked = _one_of(byte for byte in range(256) if byte & 4)
    return rf"\x62{_one_of(range(table, 256, 16))}{marked}.{_one_of(bytes.fromhex(opcodes))}"


_OPCODES = {
    "avx512bf16": [_evex(2, "52 72")],
    "avx512bitalg": [_evex(2, "54 8f")],
    "avx512ifma": [_evex(2, "b4 b5")],
    "avx512vbmi": [_evex(2, "75 7d 83 8d")],
    "avx512vbmi2": [_evex(2, "62 63 70 71 72 73"), _evex(3, "70 71 72 73")],
    "avx512vnni": [_evex(2, "50 51 52 53")],
    "avx512vpopcntdq": [_evex(2, "55")],
    "avxifma": [_vex(2, "b4 b5")],
    "avxneconvert": [_vex(2, "72 b0 b1")],
    "avxvnni": [_vex(2, "50 51 52 53")],
    "avxvnniint16": [_vex(2, "d2 d3")],
    "avxvnniint8": [_vex(2, "50 51")],
    "bmi": [_vex(2, "f2 f3 f7"), _legacy("f3", "0f", "bc")],
    "bmi2": [_vex(2, "f5 f6 f7"), _vex(3, "f0")],
    "gfni": [
        *(encoding(3, "ce cf") for encoding in (_vex, _evex)),
        *(encoding(2, "cf") for encoding in (_vex, _evex)),
        _legacy("66", "0f 3a", "ce cf"),
        _legacy("66", "0f 38", "cf"),
    ],
    "lzcnt": [_legacy("f3", "0f", "bd")],
    "movbe": [_legacy("", "0f 38", "f0 f1")],
    "sse4a": [_legacy("66 f2", "0f", "78 79"), _legacy("f2 f3", "0f", "2b")],
}

# LLVM may use these too, and having no opcodes above, they are taken as used. It emits the rest,
# such as AES and RDRAND, only for intrinsics that XLA does not call.
_PRESUMED = re.compile("avx.*|ccmp|cf|egpr|f16c|fma4?|ndd|nf|ppx|push2pop2|tbm|xop|zu")


def used(candidates: Iterable[str], objects: Iterable[bytes]) -> set[str]:
    """Which of some LLVM features the code in these object files may use."""
    code = b"".join(section for each in objects for section in _code(each))
    return {
        name
        for name in candidates
        if (
            re.search("|".join(_OPCODES[name]).encode(), code, re.DOTALL)
            if name in _OPCODES
            else _PRESUMED.fullmatch(name)
        )
    }


def _code(data: bytes) -> Iterator[bytes]:
    """The executable sections of an ELF64 file, or the whole of any other."""
    if not data.startswith(b"\x7fELF"):
        yield data
        return
    table, entry_size, count = struct.unpack_from("<40xQ10xHH", data)
    for at in range(table, table + count * entry_size, entry_size):
        flags, offset, size = struct.unpack_from("<8xQ8xQQ", data, at)
        if flags & _EXECUTABLE:
            yield data[offset : offset + size]
