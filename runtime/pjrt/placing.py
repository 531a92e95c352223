"""Turns host arrays and other devices' arrays into the multi-device inputs that a kernel takes."""

import contextlib
import functools
import mmap
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from prejit.compat import jaxlib_runtime
from prejit.compat.jaxlib_runtime import Array, Device, Host
from prejit.runtime.calls.dtypes import numpy_dtype
from prejit.runtime.format.records import Port
from prejit.runtime.pjrt import arrays
from prejit.runtime.platforms import CPU
from prejit.sharding.spec import Sharding

Index = tuple[slice, ...]

_ALIGNMENT = 64  # What XLA's CPU client needs to use memory where it lies.
_LARGE = 1 << 16
_STRIP = 16 << 20


class Placement:
    """One port on real devices."""

    def __init__(self, port: Port, devices: Sequence[Device]) -> None:
        self.shape = port.shape
        self.dtype = numpy_dtype(port.dtype)
        self.sharding = port.sharding
        self.devices = tuple(devices)
        self.memory = port.memory
        naming = port.sharding.mesh, port.sharding.spec, bool(jaxlib_runtime.loaded_jax())
        self.native = _native(port.sharding, self.devices, port.memory, naming)
        self.aval = self.abstract(weak_type=False)

    def abstract(self, weak_type: bool) -> Any:
        """The abstract value of an array that lies here."""
        plain = jaxlib_runtime.aval(self.shape, self.dtype, weak_type)
        return jaxlib_runtime.typed_aval(plain, self.sharding, self.native)

    @functools.cached_property
    def _local(self) -> tuple[list[Device], list[int], dict[int, Any]]:
        """This host's devices, the tile of each, and each of those tiles' index."""
        slices = self.sharding.slices(self.shape)
        here = [i for i, device in enumerate(self.devices) if arrays.is_local(device)]
        tiles = [self.sharding.holdings[i] for i in here]
        indices = {tile: slices[i] for tile, i in zip(tiles, here, strict=True)}
        return [self.devices[i] for i in here], tiles, indices

    def holds(self, array: Array) -> bool:
        """Whether the array lies here already."""
        return jaxlib_runtime.lies_as(array, self.native, self.sharding)

    def from_host(self, host: Host, copy: bool = False) -> Array:
        """Places a whole array. A CPU uses aligned memory where it lies, unless `copy` is set.

        Being read-only proves nothing: a view's base can be written, and so can a mapped file.
        """
        devices, tiles, indices = self._local
        if host.nbytes < _LARGE:
            whole = host.copy() if copy else host
            shards = {tile: _part(whole, index) for tile, index in indices.items()}
        elif copy or len(self.devices) > 1:
            return self.from_callback(functools.partial(_part, host), copy)
        else:
            shards = {tiles[0]: host}
        return jaxlib_runtime.assemble(
            self.aval, self.native, [shards[tile] for tile in tiles], devices
        )

    def from_callback(self, read: Callable[[Index], Host], copy: bool = True) -> Array:
        """Places an array tile by tile, so that the host needs room for one tile at a time."""
        devices, tiles, indices = self._local
        abstract = jaxlib_runtime.aval(self.sharding.shard_shape(self.shape), self.dtype)
        alone = Sharding.replicated(len(self.shape))
        shards: dict[Device, Array] = {}
        copy = copy and (devices[0].platform == CPU or bool(self.memory))  # Sending it is a copy.
        for tile, index in indices.items():
            host = _aligned(read(index), copy)  # CPU devices that replicate it share this memory.
            for device in (d for d, held in zip(devices, tiles, strict=True) if held == tile):
                native = jaxlib_runtime.native_sharding(alone, [device], self.memory)
                shards[device] = jaxlib_runtime.assemble(abstract, native, [host], [device])
                shards[device].block_until_ready()
        return jaxlib_runtime.assemble(
            self.aval, self.native, [shards[d] for d in devices], devices
        )

    def from_devices(self, array: Array) -> Array:
        """Moves an array here: directly if it is cut the same way, else through the host."""
        if self.holds(array):
            return array
        direct = self.can_transfer(
            jaxlib_runtime.devices_of(array), jaxlib_runtime.sharding_of(array)
        )
        if direct and jaxlib_runtime.is_transferable(array):
            return jaxlib_runtime.transfer(array, self.native)
        return self.from_host(arrays.to_numpy(array))

    def can_transfer(self, devices: Sequence[Device], sharding: Sharding) -> bool:
        """Whether an array with that sharding can come here shard by shard."""
        return (
            devices[0].client is self.devices[0].client
            and sharding == self.sharding
            and all(map(arrays.is_local, (*devices, *self.devices)))
        )


@functools.lru_cache(maxsize=4096)
def _native(sharding: Sharding, devices: tuple[Device, ...], memory: str, _naming: object) -> Any:
    """One object for equal shardings, so that comparing them is a matter of identity."""
    return jaxlib_runtime.native_sharding(sharding, devices, memory)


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
