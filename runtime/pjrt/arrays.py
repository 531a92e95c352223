"""Results, and their conversion to numpy, DLPack and jax.

A result is jaxlib's own array, so that jaxlib's dispatcher can make and take it. With jax imported,
that class is `jax.Array`. Without jax it is bare, and this module gives it the methods for reading.
Importing jax later replaces those.
"""

from typing import Any, NamedTuple

import numpy as np

from prejit.compat import jaxlib_arrays, jaxlib_runtime
from prejit.compat.jaxlib_arrays import Host
from prejit.compat.jaxlib_runtime import Array, Device
from prejit.runtime.calls.dtypes import type_text
from prejit.runtime.cluster import cluster
from prejit.runtime.errors import ArgumentError
from prejit.runtime.pjrt import forks, shards
from prejit.sharding.spec import Sharding


class Shard(NamedTuple):
    """The part of an array that one of this host's devices holds."""

    device: Device
    slices: tuple[slice, ...]
    data: Host


def is_local(device: Device) -> bool:
    """Whether this process can reach the device."""
    return bool(device.process_index == device.client.process_index())


def local_shards(array: Array) -> list[Shard]:
    """Reads the shards on this host's devices, in the order of their partitions."""
    if not isinstance(array, jaxlib_runtime.ArrayType):
        raise ArgumentError(f"A {type(array).__name__} has no shards. Read it with numpy.asarray.")
    return [Shard(device, index, _read(array, device)) for device, index in _local_slices(array)]


def to_numpy(array: Array) -> Host:
    """Reads a whole array. This is what `numpy.asarray` does."""
    if not isinstance(array, jaxlib_runtime.ArrayType):
        return np.asarray(array)
    _check_alive(array)
    try:
        whole = None if forks.predates(array) else jaxlib_arrays.join_shards(array)
    except jaxlib_runtime.XlaError as error:
        raise cluster.explain(error) from None
    if whole is not None:
        return whole
    tiles = {str(index): (device, index) for device, index in _local_slices(array)}
    if len(tiles) < len(set(map(str, shards.sharding_of(array).slices(array.aval.shape)))):
        raise ArgumentError(
            f"Parts of this {_type_text(array)} lie on other hosts. Read this host's with "
            "prejit.runtime.local_shards, or build with a replicated sharding for that result."
        )
    if len(tiles) == 1:
        return _read(array, tiles.popitem()[1][0])
    whole = np.empty(array.aval.shape, array.aval.dtype)
    for device, index in tiles.values():
        whole[index] = _read(array, device)
    return whole


def to_dlpack(array: Array) -> Array:
    """The array on one of its devices, where `from_dlpack` in any library can take it.

    A result on one device needs no conversion. A sharded one is gathered.
    """
    if isinstance(array, np.ndarray) or len(devices := jaxlib_arrays.devices_of(array)) == 1:
        return array
    first = [next(filter(is_local, devices))]
    sharding = shards.to_jaxlib(Sharding.replicated(len(array.aval.shape)), first)
    abstract = jaxlib_arrays.aval(array.aval.shape, array.aval.dtype)
    return jaxlib_arrays.assemble(abstract, sharding, [to_numpy(array)], first)


def to_jax(array: Array) -> Any:
    """The array as a `jax.Array` on jax's own devices. This imports jax."""
    import jax

    if isinstance(array, np.ndarray):
        with jax.enable_x64(True):
            return jax.device_put(array)
    own = jaxlib_arrays.devices_of(array)[0]
    try:
        theirs = jax.local_devices(backend=own.platform)
    except RuntimeError:  # `jax_platforms` leaves that platform out.
        theirs = jax.local_devices()
    if own.client is theirs[0].client:
        return shards.with_jax_types(array)
    chip = own.platform, own.local_hardware_id
    same = (d for d in theirs if (d.platform, d.local_hardware_id) == chip and d.platform != "cpu")
    with jax.enable_x64(True):
        return jax.device_put(to_numpy(array), next(same, theirs[0]))


def _local_slices(array: Array) -> list[tuple[Device, tuple[slice, ...]]]:
    slices = shards.sharding_of(array).slices(array.aval.shape)
    pairs = zip(jaxlib_arrays.devices_of(array), slices, strict=True)
    return [(device, index) for device, index in pairs if index is not None and is_local(device)]


def _read(array: Array, device: Device) -> Host:
    _check_alive(array)
    if forks.predates(array):
        return forks.read_shard(array, device)
    try:
        return shards.read(array, device)
    except jaxlib_runtime.XlaError as error:
        raise cluster.explain(error) from None


def _check_alive(array: Array) -> None:
    if array.is_deleted():
        forks.check_finished(array)
        raise ArgumentError(
            f"This {_type_text(array)} was donated to a call, or deleted. Use that call's result."
        )


def _type_text(array: Array) -> str:
    return type_text(array.aval.dtype, array.aval.shape)


class _Readable:
    """The methods that a bare array is given."""

    aval: Any
    __hash__ = None  # type: ignore[assignment]

    shape = property(lambda self: self.aval.shape)
    dtype = property(lambda self: self.aval.dtype)
    ndim = property(lambda self: len(self.aval.shape))
    size = property(lambda self: int(np.prod(self.aval.shape)))
    nbytes = property(lambda self: self.size * self.dtype.itemsize)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Host:
        # numpy comes here only for what jaxlib's buffer protocol refuses, such as several shards.
        return np.asarray(to_numpy(self), dtype, copy=copy or None)

    def __dlpack__(self, *, stream: int | None = None, **_: Any) -> Any:
        return jaxlib_arrays.export_dlpack(to_dlpack(self), stream)

    def __dlpack_device__(self) -> tuple[int, int]:
        from prejit.runtime.calls import dlpack

        device = next(filter(is_local, jaxlib_arrays.devices_of(self)))
        if device.platform == "cpu":
            return dlpack.CPU, 0
        return dlpack.CUDA, device.local_hardware_id

    def __getitem__(self, index: Any) -> Any:
        return to_numpy(self)[index]

    def __len__(self) -> int:
        return len(np.broadcast_to(0, self.aval.shape))

    def __iter__(self) -> Any:
        return iter(to_numpy(self))

    def __bool__(self) -> bool:
        return bool(to_numpy(self))

    def __int__(self) -> int:
        return int(to_numpy(self))

    def __float__(self) -> float:
        return float(to_numpy(self))

    def __eq__(self, other: object) -> Any:
        return to_numpy(self) == other

    def __ne__(self, other: object) -> Any:
        return to_numpy(self) != other

    def __repr__(self) -> str:
        return f"Array({_type_text(self)}, on {len(jaxlib_arrays.devices_of(self))} device(s))"

    def item(self) -> Any:
        return to_numpy(self).item()

    def tolist(self) -> Any:
        return to_numpy(self).tolist()


BARE_MEMBERS = {
    name: member
    for name, member in vars(_Readable).items()
    if callable(member) or isinstance(member, property)
}
"""What makes results readable in a process that has not imported jax."""
