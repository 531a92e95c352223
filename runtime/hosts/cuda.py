"""NVIDIA GPUs: asks the driver what is there before the plugin may claim any memory."""

import contextlib
import ctypes
import functools
import importlib.util
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from prejit.runtime import adapter, plugins
from prejit.runtime.errors import IncompatibleError
from prejit.runtime.records import Requirements

ELASTIC = False
XLA_NAME = "CUDA"

_PLUGIN, _KERNELS = "jax_plugins.xla_cuda13", "jax_cuda13_plugin"
_HANDLERS = (
    *(f"jaxlib.gpu_{name}" for name in ("solver", "linalg", "prng", "sparse", "rnn")),
    f"{_KERNELS}._math",
)
_COMPUTE_CAPABILITY = (75, 76)  # The driver's attributes for its major and minor number.

# NVIDIA's wheels put these where the dynamic loader does not look. Dependencies come first.
_WHEEL_LIBRARIES = {
    "nvidia.cu13": (
        "libcudart.so.13",
        "libnvJitLink.so.13",
        "libnvrtc.so.13",
        "libcublasLt.so.13",
        "libcublas.so.13",
        "libcupti.so.13",
        "libcusparse.so.12",
        "libcusolver.so.12",
        "libcufft.so.12",
    ),
    "nvidia.nccl": ("libnccl.so.2",),
    "nvidia.nvshmem": ("libnvshmem_host.so.3",),
    "nvidia.cudnn": ("libcudnn.so.9",),
}


class Gpu(NamedTuple):
    """A visible GPU."""

    name: str
    architecture: str


@functools.cache
def visible_gpus() -> tuple[Gpu, ...]:
    """What the driver reports, which honours `CUDA_VISIBLE_DEVICES`."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return ()
    number, device, name = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(256)
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(number)):
        return ()
    gpus = []
    for ordinal in range(number.value):
        driver.cuDeviceGet(ctypes.byref(device), ordinal)
        driver.cuDeviceGetName(name, len(name), device)
        architecture = "sm_"
        for attribute in _COMPUTE_CAPABILITY:
            driver.cuDeviceGetAttribute(ctypes.byref(number), attribute, device)
            architecture += str(number.value)
        gpus.append(Gpu(name.value.decode(), architecture))
    return tuple(gpus)


def obstacle(needs: Requirements, local_devices: int) -> str | None:
    """No GPU, another generation, or too few."""
    return compare(needs, local_devices, visible_gpus())


def compare(needs: Requirements, local_devices: int, gpus: Sequence[Gpu]) -> str | None:
    """Why those GPUs cannot run the code, if they cannot."""
    if not gpus:
        return "no NVIDIA GPU is visible"
    for gpu in gpus[:local_devices]:
        if gpu.architecture != needs.architecture.rstrip("af"):
            return (
                f"it is for {needs.chip} ({needs.architecture}), and this machine has "
                f"{gpu.name} ({gpu.architecture})"
            )
    if len(gpus) < local_devices:
        return f"it needs {local_devices} GPUs on each host, and {len(gpus)} are visible"
    return None


def fitness(needs: Requirements, local_devices: int) -> tuple[int, ...]:
    """The most GPUs, and then the very chip over another of its generation."""
    words = visible_gpus()[0].name.lower().replace("-", " ").split()
    return 1, local_devices, sum(part in words for part in needs.chip.split("-"))


def create_client(local_devices: int, cluster: Any) -> Any:
    """Loads NVIDIA's libraries and the plugin, as the plugin's own start-up does for jax."""
    place = {"node_id": cluster.process_id, "num_nodes": cluster.num_processes} if cluster else {}
    return plugins.plugin_client(plugins.CUDA_PLUGIN, {**load_plugin(), **place}, cluster)


@functools.cache
def load_plugin() -> dict[str, Any]:
    """Loads the plugin, which needs no GPU. Returns the options for its client."""
    plugin = _find(_PLUGIN, "xla_cuda_plugin.so")
    if plugin is None:
        raise IncompatibleError(
            f"The CUDA plugin is missing. Run: pip install 'jax[cuda13]=={adapter.VERSION}'"
        )
    for package, names in _WHEEL_LIBRARIES.items():
        for name in names:
            with contextlib.suppress(OSError):  # XLA names any that the code needs and lacks.
                ctypes.CDLL(_find(package, "lib", name) or name)
    if mosaic := _find(_KERNELS, "libmosaic_gpu_runtime.so"):  # Pallas kernels call into it.
        os.environ.setdefault("MOSAIC_GPU_RUNTIME_LIB_PATH", mosaic)
    return plugins.load_cuda_plugin(plugin, _KERNELS)


def provide_handlers(names: Sequence[str]) -> list[str]:
    """Registers cuSOLVER and the like. The plugin cannot list the user's: XLA checks those."""
    for library in _HANDLERS:
        offered = adapter.library_handlers(library, XLA_NAME)
        for name in offered.keys() & set(names):
            adapter.register_handler(name, offered[name][0], XLA_NAME, offered[name][1])
    if any("hybrid" in name for name in names):
        plugins.initialize_cuda_hybrids()
    return []


def _find(package: str, *parts: str) -> str | None:
    """A file in a package, found without importing it: the plugin's would import jax."""
    try:
        spec = importlib.util.find_spec(package)
    except ImportError:
        return None
    folders = spec.submodule_search_locations if spec else None
    paths = (os.path.join(folder, *parts) for folder in folders or ())
    return next(filter(os.path.exists, paths), None)
