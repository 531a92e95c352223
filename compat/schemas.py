"""XLA's protobuf schemas, read out of jaxlib, so that no field number need be written down.

protoc embeds the descriptor of each .proto file in the code that it generates, as a C string. The
schemas therefore always match the XLA that wrote the message. protobuf is imported at first use,
so a build that finds all its code in the cache does without it.
"""

import contextlib
import functools
import io
import mmap
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jaxlib

from prejit.errors import Error

Message = Any
"""A protobuf message whose class exists only at run time."""

_FILES = (
    "xla/service/cpu/executable.proto",
    "xla/pjrt/plugin/xla_cpu/cpu_topology.proto",
    "xla/pjrt/proto/compile_options.proto",
    "xla/pjrt/proto/topology_description.proto",
)
_NEAR = 1 << 20  # The linker puts all descriptors in one section, which is smaller than this.

_lock = threading.Lock()


def message_class(name: str) -> Any:
    """The class of a message in a CPU's executable or topology, such as `xla.LiteralProto`."""
    from google.protobuf import message_factory

    with _lock:
        return message_factory.GetMessageClass(_pool().FindMessageTypeByName(name))


def enum_name(message: Message, field: str) -> str:
    """The name of the value in one of a message's enum fields, such as `F32` or `RFFT`."""
    values = message.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number
    return str(values[getattr(message, field)].name)


def serialize(message: Message) -> bytes:
    """Equal messages give equal bytes."""
    return bytes(message.SerializeToString(deterministic=True))


def cpu_executable(code: bytes) -> Message:
    """Parses what jaxlib serialized for a CPU, into an `xla.cpu.CompilationResultProto`."""
    from google.protobuf.message import DecodeError

    result = _unwrap(code)[1].serialized_executable
    try:
        return message_class("xla.cpu.CompilationResultProto").FromString(result)
    except DecodeError as error:  # Messages may nest 100 deep, and each loop or branch takes three.
        raise Error(
            f"XLA's executable cannot be read back ({error}). That happens if loops and "
            "conditionals nest more than about 30 deep. Write a chain of them as one lax.switch."
        ) from None


def with_cpu_executable(code: bytes, result: Message) -> bytes:
    """`code`, with `result` in place of what `cpu_executable` reads from it."""
    header, wrapper = _unwrap(code)
    wrapper.serialized_executable = serialize(result)
    return header + serialize(wrapper)


def _unwrap(code: bytes) -> tuple[bytes, Message]:
    """jaxlib's header, and the `ExecutableAndOptionsProto` that follows it."""
    from google.protobuf import empty_pb2, proto

    stream = io.BytesIO(code)
    proto.parse_length_prefixed(empty_pb2.Empty, stream)
    header = code[: stream.tell()]
    return header, message_class("xla.ExecutableAndOptionsProto").FromString(stream.read())


@functools.cache
def _pool() -> Any:
    """A pool of our own: the default one belongs to the host process."""
    from google.protobuf import descriptor_pool

    pool = descriptor_pool.DescriptorPool()
    added: set[str] = set()

    def add(name: str, start: int) -> None:
        if name not in added:
            added.add(name)
            schema = _embedded(library, name, start)
            for needed in schema.dependency:
                add(needed, start)
            pool.Add(schema)

    with _library() as library:
        start = max(0, _find(library, _FILES[0], 0) - _NEAR)
        for name in _FILES:
            add(name, start)
    return pool


@contextlib.contextmanager
def _library() -> Iterator[mmap.mmap]:
    path = next(Path(jaxlib.__file__).parent.glob("libjax_common.*"), None)
    if path is None:
        raise Error("This jaxlib has no libjax_common. Install a tested release.")
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as library:
        yield library


def _find(library: mmap.mmap, name: str, start: int) -> int:
    """Where a file's descriptor starts: with its name, and then the tag of its package."""
    from google.protobuf.descriptor_pb2 import FileDescriptorProto

    opening = FileDescriptorProto(name=name, package="").SerializeToString()[:-1]
    if (at := library.find(opening, start)) < 0:
        raise Error(f"This jaxlib does not hold XLA's schema {name}. Install a tested release.")
    return at


def _embedded(library: mmap.mmap, name: str, start: int) -> Message:
    """A file's descriptor. It ends at the first zero byte that does not cut a field short."""
    from google.protobuf.descriptor_pb2 import FileDescriptorProto
    from google.protobuf.message import DecodeError

    start = end = _find(library, name, start)
    while (end := library.find(b"\0", end + 1, start + _NEAR)) >= 0:
        with contextlib.suppress(DecodeError):
            return FileDescriptorProto.FromString(library[start:end])
    raise Error(f"XLA's schema {name} cannot be read from this jaxlib. Install a tested release.")
