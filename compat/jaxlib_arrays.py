"""jaxlib's arrays, with their abstract values and shardings, in a process that may have no jax.

Most of jaxlib's own ways to get at one shard of an array import jax from C++, so they are avoided.
"""

import _imp
import functools
import importlib
import operator
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from prejit.compat.jax_state import loaded_jax
from prejit.compat.jaxlib_runtime import Array, ArrayType, Device, JaxlibSharding
from prejit.compat.names import private

Host = np.ndarray[Any, Any]
Shape = tuple[int, ...]

_jax = private("jaxlib._jax")
_hlo = private("jaxlib._hlo")
_REUSE = _jax.ArrayCopySemantics.REUSE_INPUT
_ZERO_COPY = _jax.HostBufferSemantics.ZERO_COPY
_own_aval = vars(ArrayType)["aval"]


def prepare_bare_arrays(members: Mapping[str, Any], for_jax: Callable[[Array], Array]) -> None:
    """Gives jaxlib the array methods and the flags that it expects of jax, unless jax is imported.

    Importing jax replaces them all. jax then gets the type of an earlier array through `for_jax`.
    """
    _imp.acquire_lock()  # Or another thread's `import jax` could be overwritten.
    try:
        if sys.modules.get("jax") or "__array__" in vars(ArrayType):
            return
        read_aval = property(functools.partial(_read_aval, for_jax))
        for name, member in {**members, "aval": read_aval}.items():
            setattr(ArrayType, name, member)
        config, jit = _jax.config.Config, _jax.jax_jit
        jit.set_enable_x64_state(config("enable_x64", True))
        jit.set_disable_jit_state(config("disable_jit", False))
        jit.set_post_hook_state(config("post_hook", None))
    finally:
        _imp.release_lock()


def _read_aval(for_jax: Callable[[Array], Array], array: Array) -> Any:
    """`array.aval`, until it is first read with jax imported. jaxlib's own then comes back.

    An array's aval cannot be replaced, so from then on jax converts those that are not its own.
    """
    found = _own_aval.__get__(array)
    if not sys.modules.get("jax"):
        return found
    loaded_jax()
    types = private("jax._src.core").pytype_aval_mappings
    typeof = types[ArrayType]
    if vars(ArrayType)["aval"] is not _own_aval:
        types[ArrayType] = lambda array: typeof(for_jax(array))
        ArrayType.aval = _own_aval
    return aval(**vars(found)) if type(found) is _Aval else found


class _Aval:
    """All that jaxlib asks of an abstract value. Once jax is loaded it passes for jax's own."""

    def __init__(self, shape: Shape, dtype: np.dtype[Any], weak_type: bool) -> None:
        self.shape, self.dtype, self.weak_type = shape, dtype, weak_type

    def __getattr__(self, name: str) -> Any:
        if not loaded_jax():
            raise AttributeError(name)
        return getattr(aval(self.shape, self.dtype, self.weak_type), name)


def aval(shape: Shape, dtype: np.dtype[Any], weak_type: bool = False) -> Any:
    """An abstract value: jax's own if that is loaded, so that jax can compute with the array."""
    if loaded_jax():
        return private("jax._src.core").ShapedArray(shape, dtype, weak_type)
    return _Aval(shape, dtype, weak_type)


def sharded_aval(abstract: Any, sharding: JaxlibSharding) -> Any:
    """The abstract value with its sharding, which on an Explicit mesh is part of the type."""
    if type(abstract) is _Aval:
        return abstract
    return private("jax._src.core").update_aval_with_sharding(abstract, sharding)


def predates_jax(array: Array) -> bool:
    """Whether an array was made before jax was imported."""
    return type(_own_aval.__get__(array)) is _Aval


def rewrap(array: Array, abstract: Any, sharding: JaxlibSharding) -> Array:
    """The same buffers under another abstract value and sharding."""
    return array._rewrap_with_aval_and_sharding(abstract, sharding)


def single_device_sharding(device: Device, memory: str) -> JaxlibSharding:
    """The whole array on one device. This needs jax."""
    return _jax.SingleDeviceSharding(device, memory_kind=memory or None)


