"""Describes a chip to XLA as the CUDA plugin describes a live GPU, to get the same code."""

import json
from collections.abc import Iterator

from prejit.compat import releases
from prejit.compiler.target.catalogue import Chip
from prejit.runtime.devices.nvidia import Cuda

# The catalogue's groups of element types, as the numbers of XLA's PrimitiveType.
_TYPES = {
    "int8": (2, 6),
    "int32": (4, 8),
    "float4": (32,),
    "float8": (19, 20, 23, 24, 25, 28, 29, 33, 35, 36),
    "half": (10, 16),
    "float32": (11,),
    "float64": (12,),
}
_MATRIX_UNITS = 4

_LIMITS = (
    "collective_memory_granularity",
    "max_blocks_per_multiprocessor",
    "mem_clock_ghz",
    "reserved_shared_memory_per_block",
)

# The CUB inside the plugin. XLA looks up a sort's scratch space by this and by the chip's name.
_CUB = "3.1.2"


def describe(chip: Chip, cuda: Cuda, *, nvlink: bool = True, cudnn: str = "") -> str:
    """A chip's `GpuTargetConfigProto`, as text.

    Args:
        chip: A GPU.
        cuda: The driver is said to be the oldest that the runtime will accept.
        nvlink: False to leave out the chip's links, and with them the collectives that need them.
        cudnn: The version of cuDNN, if there is one.
    """
    major, minor = chip.compute_capability or (0, 0)
    numbers = dict(chip.description)
    links = numbers.pop("active_links")
    if not releases.can("describe a GPU's limits"):
        numbers = {name: value for name, value in numbers.items() if name not in _LIMITS}
    least = f"{cuda.major}.{cuda.least}.0"
    texts = {"name": chip.device_kind, "driver_version": least, "runtime_version": least}
    texts |= {"cub_version": _CUB, "dnn_version": cudnn or "0.0.0"}
    # Code such as sm_90a runs on no later generation, but then the runtime allows none anyway.
    extension = "ACCELERATED_FEATURES" if major >= 9 else "NONE"
    capability = f"major: {major} minor: {minor} feature_extension: {extension}"
    fields = [
        f"cuda_compute_capability {{ {capability} }}",
        f"device_interconnect_info {{ active_links: {links if nvlink else 0} }}",
        *(f"{name}: {json.dumps(value)}" for name, value in (numbers | texts).items()),
        *_units(chip),
    ]
    return (
        f'gpu_device_info {{ {" ".join(fields)} }} platform_name: "CUDA" '
        f"device_description_str: {json.dumps(chip.device_kind)}"
    )


def _units(chip: Chip) -> Iterator[str]:
    """The rates that XLA's cost model uses.

    `units.scalar` has, for each group of types, the units in a core and the operations of each in
    a clock. `units.matrix` has only the second. But for float64, matrix units run at a fraction of
    the core's clock, `units.matrix_clock`.
    """
    clock = chip.description["clock_rate_ghz"]
    slowed = clock * chip.units.get("matrix_clock", 1)
    scalar = {group: (clock, *rate) for group, rate in chip.units.get("scalar", {}).items()}
    matrix = {
        group: (clock if group == "float64" else slowed, _MATRIX_UNITS, operations)
        for group, operations in chip.units.get("matrix", {}).items()
    }
    for kind, rates in ("scalar", scalar), ("matrix", matrix):
        entries = [
            f"rate_infos {{ key: {number} value {{ clock_rate_ghz: {ghz} units_per_core: {units} "
            f"ops_per_clock: {operations} }} }}"
            for group, (ghz, units, operations) in rates.items()
            for number in _TYPES[group]
        ]
        if entries:
            yield f"{kind}_unit_description {{ {' '.join(entries)} }}"
