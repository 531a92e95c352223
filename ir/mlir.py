"""Reads and writes StableHLO modules with jaxlib's MLIR, and without jax."""

import contextlib
import io
import json
import os
import re
import struct
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

from jaxlib.mlir import ir, passmanager
from jaxlib.mlir.dialects import chlo, sdy, stablehlo

from prejit.compat import messages
from prejit.compat import mlir as jaxlib_mlir
from prejit.ir import crash_guard, diagnostics
from prejit.ir.diagnostics import ModuleError as ModuleError

T = TypeVar("T")

Source = str | bytes | bytearray | memoryview | os.PathLike[str]
"""A module's text, the bytes of a file that holds one, or the path of that file."""

BYTECODE = b"ML\xefR"
"""How MLIR bytecode, and so a portable artifact, begins."""

_OLDEST_READER = "1.17.0"  # The StableHLO of the oldest jaxlib that prejit supports.
_REVISED = (b"custom_call_v2", b"collective_broadcast_v2")  # It knows these only as v1.
_PORTABLE = re.compile(rb"ML\xefR.{1,9}?StableHLO_v(\d{1,9})\.(\d{1,9})\.(\d{1,9})", re.DOTALL)
_EXPORTED_MODULE_FIELD = 30  # Where the table of contents lists `mlir_module_serialized`.


def context() -> ir.Context:
    """Returns a new single-threaded context with every dialect that JAX's modules use."""
    result = ir.Context()
    result.enable_multithreading(False)
    jaxlib_mlir.register_dialects(result)
    sdy.register_dialect(result)
    chlo.register_dialect(result)
    stablehlo.register_dialect(result)
    return result


_new_context = context


def parse(
    source: Source,
    context: ir.Context | None = None,
    name: str | None = None,
    *,
    trusted: bool = False,
) -> ir.Module:
    """Parses and verifies a module, in whichever form `source` holds it.

    The forms are text, bytecode, a portable artifact and a serialized `jax.export.Exported`.

    Args:
        source: The module. A `str` is text, never a path.
        context: The context that will own the module. Defaults to a new one.
        name: What errors call the module. Defaults to its path.
        trusted: Whether prejit wrote these bytes itself. Others are parsed in a second process,
            in case they crash MLIR.

    Raises:
        ModuleError: The module is malformed.
        ShardingError: It has an impossible sharding.
    """
    data, name = read(source, name)
    data = exported_module(data) or data
    if not trusted:
        data = guarded(name, _to_bytecode, data, name)
    return _parse_or_explain(data, context or _new_context(), name)


def guarded(name: str, function: Callable[..., T], *arguments: Any) -> T:
    """Calls a function on the untrusted module `name` in a second process. See `crash_guard`."""
    try:
        return crash_guard.call(function, *arguments)
    except crash_guard.CrashError:
        raise ModuleError(
            "MLIR crashes or hangs on it: it is damaged, nested too deeply, or from a newer "
            "jaxlib. Save it again with the jaxlib that is installed here",
            name,
        ) from None
    except RuntimeError as error:  # Such as a name that is not UTF-8.
        raise ModuleError(f"MLIR cannot read all of it: {error}", name) from None


def is_newer(data: bytes) -> bool:
    """Whether a portable artifact is of a later StableHLO than this jaxlib's."""
    match, own = _PORTABLE.match(data), stablehlo.get_current_version().split(".")
    return match is not None and list(map(int, match.groups())) > list(map(int, own))


def exported_module(data: bytes) -> bytes | None:
    """Returns the module inside a serialized `jax.export.Exported`, or None if `data` is not one.

    That format is a FlatBuffer with no identifier, so it is known by having a module in its place.
    """

    def number(kind: str, offset: int) -> int:
        value: int = struct.unpack_from(kind, data, offset)[0]
        return value

    if data.startswith(BYTECODE):
        return None
    try:
        table = number("<I", 0)
        field = table + number("<H", table - number("<i", table) + _EXPORTED_MODULE_FIELD)
        start = field + number("<I", field) + 4
        size = number("<I", start - 4)
    except struct.error:
        return None
    return data[start : start + size] if data.startswith(BYTECODE, start) else None


def read(source: Source, name: str | None = None) -> tuple[bytes, str]:
    """Returns the bytes of `source`, with text as plain UTF-8, and the name that errors use."""
    if isinstance(source, os.PathLike):
        name = name or os.fspath(source)
        try:
            source = Path(os.path.expanduser(source)).read_bytes()
        except OSError as error:
            raise ModuleError(f"cannot read it: {error.strerror}", name) from None
    name = name or "<module>"
    if isinstance(source, str):
        source = source.encode(errors="replace")
    elif not isinstance(source, bytes | bytearray | memoryview):
        raise ModuleError(f"expected text, bytes or a Path, not {type(source).__name__}", name)
    data = bytes(source)
    is_binary = data.startswith(BYTECODE) or exported_module(data)
    return data if is_binary else _normalize(data), name