def gspmd_sharding(
    devices: Sequence[Device],
    memory: str,
    order: Host | None = None,
    transposed_mesh: tuple[Shape, Sequence[int]] | None = None,
) -> JaxlibSharding:
    """A sharding that needs no jax.

    Args:
        devices: The device of each partition.
        memory: The memory kind, or "" for the default.
        order: The partitions that hold each tile, along its last axis. None replicates the array.
        transposed_mesh: The shape of a mesh and a permutation of its axes that give `order`.
    """
    hlo, copied = _hlo.HloSharding, [_hlo.OpSharding.Type.REPLICATED]
    if order is None:
        tiling = hlo.replicate()
    elif transposed_mesh:
        tiling = hlo.iota_tile(order.shape, *transposed_mesh, copied)
    else:
        tiling = hlo.subgroup_with_device_ordering(order, copied)
    return _jax.GSPMDSharding(list(devices), tiling, memory_kind=memory or None)


kind_of = operator.attrgetter("aval", "_sharding", "_pjrt_layout")
"""Equal for two arrays that have the same type, devices, sharding and layout."""

jaxlib_sharding_of = operator.attrgetter("_sharding")
layout_of = operator.attrgetter("_pjrt_layout")


def device_order(sharding: JaxlibSharding) -> tuple[Device, ...]:
    """The devices of a sharding, by partition."""
    return tuple(sharding._internal_device_list)


def devices_of(array: Array) -> tuple[Device, ...]:
    """The devices of an array, by partition."""
    return tuple(array._sharding._internal_device_list)


def memory_of(array: Array) -> str:
    """The memory kind of an array, or "" if it names none."""
    return array._sharding._memory_kind or ""


def tiling_of(array: Array) -> tuple[Sequence[int], Sequence[int]] | None:
    """The tiles along each dimension and their partitions, or None if the array is replicated."""
    own, rank = array._sharding, len(array.aval.shape)
    tiling = (
        own._hlo_sharding if type(own) is _jax.GSPMDSharding else own._to_xla_hlo_sharding(rank)
    )
    if tiling.is_replicated():
        return None
    return tiling.tile_assignment_dimensions()[:rank], tiling.tile_assignment_devices()


def shares_memory_space(array: Array, sharding: JaxlibSharding) -> bool:
    """Whether an array has the devices, in order, and the memory kind of a sharding."""
    own, devices = array._sharding, sharding._internal_device_list
    default = devices.default_memory_kind
    same_memory = (own._memory_kind or default) == (sharding._memory_kind or default)
    return bool(own._internal_device_list == devices and same_memory)


@functools.lru_cache(maxsize=4096)
def default_layout(device: Device, dtype: np.dtype[Any], shape: Shape) -> Any:
    """The layout that a device gives a shard unless it is told otherwise."""
    return device.client.get_default_layout(dtype, shape, device)


def assemble(
    abstract: Any, sharding: JaxlibSharding, shards: Sequence[Any], devices: Sequence[Device]
) -> Array:
    """Makes an array of a shard for each local device. A CPU shares aligned numpy memory."""
    # Committed, not copied, and 64-bit types kept. By keyword these would take microseconds.
    return _jax.batched_device_put(
        abstract, sharding, shards, devices, True, False, _ZERO_COPY, True
    )


def transfer(array: Array, sharding: JaxlibSharding) -> Array:
    """Copies each shard to the device at its position in `sharding`, without waiting for it."""
    devices = sharding._internal_device_list
    return _jax.batched_copy_array_to_devices_with_sharding(
        [array], [devices], [sharding], [_REUSE]
    )[0]


def join_shards(array: Array) -> Host | None:
    """The whole array on the host, where jaxlib can do that in one step."""
    join = getattr(array, "_to_np_array_did_copy", None)
    return (
        join()[0] if join and array._sharding._internal_device_list.is_fully_addressable else None
    )


def export_dlpack(array: Array, stream: int | None = None) -> Any:
    """A DLPack capsule for an array's first shard."""
    return _jax.buffer_to_dlpack_managed_tensor(array, stream=stream)


def reorder_shards(array: Array, sharding: JaxlibSharding) -> Array:
    """The same buffers, in the order of another sharding's devices."""
    return _jax.reorder_shards(array, sharding, _REUSE)


def can_join_shards() -> bool:
    """Whether `join_shards` works on this release."""
    return hasattr(ArrayType, "_to_np_array_did_copy")


def read_first_shard(array: Array, shape: Shape, replicated: JaxlibSharding) -> Host:
    """The first shard, which has that shape, on the host. This needs `can_join_shards`."""
    host: Host = rewrap(array, aval(shape, array.aval.dtype), replicated)._to_np_array_did_copy()[0]
    return host


def read_shard_with_jax(array: Array, device: Device) -> Host:
    """One local shard on the host. This imports jax."""
    importlib.import_module("jax")
    (own,) = (each for each in array._arrays if devices_of(each) == (device,))
    return np.asarray(own)
