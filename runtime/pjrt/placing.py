"""Turns host arrays and other devices' arrays into the multi-device inputs that a kernel takes."""

import contextlib
import copy as copying
import functools
import mmap
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from prejit.compat import jax_state, jaxlib_arrays
from prejit.compat.jaxlib_arrays import Host
from prejit.compat.jaxlib_runtime import Array, ArrayType, Device
from prejit.runtime.calls import dtypes, leaves
from prejit.runtime.calls.leaves import Index
from prejit.runtime.errors import ArgumentError
from prejit.runtime.format.records import Port
from prejit.runtime.format.signature import Leaf
from prejit.runtime.pjrt import arrays, shards
from prejit.runtime.platforms import CPU
from prejit.sharding.spec import Sharding

_ALIGNMENT = 64  # What XLA's CPU client needs to use memory in place.
_LARGE = 1 << 16
_STRIP = 16 << 20


class Placement:
    """The shape, dtype, sharding and devices that a kernel has for one parameter or result."""

    def __init__(self, port: Port, devices: Sequence[Device]) -> None:
        self.shape = port.shape
        self.dtype = dtypes.numpy_dtype(port.dtype)
        self.sharding = port.sharding
        self.devices = tuple(devices)
        self.memory = port.memory
        naming = port.sharding.mesh, port.sharding.spec, bool(jax_state.loaded_jax())
        self.jaxlib_sharding = _shared_sharding(port.sharding, self.devices, port.memory, naming)
        self.aval = self.abstract(weak_type=False)

    def abstract(self, weak_type: bool) -> Any:
        """The abstract value of an array that is placed here."""
        plain = jaxlib_arrays.aval(self.shape, self.dtype, weak_type)
        is_explicit = self.sharding.mesh is not None and self.sharding.mesh.explicit
        return jaxlib_arrays.sharded_aval(plain, self.jaxlib_sharding) if is_explicit else plain

    def weakly_typed(self) -> "Placement":
        """The same place, for arrays that have a weak type."""
        weak = copying.copy(self)
        weak.aval = self.abstract(weak_type=True)
        return weak

    def place(self, value: Any, leaf: Leaf, copy: bool = False) -> Array:
        """Puts the checked value of a leaf here. See `from_host` for `copy`."""
        if type(value) is ArrayType:
            try:
                return self.from_devices(value)
            except ArgumentError as error:
                raise ArgumentError(f"argument {leaf.path} has another sharding. {error}") from None
        if callable(value):
            shape = self.sharding.shard_shape(self.shape)
            return self.from_callback(leaves.checked_callback(value, leaf, shape, self.dtype))
        if value.dtype == dtypes.FLOAT0:
            value = np.zeros(value.shape, self.dtype)
        return self.from_host(value, copy)

    @functools.cached_property
    def _local(self) -> tuple[list[Device], list[int], dict[int, Any]]:
        """This host's devices, the tile of each, and each of those tiles' index."""
        slices = self.sharding.slices(self.shape)
        here = [i for i, device in enumerate(self.devices) if arrays.is_local(device)]
        tiles = [self.sharding.holdings[i] for i in here]
        indices = {tile: slices[i] for tile, i in zip(tiles, here, strict=True)}
        return [self.devices[i] for i in here], tiles, indices

    def holds(self, array: Array) -> bool:
        """Whether the array already has these devices, this sharding and the default layout."""
        is_alike = jaxlib_arrays.jaxlib_sharding_of(array) is self.jaxlib_sharding or (
            jaxlib_arrays.shares_memory_space(array, self.jaxlib_sharding)
            and shards.sharding_of(array) == self.sharding
        )
        return is_alike and shards.has_default_layout(array)

    def from_host(self, host: Host, copy: bool = False) -> Array:
        """Places a whole array. A CPU uses aligned memory in place, unless `copy` is set.

        `copy` applies to read-only arrays too, since a view's base or a mapped file can be written.
        """
        devices, tiles, indices = self._local
        if host.nbytes < _LARGE:
            whole = host.copy() if copy else host
            parts = {tile: _part(whole, index) for tile, index in indices.items()}
        elif copy or len(self.devices) > 1:
            return self.from_callback(functools.partial(_part, host), copy)
        else:
            parts = {tiles[0]: host}
        return jaxlib_arrays.assemble(
            self.aval, self.jaxlib_sharding, [parts[tile] for tile in tiles], devices
        )

    def from_callback(self, read: Callable[[Index], Host], copy: bool = True) -> Array:
        """Places an array tile by tile, so that the host needs room for one tile at a time."""
        devices, tiles, indices = self._local
        abstract = jaxlib_arrays.aval(self.sharding.shard_shape(self.shape), self.dtype)
        alone = Sharding.replicated(len(self.shape))
        parts: dict[Device, Array] = {}
        copy = copy and (devices[0].platform == CPU or bool(self.memory))  # Sending it is a copy.
        for tile, index in indices.items():
            host = _aligned(read(index), copy)  # CPU devices that replicate it share this memory.
            for device in (d for d, held in zip(devices, tiles, strict=True) if held == tile):
                single = shards.to_jaxlib(alone, [device], self.memory)
                parts[device] = jaxlib_arrays.assemble(abstract, single, [host], [device])
                parts[device].block_until_ready()
        return jaxlib_arrays.assemble(
            self.aval, self.jaxlib_sharding, [parts[d] for d in devices], devices
        )

    def from_devices(self, array: Array) -> Array:
        """Moves an array here: directly if it has the same sharding, else through the host."""
        if self.holds(array):
            return array
        direct = self.can_transfer(jaxlib_arrays.devices_of(array), shards.sharding_of(array))
        if direct and shards.is_transferable(array):
            return jaxlib_arrays.transfer(array, self.jaxlib_sharding)
        return self.from_host(arrays.to_numpy(array))

    def can_transfer(self, devices: Sequence[Device], sharding: Sharding) -> bool:
        """Whether an array with that sharding can come here shard by shard."""
        return (
            devices[0].client is self.devices[0].client
            and sharding == self.sharding
            and all(map(arrays.is_local, (*devices, *self.devices)))
        )


