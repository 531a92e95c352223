"""Converts shardings to and from JAX's. Only `Sharding.to_jax` and `from_jax` import this."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from prejit.sharding.spec import Mesh, Sharding, ShardingError


def to_jax(sharding: Sharding, devices: Sequence[Any] | None) -> Any:
    """See `Sharding.to_jax`."""
    count = sharding.device_count
    devices = jax.devices()[:count] if devices is None else _flatten(devices)
    if len(devices) != count:
        raise ShardingError(f"the sharding spans {count} devices, but got {len(devices)}")
    mesh, spec = sharding.mesh, sharding.spec
    if mesh is None or spec is None:
        order: Sequence[int] = sharding.tile_assignment()
        if len(order) == 1:
            return jax.sharding.make_single_device_sharding(devices[order[0]])
        # Make a mesh with an axis for each split dimension, which can express any tiling.
        spec = tuple((f"dim{i}",) if n > 1 else () for i, n in enumerate(sharding.tiles))
        axes = tuple((f"dim{i}", n) for i, n in enumerate(sharding.tiles) if n > 1)
        mesh = Mesh((*axes, ("copies", len(order) // math.prod(sharding.tiles))))
    else:
        order = mesh.device_ids or range(count)
    grid = np.array([devices[i] for i in order], dtype=object).reshape(mesh.shape)
    entries = (axes[0] if len(axes) == 1 else axes or None for axes in spec)
    types = tuple(AxisType.Explicit if n in mesh.explicit else AxisType.Auto for n in mesh.names)
    return NamedSharding(jax.sharding.Mesh(grid, mesh.names, types), PartitionSpec(*entries))


def from_jax(sharding: Any, rank: int, devices: Sequence[Any] | None) -> Sharding:
    """See `Sharding.from_jax`."""
    if not isinstance(sharding, jax.sharding.Sharding):
        raise ShardingError(f"expected a jax.sharding.Sharding, not {type(sharding).__name__}")
    if isinstance(sharding, NamedSharding):
        result = _from_named(sharding, rank)
        if devices is None or not isinstance(sharding.mesh, jax.sharding.Mesh):
            return result
        own = list(sharding.mesh.devices.flat)
    else:
        # Probe with an array whose sides are the device count, which any tiling divides.
        size = len(sharding.device_set)
        indices = sharding.devices_indices_map((size,) * rank)
        result = _from_indices(list(indices.values()), size)
        if devices is None:
            return result
        own = list(indices)
    return _renumber(result, own, _flatten(devices))


def _flatten(devices: Sequence[Any]) -> list[Any]:
    return list(devices.flat if isinstance(devices, np.ndarray) else devices)


def _from_named(sharding: NamedSharding, rank: int) -> Sharding:
    spec = sharding.spec
    if spec.unreduced:
        raise ShardingError(f"{spec} is unreduced: its devices hold partial sums, not slices")
    entries = [() if e is None or e is PartitionSpec.UNCONSTRAINED else e for e in spec.partitions]
    if any(entries[rank:]):
        raise ShardingError(f"{spec} splits more dimensions than the array's {rank}")
    entries = (entries + [()] * rank)[:rank]
    sizes = tuple((str(name), size) for name, size in sharding.mesh.shape_tuple)
    mesh = Mesh(sizes, explicit=tuple(map(str, sharding.mesh.explicit_axes)))
    axes = (entry if isinstance(entry, tuple) else (entry,) for entry in entries)
    return Sharding.from_spec(mesh, tuple(tuple(map(str, names)) for names in axes))


def _from_indices(indices: list[Any], size: int) -> Sharding:
    steps = [len(range(size)[span]) for span in indices[0]]
    holdings = []
    for index in indices:
        tile = 0
        for span, step in zip(index, steps, strict=True):
            tile = tile * (size // step) + (span.start or 0) // step
        holdings.append(tile)
    return Sharding(tuple(size // step for step in steps), tuple(holdings))


def _renumber(sharding: Sharding, own: list[Any], devices: list[Any]) -> Sharding:
    numbers = {device: number for number, device in enumerate(devices)}
    if strangers := [device for device in own if device not in numbers]:
        raise ShardingError(f"the sharding uses {strangers[0]}, which is not among the devices")
    order = tuple(numbers[device] for device in own)
    if sharding.mesh is not None and sharding.spec is not None and len(own) == len(devices):
        return Sharding.from_spec(replace(sharding.mesh, device_ids=order), sharding.spec)
    held = dict(zip(order, sharding.holdings, strict=True))
    return Sharding(sharding.tiles, tuple(held.get(i, -1) for i in range(len(devices))))
