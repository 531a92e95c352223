"""Converts between prejit's shardings and jaxlib's, and reads single shards of device arrays."""

from collections.abc import Sequence

import numpy as np

from prejit.compat import jax_state, jaxlib_arrays
from prejit.compat.jaxlib_arrays import Host, devices_of
from prejit.compat.jaxlib_runtime import Array, Device, JaxlibSharding, XlaError
from prejit.sharding.spec import Sharding


def to_jaxlib(sharding: Sharding, devices: Sequence[Device], memory: str = "") -> JaxlibSharding:
    """jaxlib's form of a sharding. If jax is imported, it is one that jax can compute with."""
    mesh, spec = sharding.mesh, sharding.spec
    if jax_state.loaded_jax():
        if len(devices) == 1 and not (mesh and mesh.explicit):
            return jaxlib_arrays.single_device_sharding(devices[0], memory)
        named = sharding.to_jax(devices)
        if jaxlib_arrays.device_order(named) == tuple(devices):
            return named.with_memory_kind(memory) if memory else named
    if sharding.is_replicated:
        return jaxlib_arrays.gspmd_sharding(devices, memory)
    order = np.reshape(sharding.tile_assignment(), (*sharding.tiles, -1))
    if mesh is None or mesh.device_ids or spec is None:
        return jaxlib_arrays.gspmd_sharding(devices, memory, order)
    # jax, if it is imported later, computes only with a tiling that is a transposed mesh.
    axes = dict.fromkeys([*(axis for axes in spec for axis in axes), *mesh.names])
    permutation = list(map(mesh.names.index, axes))
    return jaxlib_arrays.gspmd_sharding(devices, memory, order, (mesh.shape, permutation))


def sharding_of(array: Array) -> Sharding:
    """How an array is sharded over `devices_of(array)`."""
    count = len(devices_of(array))
    tiling = jaxlib_arrays.tiling_of(array) if count > 1 else None
    if tiling is None:
        return Sharding.replicated(len(array.aval.shape), count)
    return Sharding.from_tiles(*tiling)


def with_jax_types(array: Array) -> Array:
    """The same buffers with jax's own abstract value and sharding, which an older array lacks."""
    if not jaxlib_arrays.predates_jax(array):
        return array
    found, sharding = array.aval, _on(array, devices_of(array))
    abstract = jaxlib_arrays.aval(found.shape, found.dtype, found.weak_type)
    return jaxlib_arrays.rewrap(array, abstract, sharding)


def has_default_layout(array: Array) -> bool:
    """Whether the shards are laid out in memory as a compiled kernel's parameters are."""
    abstract, device = array.aval, devices_of(array)[0]
    shape = abstract.shape  # On a CPU only the rank counts, and a shard's shape is slow to find.
    if device.platform != "cpu":
        shape = sharding_of(array).shard_shape(shape)
    default = jaxlib_arrays.default_layout(device, abstract.dtype, shape)
    return bool(jaxlib_arrays.layout_of(array) == default)


def is_transferable(array: Array) -> bool:
    """Whether XLA can copy an array to other devices. A CPU cannot, out of a host memory kind."""
    on_cpu = devices_of(array)[0].platform == "cpu"
    stuck = on_cpu and jaxlib_arrays.memory_of(array) not in ("", "device")
    return not stuck and has_default_layout(array)


def read(array: Array, device: Device) -> Host:
    """One local shard on the host. On 0.10.2 an accelerator's or a 4-bit array's imports jax."""
    if jaxlib_arrays.can_join_shards():
        shape, first = sharding_of(array).shard_shape(array.aval.shape), _first(array, device)
        devices = devices_of(first)
        replicated = to_jaxlib(Sharding.replicated(len(shape), len(devices)), devices)
        return jaxlib_arrays.read_first_shard(first, shape, replicated)
    if device.platform == "cpu" and not jax_state.loaded_jax():
        try:
            return view(array, device)
        except XlaError:
            array.block_until_ready()  # Raises if it was the computation that failed.
    return jaxlib_arrays.read_shard_with_jax(array, device)


def view(array: Array, device: Device) -> Host:
    """One shard on a CPU, with no copy and none of XLA's threads. Its dtype must fill bytes."""
    from prejit.runtime.calls import dlpack

    capsule = jaxlib_arrays.export_dlpack(_first(array, device).block_until_ready())
    shape = sharding_of(array).shard_shape(array.aval.shape)
    return dlpack.read_capsule(capsule, shape, array.aval.dtype)


def _first(array: Array, device: Device) -> Array:
    """The same buffers with that of `device` first, which is the one that jaxlib exports."""
    devices = sorted(devices_of(array), key=lambda other: other is not device)
    return jaxlib_arrays.reorder_shards(array, _on(array, devices)) if devices[1:] else array


def _on(array: Array, devices: Sequence[Device]) -> JaxlibSharding:
    return to_jaxlib(sharding_of(array), devices, jaxlib_arrays.memory_of(array))
