"""Meshes and shardings as plain values: which slice of an array each device holds.

Devices are numbered from 0 as the program's partitions are. A kernel's `device_order` maps
those numbers to hardware.
"""

import collections
import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from prejit.errors import ShardingError as ShardingError
from prejit.errors import suggest

Shape = tuple[int, ...]
Spec = tuple[tuple[str, ...], ...]
"""For each dimension of an array, the mesh axes that split it, major first."""

MAX_DEVICES = 1 << 20
"""A sharding lists its devices, so a mistyped size has to be refused before it fills memory."""

_DEVICES_SHOWN = 8


@dataclass(frozen=True)
class Mesh:
    """Named axes over devices.

    Attributes:
        axes: Each axis's name and size, major first.
        device_ids: The device at each position, row-major. Empty means 0, 1, 2, ...
        explicit: The axes that JAX calls Explicit, whose sharding is part of an array's type.
    """

    axes: tuple[tuple[str, int], ...]
    device_ids: tuple[int, ...] = ()
    explicit: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.explicit and not set(self.explicit) <= set(self.names):
            raise ShardingError(f"the mesh {self} lacks one of the explicit axes {self.explicit}")
        if _check_mesh(self.axes, self.device_ids):
            object.__setattr__(self, "device_ids", ())

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each axis."""
        return tuple(name for name, _ in self.axes)

    @property
    def shape(self) -> Shape:
        """The size of each axis."""
        return tuple(size for _, size in self.axes)

    @property
    def size(self) -> int:
        """The number of devices."""
        return math.prod(self.shape)

    def __str__(self) -> str:
        return "{" + ", ".join(f"{name}: {size}" for name, size in self.axes) + "}"


@dataclass(frozen=True)
class Sharding:
    """How an array is cut into tiles, and which tile each device holds.

    Two shardings are equal when every device holds the same slice, however they were written.

    Attributes:
        tiles: The number of pieces along each dimension.
        holdings: For each device, the row-major number of its tile, or -1 if it holds none.
        mesh: The mesh that names this sharding, if one is known.
        spec: The axes of `mesh` that split each dimension, if a `PartitionSpec` can say it.
    """

    tiles: Shape
    holdings: tuple[int, ...]
    mesh: Mesh | None = field(default=None, compare=False)
    spec: Spec | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        # Many leaves have the same sharding, so the check is cached and they share one tuple.
        holdings = _check_sharding(self.tiles, self.holdings, self.mesh, self.spec)
        object.__setattr__(self, "holdings", holdings)

    @classmethod
    def replicated(cls, rank: int, devices: int = 1) -> "Sharding":
        """Every device holds the whole array."""
        check_device_count(devices)
        return cls((1,) * rank, (0,) * devices, spec=((),) * rank)

    @classmethod
    def maximal(cls, rank: int, device: int, devices: int) -> "Sharding":
        """One device holds the whole array, and the others nothing."""
        check_device_count(devices)
        if not 0 <= device < devices:
            raise ShardingError(f"there is no device {device} among {devices}")
        return cls((1,) * rank, (-1,) * device + (0,) + (-1,) * (devices - device - 1))

    @classmethod
    def from_tiles(cls, tiles: Sequence[int], devices: Sequence[int]) -> "Sharding":
        """Builds a sharding from GSPMD's form: `devices` lists each tile's replicas in turn."""
        count = _count_tiles(tiles)
        if not devices or len(devices) % count:
            raise ShardingError(f"{len(devices)} devices cannot share {count} tiles evenly")
        _check_order(devices)
        replicas = len(devices) // count
        holdings = [-1] * len(devices)
        for position, device in enumerate(devices):
            holdings[device] = position // replicas
        return cls(tuple(tiles), tuple(holdings))

    @classmethod
    def from_spec(cls, mesh: Mesh, spec: Spec) -> "Sharding":
        """Builds the sharding that `spec`, with an entry for every dimension, means on `mesh`."""
        return cls(*_lay_out(mesh, spec), mesh, spec)

    @classmethod
    def from_jax(cls, sharding: Any, rank: int, devices: Sequence[Any] | None = None) -> "Sharding":
        """Converts a `jax.sharding.Sharding` of an array with `rank` dimensions.

        A device's number is its position in `devices`, which defaults to the order of the
        sharding's own mesh.
        """
        from prejit.sharding import interop

        return interop.from_jax(sharding, rank, devices)

    def to_jax(self, devices: Sequence[Any] | None = None) -> Any:
        """Returns the JAX sharding that gives `devices[i]` the slice of device `i`.

        `devices` defaults to the first of `jax.devices()`.
        """
        from prejit.sharding import interop

        return interop.to_jax(self, devices)

    @property
    def device_count(self) -> int:
        """The number of devices that the program spans."""
        return len(self.holdings)

    @property
    def is_replicated(self) -> bool:
        """Whether every device holds the whole array."""
        return not any(self.holdings)

    def tile_assignment(self) -> tuple[int, ...]:
        """The devices in GSPMD's order, as `from_tiles` takes them."""
        holders = (device for device, tile in enumerate(self.holdings) if tile >= 0)
        return tuple(sorted(holders, key=self.holdings.__getitem__))

    def shard_shape(self, shape: Shape) -> Shape:
        """The shape of one shard of an array."""
        self._check_rank(shape)
        return tuple(-(-size // pieces) for size, pieces in zip(shape, self.tiles, strict=True))

    def slices(self, shape: Shape) -> tuple[tuple[slice, ...] | None, ...]:
        """For each device, the index of its shard, or None if it holds nothing."""
        spans = [
            [slice(min(i * step, size), min((i + 1) * step, size)) for i in range(pieces)]
            for size, pieces, step in zip(shape, self.tiles, self.shard_shape(shape), strict=True)
        ]
        by_tile = list(itertools.product(*spans))
        return tuple(by_tile[tile] if tile >= 0 else None for tile in self.holdings)

    def check_divides(self, shape: Shape) -> None:
        """Raises `ShardingError` unless all tiles have one shape. Negative sizes are unknown."""
        self._check_rank(shape)
        for dimension, (size, pieces) in enumerate(zip(shape, self.tiles, strict=True)):
            if size > 0 and size % pieces:
                raise ShardingError(
                    f"dimension {dimension} has size {size}, which {self} cannot cut into "
                    f"{pieces} equal pieces. Pad it to {size + -size % pieces}, or split it less"
                )

    def on(self, mesh: Mesh | None) -> "Sharding":
        """The same sharding, named by the axes of `mesh` where a `PartitionSpec` can say it."""
        if mesh is None or (mesh == self.mesh and self.spec is not None):
            return self
        spec = _find_spec(mesh, self.tiles, self.holdings)
        return self if spec is None else Sharding(self.tiles, self.holdings, mesh, spec)

    def typed_as(self, declared: "Sharding") -> "Sharding":
        """The same sharding, whose spec also has the Explicit axes of size 1 that `declared` has.

        They split nothing, so XLA forgets them, but they are part of the array's type in JAX.
        """
        mesh = self.mesh
        if mesh is None or mesh != declared.mesh or self.spec is None or declared.spec is None:
            return self
        idle = {name for name, size in mesh.axes if size == 1 and name in mesh.explicit}
        spec = []
        for own, given in zip(self.spec, declared.spec, strict=True):
            cuts = tuple(axis for axis in given if axis not in idle)
            spec.append(given + own[len(cuts) :] if own[: len(cuts)] == cuts else own)
        return Sharding(self.tiles, self.holdings, mesh, tuple(spec))

    def __str__(self) -> str:
        if self.spec is not None and any(self.spec):
            entries = (axes[0] if len(axes) == 1 else axes or None for axes in self.spec)
            return f"P({', '.join(map(repr, entries))})"
        if self.is_replicated:
            return "P()"
        order = self.tile_assignment()
        if len(order) == 1:
            return f"device {order[0]}"
        text = f"tiles {'x'.join(map(str, self.tiles)) or 1}"
        if (copies := len(order) // math.prod(self.tiles)) > 1:
            text += f", {copies} copies"
        if order != tuple(range(self.device_count)):
            more = ",..." if len(order) > _DEVICES_SHOWN else ""
            text += f", devices {','.join(map(str, order[:_DEVICES_SHOWN]))}{more}"
        return text

    def _check_rank(self, shape: Shape) -> None:
        if len(shape) != len(self.tiles):
            raise ShardingError(
                f"the sharding has {len(self.tiles)} dimensions, but the array has {len(shape)}"
            )


def check_device_count(count: int) -> None:
    """Raises `ShardingError` unless a program can span `count` devices."""
    if not 1 <= count <= MAX_DEVICES:
        raise ShardingError(f"a program spans 1 to {MAX_DEVICES} devices, not {count}")


def _count_tiles(tiles: Sequence[int]) -> int:
    if any(pieces < 1 for pieces in tiles):
        raise ShardingError(f"every dimension has at least one tile, unlike {list(tiles)}")
    return math.prod(tiles)


def _check_order(devices: Sequence[int]) -> None:
    if missing := set(range(len(devices))).difference(devices):
        raise ShardingError(
            f"a list of {len(devices)} devices must have each of 0 to {len(devices) - 1} once, "
            f"but device {min(missing)} is missing"
        )


@functools.lru_cache(maxsize=64)
def _check_mesh(axes: tuple[tuple[str, int], ...], device_ids: tuple[int, ...]) -> bool:
    """Returns whether `device_ids` only spells out the default order."""
    seen = set()
    for name, size in axes:
        if name in seen:
            raise ShardingError(f"the mesh has two axes named {name!r}")
        if size < 1:
            raise ShardingError(f"mesh axis {name!r} has size {size}, but needs at least 1")
        seen.add(name)
    count = math.prod(size for _, size in axes)
    check_device_count(count)
    if device_ids and len(device_ids) != count:
        raise ShardingError(f"a mesh of {count} devices lists {len(device_ids)} device ids")
    _check_order(device_ids)
    return device_ids == tuple(range(len(device_ids)))


@functools.lru_cache(maxsize=256)
def _check_sharding(
    tiles: Shape, holdings: tuple[int, ...], mesh: Mesh | None, spec: Spec | None
) -> tuple[int, ...]:
    """Validates a sharding, and returns a shared tuple that equals `holdings`."""
    count = _count_tiles(tiles)
    copies = collections.Counter(holdings)
    del copies[-1]
    if len(copies) != count or min(copies) != 0 or max(copies) != count - 1:
        raise ShardingError(f"the devices must hold tiles 0 to {count - 1}, all and no others")
    if len(set(copies.values())) > 1:
        raise ShardingError("every tile must be held by the same number of devices")
    if mesh is not None and mesh.size != len(holdings):
        raise ShardingError(f"the mesh {mesh} has {mesh.size} devices, not {len(holdings)}")
    if spec is not None:
        if mesh is None and any(spec):
            raise ShardingError(f"the spec {spec} names axes, but there is no mesh")
        meant = _lay_out(mesh, spec) if mesh else ((1,) * len(spec), (0,) * len(holdings))
        if meant != (tiles, holdings):
            raise ShardingError(f"the spec {spec} does not give the tiles that the devices hold")
    return holdings


@functools.lru_cache(maxsize=256)
def _lay_out(mesh: Mesh, spec: Spec) -> tuple[Shape, tuple[int, ...]]:
    """The `tiles` and `holdings` of a spec."""
    sizes = dict(mesh.axes)
    strides: dict[str, int] = {}
    stride = 1
    for axis in reversed([axis for axes in spec for axis in axes]):
        if axis not in sizes:
            hint = suggest(axis, sizes)
            raise ShardingError(f"the mesh {mesh} has no axis {axis!r}{hint and '.'}{hint}")
        if axis in strides:
            raise ShardingError(f"axis {axis!r} is used twice, but can split an array only once")
        strides[axis] = stride
        stride *= sizes[axis]
    holdings = [0]
    for axis, size in mesh.axes:
        steps = [i * strides.get(axis, 0) for i in range(size)]
        holdings = [tile + step for tile in holdings for step in steps]
    if mesh.device_ids:
        holdings = [tile for _, tile in sorted(zip(mesh.device_ids, holdings, strict=True))]
    return tuple(math.prod(sizes[axis] for axis in axes) for axes in spec), tuple(holdings)


@functools.lru_cache(maxsize=256)
def _find_spec(mesh: Mesh, tiles: Shape, holdings: tuple[int, ...]) -> Spec | None:
    """Inverts `_lay_out`, or returns None if no spec on the mesh gives these holdings.

    One step along a mesh axis changes the tile's number by that axis's stride. Sorting the axes by
    stride gives the only possible spec, which is then checked.
    """
    if mesh.size != len(holdings):
        return None
    devices = mesh.device_ids or range(mesh.size)
    used = []
    step = mesh.size
    for axis, size in mesh.axes:
        step //= size
        if size > 1 and (stride := holdings[devices[step]]) > 0:
            used.append((stride, axis, size))
    used.sort()
    spec = []
    for pieces in tiles:
        axes, reached = [], 1
        while reached < pieces and used:
            _, axis, size = used.pop()
            axes.append(axis)
            reached *= size
        spec.append(tuple(axes))
    return tuple(spec) if _lay_out(mesh, tuple(spec)) == (tiles, holdings) else None
