"""Just enough of the protocol buffer wire format to edit messages that jaxlib has no schema for."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

_VARINT, _BYTES = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


class Field(NamedTuple):
    """One field of a message. `value` is its payload, without the tag or a length."""

    number: int
    value: bytes
    kind: int = _BYTES


def integer(number: int, value: int) -> Field:
    """A field that holds a non-negative integer."""
    return Field(number, varint(value), _VARINT)


def varint(value: int) -> bytes:
    """Encodes a non-negative integer, seven bits to the byte."""
    if value < 0x80:
        return bytes((value,))
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])


def read_varint(data: bytes, at: int = 0) -> tuple[int, int]:
    """Returns the integer that starts at `at`, and where it ends."""
    value = shift = 0
    for byte in data[at : at + 10]:
        at += 1
        if byte < 0x80:
            return value | byte << shift, at
        value |= (byte & 0x7F) << shift
        shift += 7
    raise ValueError("a varint is cut short")


def read_varints(data: bytes) -> list[int]:
    """The integers of a packed field."""
    values, at = [], 0
    while at < len(data):
        value, at = read_varint(data, at)
        values.append(value)
    return values


def parse(message: bytes) -> Iterator[Field]:
    """Yields a message's fields, in order."""
    at, end = 0, len(message)
    while at < end:
        tag, at = (message[at], at + 1) if message[at] < 0x80 else read_varint(message, at)
        kind = tag & 7
        if kind in (_BYTES, _VARINT) and at < end and message[at] < 0x80:  # By far the commonest.
            size, at = (message[at], at + 1) if kind == _BYTES else (1, at)
        elif kind == _BYTES:
            size, at = read_varint(message, at)
        elif kind == _VARINT:
            size = read_varint(message, at)[1] - at
        elif kind in _FIXED_SIZES:
            size = _FIXED_SIZES[kind]
        else:
            raise ValueError(f"unknown wire type {kind}")
        if at + size > end:
            raise ValueError("a field is cut short")
        yield tuple.__new__(Field, (tag >> 3, message[at : at + size], kind))  # Twice as quick.
        at += size


def join(fields: Iterable[Field]) -> bytes:
    """The inverse of `parse`."""
    parts: list[bytes] = []
    for number, value, kind in fields:
        length = varint(len(value)) if kind == _BYTES else b""
        parts += varint(number << 3 | kind), length, value
    return b"".join(parts)


def get(message: bytes, *path: int) -> bytes:
    """The first field at a path of field numbers, or nothing."""
    for number in path:
        message = next((f.value for f in parse(message) if f.number == number), b"")
    return message


def edit(message: bytes, path: tuple[int, ...], change: Callable[[bytes], bytes]) -> bytes:
    """Applies `change` to every field at a path of field numbers."""
    if not path:
        return change(message)
    return join(
        Field(f.number, edit(f.value, path[1:], change), f.kind) if f.number == path[0] else f
        for f in parse(message)
    )


def with_integer(message: bytes, number: int, value: int) -> bytes:
    """A message with another value in one field."""
    return join([*Message(message).without(number), integer(number, value)])


class Message:
    """A parsed message. `text`, `number` and `numbers` read a field that occurs once at most."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.fields = list(parse(data))
        self.values = {field.number: field.value for field in self.fields}

    def text(self, field: int) -> str:
        """A string."""
        return self.values.get(field, b"").decode()

    def number(self, field: int) -> int:
        """An integer, or the first of some that are packed."""
        return read_varint(self.values.get(field, b"\0"))[0]

    def numbers(self, field: int) -> list[int]:
        """Packed integers."""
        return read_varints(self.values.get(field, b""))

    def children(self, field: int) -> list["Message"]:
        """Each message in a field."""
        return [Message(each.value) for each in self.fields if each.number == field]

    def without(self, *numbers: int) -> list[Field]:
        """Its other fields."""
        return [field for field in self.fields if field.number not in numbers]
