"""Runs kernels whose parameters or results are not in their device's default layout.

Only bundles of format 1 have them. Every array outside the kernel is in the default layout, so on a
CPU the elements are put in the other order by way of numpy. Elsewhere such a kernel is refused.
"""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from prejit.compat import jaxlib_arrays
from prejit.compat.jaxlib_arrays import Host
from prejit.compat.jaxlib_runtime import Array, Device
from prejit.runtime.calls.dtypes import numpy_dtype, type_text
from prejit.runtime.errors import IncompatibleError
from prejit.runtime.format.records import Kernel, Port
from prejit.runtime.pjrt import arrays
from prejit.runtime.pjrt.placing import Placement
from prejit.runtime.platforms import CPU

Launch = Callable[[Sequence[Array]], list[Array]]


def is_default(kernel: Kernel, device: Device) -> bool:
    """Whether the kernel takes and returns arrays as they are.

    Raises:
        IncompatibleError: It does not, and this is no CPU.
    """
    odd = [port for port in (*kernel.parameters, *kernel.results) if _order(port, device)]
    if odd and device.platform != CPU:
        raise IncompatibleError(
            f"The code for {kernel.target} has a {type_text(odd[0].dtype, odd[0].shape)} in the "
            f"layout {odd[0].layout}, which is not the device's own. Build it again from source."
        )
    return not odd


def converting(
    launch: Launch, kernel: Kernel, operands: Sequence[Placement], results: Sequence[Placement]
) -> Launch:
    """`launch`, for arrays in the default layout. It waits for those that it converts."""
    device = (*operands, *results)[0].devices[0]
    inward = [
        functools.partial(_to_memory_order, order=order) if order else None
        for order in (_order(port, device) for port in kernel.parameters)
    ]
    outward = [np.ascontiguousarray if _order(port, device) else None for port in kernel.results]

    def run(given: Sequence[Array]) -> list[Array]:
        returned = launch(list(map(_convert, given, inward, operands)))
        return list(map(_convert, returned, outward, results))

    return run


def _order(port: Port, device: Device) -> tuple[int, ...] | None:
    """A port's dimensions from major to minor, or None if that is the default."""
    if len(port.shape) < 2 or not port.layout:
        return None
    order = _major_to_minor(port.layout)
    if device.platform == CPU:
        return None if order == tuple(range(len(order))) else order
    shape = port.sharding.shard_shape(port.shape)
    default = jaxlib_arrays.default_layout(device, numpy_dtype(port.dtype), shape)
    return None if order == _major_to_minor(str(default)) else order


@functools.cache
def _major_to_minor(layout: str) -> tuple[int, ...]:
    return tuple(map(int, reversed(layout.strip("{}").partition(":")[0].split(","))))


def _to_memory_order(shard: Host, order: Sequence[int]) -> Host:
    """A row-major array with the bytes that `shard` has in that layout."""
    return np.ascontiguousarray(shard.transpose(order)).reshape(shard.shape)


def _convert(array: Array, change: Callable[[Host], Host] | None, placement: Placement) -> Array:
    if change is None:
        return array
    shards = arrays.local_shards(array)
    data, devices = [change(shard.data) for shard in shards], [shard.device for shard in shards]
    return jaxlib_arrays.assemble(array.aval, placement.jaxlib_sharding, data, devices)
