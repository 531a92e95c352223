"""The runtime's private calls for accelerators: loading their plugins, and loading machine code."""

import functools
import importlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from prejit.runtime import adapter
from prejit.runtime.adapter import Client, Device, Executable

_jax: Any = importlib.import_module("jaxlib._jax")

CUDA_PLUGIN = "prejit-cuda-runtime"
"""Not `cuda`: jax loads the same library under that name as it starts, and fails if it is taken."""


def load_plugin(platform: str, library: str) -> Any:
    """Loads a PJRT plugin and returns its C API, or None if it was loaded before."""
    return None if _jax.pjrt_plugin_loaded(platform) else _jax.load_pjrt_plugin(platform, library)


def plugin_client(platform: str, options: Mapping[str, Any], cluster: Any = None) -> Client:
    """Makes a client of a loaded plugin."""
    if not _jax.pjrt_plugin_initialized(platform):
        _jax.initialize_pjrt_plugin(platform)
    return _jax.get_c_api_client(platform, options, cluster and cluster.client)


def load_cuda_plugin(library: str, package: str) -> dict[str, Any]:
    """Loads the CUDA plugin with its own handlers, and returns the options for its client."""
    xla_client = importlib.import_module("jaxlib.xla_client")
    if (api := load_plugin(CUDA_PLUGIN, library)) is not None:
        extension = importlib.import_module(f"{package}.cuda_plugin_extension")
        xla_client.register_custom_type_handler(
            "CUDA", functools.partial(extension.register_custom_type, api)
        )
        xla_client.register_custom_call_handler(
            "CUDA", functools.partial(extension.register_custom_call_target, api)
        )
        for name, type_id in extension.ffi_types().items():
            xla_client.register_custom_type(name, type_id, platform="CUDA")
        for name, handler in extension.ffi_handlers().items():
            adapter.register_handler(name, handler, "CUDA")
    return dict(xla_client.generate_pjrt_gpu_plugin_options())


def initialize_cuda_hybrids() -> None:
    """The same for the CUDA handlers that do part of their work on the host."""
    importlib.import_module("jaxlib.gpu_solver").initialize_hybrid_kernels()


def load_executable(code: bytes, devices: Sequence[Device], parameters: int) -> Executable:
    """Loads machine code that has so many parameters, with partition `i` on `devices[i]`."""
    options = _jax.CompileOptions()  # These replace the options that it was compiled with.
    options.parameter_is_tupled_arguments = devices[0].platform == "tpu" and parameters > 2000
    options.num_partitions = len(devices)
    options.executable_build_options.use_spmd_partitioning = len(devices) > 1
    options.device_assignment = _jax.DeviceAssignment.create(np.array([[d.id for d in devices]]))
    return devices[0].client.deserialize_executable(code, _jax.DeviceList(tuple(devices)), options)
