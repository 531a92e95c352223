"""Reads GSPMD's shardings: the `mhlo.sharding` attribute, and XLA's `OpSharding`.

The text is read here and not by XLA, whose constructors abort on sizes that do not agree.
"""

import functools
import math
import re
from collections.abc import Sequence
from typing import Any

from prejit.compat import mlir
from prejit.sharding.annotation import Annotation
from prejit.sharding.spec import Sharding, ShardingError, check_device_count

_NUMBERS = r"(?:\d{1,18}(?:,\d{1,18})*)"
_TILED = re.compile(
    rf"devices=\[(?P<dims>{_NUMBERS})\]"
    rf"(?:<=\[(?P<reshape>{_NUMBERS})\](?:T\((?P<transpose>{_NUMBERS})\))?|(?P<ids>{_NUMBERS}))"
    r"(?:(?P<partial>last_tile_dim_replicate)|last_tile_dims=\{(?P<groups>[a-z,]*)\})?"
)
_MAXIMAL = re.compile(r"maximaldevice=(\d{1,18})")
_REMARKS = re.compile(r'metadata=\{(?:"(?:[^"\\]|\\.)*"|[^{}"]|\{[^{}]*\})*\}|/\*.*?\*/')
_SHARD_GROUP = re.compile(r"shard_(?:as|like)\d+")


def from_op_sharding(sharding: Any, rank: int, device_count: int) -> Sharding:
    """Converts an `OpSharding` or an `HloSharding`, such as an executable reports."""
    proto = sharding.to_proto() if hasattr(sharding, "to_proto") else sharding
    annotations = _decode(proto.SerializeToString())
    if len(annotations) != 1:
        raise ShardingError("expected the sharding of one array, not of a tuple")
    return (annotations[0] or Annotation()).resolve(rank, device_count)


def write(sharding: Sharding) -> str:
    """Spells a sharding as the value of `mhlo.sharding`."""
    if sharding.is_replicated:
        return "{replicated}"
    order = sharding.tile_assignment()
    if len(order) == 1:
        return f"{{maximal device={order[0]}}}"
    copies = len(order) // math.prod(sharding.tiles)
    dims = ",".join(map(str, (*sharding.tiles, copies) if copies > 1 else sharding.tiles))
    suffix = " last_tile_dim_replicate" if copies > 1 else ""
    return f"{{devices=[{dims}]{','.join(map(str, order))}{suffix}}}"


def read(attribute: bytes) -> tuple[Annotation | None, ...]:
    """Reads the value of `mhlo.sharding`, which is text or a serialized `OpSharding`.

    Returns:
        One annotation, or one for each leaf of a tuple. None stands for `{unknown}`.
    """
    if attribute.lstrip().startswith(b"{"):
        return _parse(attribute.decode(errors="replace"))
    return _decode(attribute)


@functools.lru_cache(maxsize=256)
def _parse(text: str) -> tuple[Annotation | None, ...]:
    bare = _SHARD_GROUP.sub("", "".join(_REMARKS.sub("", text).split()))
    if re.match(r"\{+(maximal_)?mesh", bare):
        return _parse_named(text)
    leaves = bare[2:-2].split("},{") if bare.startswith("{{") else [bare[1:-1]]
    if not bare.endswith("}" * (1 + bare.startswith("{{"))):
        raise _unreadable(text)
    return tuple(_parse_leaf(leaf, text) for leaf in leaves)


def _parse_leaf(leaf: str, text: str) -> Annotation | None:
    if leaf in ("unknown", ""):
        return None
    if leaf in ("replicated", "manual", "unreduced"):
        return Annotation(partial=_partial([leaf]))
    if match := _MAXIMAL.fullmatch(leaf):
        return Annotation(device=int(match[1]))
    if not (match := _TILED.fullmatch(leaf)):
        raise _unreadable(text)
    dims, reshape, transpose, ids = (
        [int(number) for number in (match[part] or "").split(",") if number]
        for part in ("dims", "reshape", "transpose", "ids")
    )
    groups = ["replicated"] if match["partial"] else re.findall("[a-z]+", match["groups"] or "")
    return _tiled(dims, ids or _iota(reshape, transpose), groups)


def _parse_named(text: str) -> tuple[Annotation | None, ...]:
    """XLA's third syntax, which names mesh axes, is converted to tiles by XLA."""
    try:
        named = mlir.parse_sharding(text)
    except RuntimeError:
        raise _unreadable(text) from None
    return _decode(named)


def _unreadable(text: str) -> ShardingError:
    return ShardingError(
        f"{text[:200]!r} is not a GSPMD sharding, such as {{replicated}}, {{maximal device=0}} "
        "or {devices=[2,4]<=[8]}"
    )


@functools.lru_cache(maxsize=256)
def _decode(data: bytes) -> tuple[Annotation | None, ...]:
    try:
        proto = mlir.op_sharding(data)
    except RuntimeError:
        raise _unreadable(data.decode(errors="replace")) from None
    if proto.SerializeToString() != data:
        raise _unreadable(data.decode(errors="replace"))
    leaves = proto.tuple_shardings if proto.type.name == "TUPLE" else [proto]
    return tuple(map(_from_proto, leaves))


def _from_proto(proto: Any) -> Annotation | None:
    if proto.type.name == "REPLICATED" and proto.SerializeToString():
        # REPLICATED is the default type, so with other fields set this names mesh axes.
        proto = mlir.as_tiles(proto)
    kind, ids = proto.type.name.lower(), list(proto.tile_assignment_devices)
    if kind == "maximal" and len(ids) == 1:
        return Annotation(device=ids[0])
    if kind != "other":
        return _parse_leaf(kind, kind)
    groups = [group.name.lower() for group in proto.last_tile_dims]
    return _tiled(
        list(proto.tile_assignment_dimensions),
        ids or _iota(list(proto.iota_reshape_dims), list(proto.iota_transpose_perm)),
        ["replicated"] if proto.replicate_on_last_tile_dim else groups,
    )


def _iota(shape: list[int], transpose: list[int]) -> list[int]:
    """`arange(n).reshape(shape).transpose(transpose).ravel()`."""
    check_device_count(math.prod(shape))
    if transpose and sorted(transpose) != list(range(len(shape))):
        raise ShardingError(f"T{tuple(transpose)} does not reorder the dimensions of {shape}")
    devices = [0]
    for axis in transpose or range(len(shape)):
        stride = math.prod(shape[axis + 1 :])
        devices = [first + i * stride for first in devices for i in range(shape[axis])]
    return devices


def _tiled(dims: list[int], devices: list[int], groups: list[str]) -> Annotation:
    if math.prod(dims) != len(devices):
        raise ShardingError(f"the tiles {dims} need {math.prod(dims)} devices, not {len(devices)}")
    if len(groups) > len(dims):
        raise ShardingError(f"the tiles {dims} lack a dimension for each of {groups}")
    if len(devices) == 1 and devices[0]:
        return Annotation(device=devices[0])
    tiles = dims[: len(dims) - len(groups)]
    return Annotation(Sharding.from_tiles(tiles, devices), partial=_partial(groups))


def _partial(groups: Sequence[str]) -> str:
    return next((group for group in groups if group != "replicated"), "")
