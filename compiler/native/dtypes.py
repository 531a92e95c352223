"""Each dtype as XLA, DLPack and C have it."""

from typing import NamedTuple

import numpy as np


class Dtype(NamedTuple):
    """An element type.

    Attributes:
        name: numpy's name.
        xla: The name of its `PrimitiveType`.
        code: Its `DLDataTypeCode`.
        bits: The width of an element. Narrow ones are packed.
        c: The C type that a pointer to an array of it has.
    """

    name: str
    xla: str
    code: int
    bits: int
    c: str

    def size(self, count: int) -> int:
        """The bytes that so many elements take."""
        return (count * self.bits + 7) // 8


_FLOAT8 = "e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"
_ALL = (
    *(Dtype(f"int{n}", f"S{n}", 0, n, "uint8_t") for n in (1, 2, 4)),
    *(Dtype(f"uint{n}", f"U{n}", 1, n, "uint8_t") for n in (1, 2, 4)),
    *(Dtype(f"int{n}", f"S{n}", 0, n, f"int{n}_t") for n in (8, 16, 32, 64)),
    *(Dtype(f"uint{n}", f"U{n}", 1, n, f"uint{n}_t") for n in (8, 16, 32, 64)),
    Dtype("float16", "F16", 2, 16, "uint16_t"),
    Dtype("float32", "F32", 2, 32, "float"),
    Dtype("float64", "F64", 2, 64, "double"),
    Dtype("bfloat16", "BF16", 4, 16, "uint16_t"),
    Dtype("complex64", "C64", 5, 64, "float"),
    Dtype("complex128", "C128", 5, 128, "double"),
    Dtype("bool", "PRED", 6, 8, "uint8_t"),
    *(Dtype(f"float8_{n}", f"F8{n.upper()}", at, 8, "uint8_t") for at, n in enumerate(_FLOAT8, 7)),
    Dtype("float4_e2m1fn", "F4E2M1FN", 17, 4, "uint8_t"),
)

BY_NAME = {each.name: each for each in _ALL}
BY_XLA = {each.xla: each for each in _ALL}


def pack(data: bytes | memoryview, bits: int) -> bytes | memoryview:
    """Packs elements that have a byte each, as numpy keeps them. Wider ones stay as they are."""
    if bits >= 8:
        return data
    elements = np.frombuffer(data, np.uint8)[:, None]
    spread = np.unpackbits(elements, axis=1, count=bits, bitorder="little")
    return np.packbits(spread, bitorder="little").tobytes()