@functools.lru_cache(maxsize=4096)
def _shared_sharding(
    sharding: Sharding, devices: tuple[Device, ...], memory: str, _naming: object
) -> Any:
    """One object for equal shardings, so that comparing them is a matter of identity."""
    return shards.to_jaxlib(sharding, devices, memory)


def _part(host: Host, index: Index) -> Host:
    """A view that stays an array even if it has no dimensions."""
    return host[index] if index else host


def _aligned(host: Host, copy: bool) -> Host:
    """The array in one aligned piece: a new one if `copy` is set."""
    if not copy and host.flags.c_contiguous and host.ctypes.data % _ALIGNMENT == 0:
        return host
    mapping = _read_only_mapping(host)
    memory = np.empty(host.nbytes + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    aligned = memory[start : start + host.nbytes].view(host.dtype).reshape(host.shape)
    if mapping is None or not host.ndim:
        aligned[...] = host
        return aligned
    # Pages of a mapped file count against the process until they are given back.
    rows = max(1, _STRIP // max(1, abs(host.strides[0])))
    for row in range(0, len(host), rows):
        aligned[row : row + rows] = host[row : row + rows]
        with contextlib.suppress(OSError):  # Locked pages stay.
            mapping.madvise(mmap.MADV_DONTNEED)
    return aligned


def _read_only_mapping(host: Host) -> mmap.mmap | None:
    base: Any = host
    while isinstance(base, np.ndarray | memoryview):
        base = base.base if isinstance(base, np.ndarray) else base.obj
    return base if isinstance(base, mmap.mmap) and memoryview(base).readonly else None
