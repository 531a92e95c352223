"""XLA's options for one kernel. The compiler builds with them, and libtpu wants them at load."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from prejit.compat.names import private

_jax = private("jaxlib._jax")

EFFORT_OPTIONS = ("memory_fitting_level", "optimization_level")
EFFORT_LEVELS = {"O0": 9, "O1": 19, "O2": 29, "O3": 39}
MOST_TPU_PARAMETERS = 2000
"""Above this many, TPU code takes its parameters as one tuple."""


class Settings(NamedTuple):
    """How XLA is to compile a module.

    Attributes:
        shardy: Whether Shardy propagates shardings, or GSPMD.
        open_results: For each result, whether propagation may choose its sharding.
        tupled: Whether the machine code takes its parameters as one tuple.
        options: XLA's options.
    """

    shardy: bool
    open_results: tuple[bool, ...]
    tupled: bool
    options: tuple[tuple[str, Any], ...]


def on_devices(devices: Sequence[Any]) -> Any:
    """`CompileOptions` that put partition `i` on `devices[i]`, and say nothing else."""
    options = _jax.CompileOptions()
    options.num_partitions = len(devices)
    options.device_assignment = _jax.DeviceAssignment.create(np.array([[d.id for d in devices]]))
    options.executable_build_options.use_spmd_partitioning = len(devices) > 1
    return options


def in_full(devices: Sequence[Any], settings: Settings) -> Any:
    """The same, with all that a compilation takes."""
    options = on_devices(devices)
    options.parameter_is_tupled_arguments = settings.tupled
    options.profile_version = -1  # Never look for a recorded profile.
    build = options.executable_build_options
    build.use_shardy_partitioner = settings.shardy
    build.allow_spmd_sharding_propagation_to_output = list(settings.open_results)
    for name, value in settings.options:
        if name in EFFORT_OPTIONS:
            setattr(build, name, EFFORT_LEVELS[str(value)])
    options.env_option_overrides = [o for o in settings.options if o[0] not in EFFORT_OPTIONS]
    return options