def serialize(module: ir.Module) -> bytes:
    """Returns a portable artifact of `module`, with its locations and its Shardy attributes.

    An older jaxlib can read it, unless the module has an operation that only newer ones have. The
    same module gives the same bytes, and is left unchanged.
    """
    try:
        current = _serialize(module, stablehlo.get_current_version())
    except diagnostics.RefusedError as error:
        raise ModuleError(f"The module cannot be written as portable StableHLO: {error}") from None
    if any(name in current for name in _REVISED):
        with contextlib.suppress(diagnostics.RefusedError):
            older = _serialize(module, _OLDEST_READER)
            # Going back replaces a new operation, such as exp2, with others that round otherwise.
            if len({bytecode(_parse(each, context())) for each in (older, current)}) == 1:
                return older
    return current


def bytecode(module: ir.Module) -> bytes:
    """Returns `module` exactly, as bytecode that only this jaxlib is sure to read."""
    buffer = io.BytesIO()
    module.operation.write_bytecode(buffer)
    return buffer.getvalue()


def proven_bytecode(module: ir.Module) -> bytes:
    """`bytecode`, for a guarded function to return, after the steps that its caller will take."""
    data = bytecode(module)
    with contextlib.suppress(ModuleError):  # The caller will say so. Only a crash matters here.
        serialize(parse(data, trusted=True))
    return data


def copy(module: ir.Module, context: ir.Context | None = None) -> ir.Module:
    """Returns a copy of `module`, in `context` or a new one."""
    return parse(bytecode(module), context, trusted=True)


def from_mhlo(module: ir.Module, name: str = "") -> ir.Module:
    """Returns a copy in which StableHLO's operations and types stand for those of MHLO."""
    try:
        return parse(jaxlib_mlir.mhlo_to_stablehlo(bytecode(module)), trusted=True)
    except RuntimeError as error:
        raise ModuleError(f"its MHLO has no equivalent in StableHLO: {error}", name) from None


def refine(module: ir.Module, name: str = "") -> ir.Module:
    """Returns a copy in which every shape that follows from those of `main` is static.

    Raises:
        ModuleError: A shape stays dynamic, or one of the module's shape assertions fails.
    """
    data = bytecode(module)
    try:
        if any(op.name == "sdy.manual_computation" for op in walk(module)):
            return parse(crash_guard.call(jaxlib_mlir.refine_shapes, data), trusted=True)
        return parse(jaxlib_mlir.refine_shapes(data), trusted=True)
    except crash_guard.CrashError:
        raise ModuleError(
            "jaxlib crashes when it fixes the symbolic shapes inside this module's shard_map. "
            "Export the function with static shapes",
            name,
        ) from None
    except RuntimeError as error:
        reason = re.sub(messages.ERROR_PREFIXES, "", str(error)).partition("\n")[0]
        raise ModuleError(f"the module does not work with static shapes: {reason}", name) from None


def run_passes(module: ir.Module, passes: str, name: str = "") -> None:
    """Runs a pipeline of MLIR's passes on `module`, in place."""
    manager = passmanager.PassManager.parse(f"builtin.module({passes})", module.context)
    try:
        manager.run(module.operation)
    except ir.MLIRError as error:
        raise ModuleError(str(error), name) from None


def replace(operation: Any, values: Iterable[Any]) -> None:
    """Erases an operation, whose users take `values` in place of its results."""
    for old, new in zip(operation.results, values, strict=True):
        old.replace_all_uses_with(new)
    operation.erase()


def custom_target(operation: Any) -> str:
    """The function that a `stablehlo.custom_call` calls, or "" for any other operation."""
    if operation.name != "stablehlo.custom_call":
        return ""
    return ir.StringAttr(operation.attributes["call_target_name"]).value


def partitions(module: ir.Module) -> int:
    """The number of partitions that a module declares, else 1."""
    count = module.operation.attributes.get("mhlo.num_partitions")
    return count.value if isinstance(count, ir.IntegerAttr) else 1


def walk(module: ir.Module | ir.Operation) -> list[ir.Operation]:
    """Returns every operation of `module`, each before those that it contains."""
    operations: list[ir.Operation] = []

    def visit(operation: ir.Operation) -> ir.WalkResult:
        operations.append(operation)
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit, ir.WalkOrder.PRE_ORDER)
    return operations


def _serialize(module: ir.Module, version: str) -> bytes:
    with diagnostics.captured(module.context):
        return jaxlib_mlir.to_portable(module, version)


def _to_bytecode(data: bytes, name: str) -> bytes:
    return bytecode(parse(data, name=name, trusted=True))


def _parse_or_explain(data: bytes, context: ir.Context, name: str) -> ir.Module:
    try:
        return _parse(data, context)
    except diagnostics.RefusedError as refusal:
        raise diagnostics.explain(refusal, data, name, lambda d: _parse(d, context)) from None


def _parse(data: bytes, context: ir.Context) -> ir.Module:
    with diagnostics.captured(context):
        if not _PORTABLE.match(data):
            module = ir.Module.parse(data, context)
            # The first portable artifacts did not say so in their header.
            if not any(op.operation.name.startswith("vhlo.") for op in module.body.operations):
                return module
            data = bytecode(module)
        return jaxlib_mlir.from_portable(data, context)


def _normalize(data: bytes) -> bytes:
    """Recodes text as UTF-8 with Unix line ends."""
    text = data.decode(json.detect_encoding(data), errors="replace")
    return re.sub(r"\r\n?", "\n", text).encode()
