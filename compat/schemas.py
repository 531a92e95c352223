"""XLA's protobuf schemas, read out of jaxlib, so that no field number need be written down.

protoc embeds the descriptor of each .proto file in the code that it generates, as a C string. The
schemas therefore always match the XLA that wrote the message.
"""

import functools
import mmap
import os
import threading
from typing import Any

import jaxlib
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from prejit.errors import Error

Message = Any
"""A protobuf message whose class exists only at run time."""

_CPU_EXECUTABLE = "xla/service/cpu/executable.proto"
_LENGTH_DELIMITED = 2

_lock = threading.Lock()


def message_class(name: str) -> Any:
    """The class of any message that a CPU executable may hold, such as `xla.LiteralProto`."""
    with _lock:
        return message_factory.GetMessageClass(_pool().FindMessageTypeByName(name))


def enum_name(message: Message, field: str) -> str:
    """The name of the value in one of a message's enum fields, such as `F32` or `RFFT`."""
    values = message.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number
    return str(values[getattr(message, field)].name)


def cpu_executable(code: bytes) -> Message:
    """Parses what jaxlib serialized for a CPU, into an `xla.cpu.CompilationResultProto`."""
    header_size, at = _varint(code, 0)
    size, at = _varint(code, at + header_size + 1)  # The result is the next message's first field.
    return message_class("xla.cpu.CompilationResultProto").FromString(code[at : at + size])


@functools.cache
def _pool() -> Any:
    """A pool of our own: the default one belongs to the host process."""
    pool = descriptor_pool.DescriptorPool()
    added: set[str] = set()

    def add(name: str) -> None:
        added.add(name)
        schema = descriptor_pb2.FileDescriptorProto.FromString(_embedded(library, name))
        for needed in schema.dependency:
            if needed not in added:
                add(needed)
        pool.Add(schema)

    path = os.path.join(os.path.dirname(jaxlib.__file__), "libjax_common.so")
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as library:
        add(_CPU_EXECUTABLE)
    return pool


def _embedded(library: mmap.mmap, name: str) -> bytes:
    """A file's descriptor: its name, its package, and further fields up to the string's end."""
    start = end = library.find(b"\x0a%c%b\x12" % (len(name), name.encode()))
    if start < 0:
        raise Error(f"This jaxlib does not hold XLA's schema {name}. Install a tested release.")
    while library[end]:
        tag, end = _varint(library, end)
        value, end = _varint(library, end)
        end += value if tag & 7 == _LENGTH_DELIMITED else 0
    return library[start:end]


def _varint(data: bytes | mmap.mmap, at: int) -> tuple[int, int]:
    """The integer that starts at `at`, and where it ends."""
    value = shift = 0
    while data[at] & 0x80:
        value |= (data[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
    return value | data[at] << shift, at + 1
