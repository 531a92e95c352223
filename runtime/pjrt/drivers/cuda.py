"""NVIDIA GPUs: checks the driver and the libraries first, since XLA crashes without them."""

import os
from collections.abc import Sequence
from typing import Any

from prejit.compat import jax_state, jaxlib_handlers, jaxlib_plugins, jaxlib_runtime, releases
from prejit.compat.jaxlib_runtime import Client, Device
from prejit.runtime.cluster import cluster
from prejit.runtime.devices import gpus, nvidia
from prejit.runtime.devices.gpus import Gpu, visible_gpus
from prejit.runtime.errors import IncompatibleError
from prejit.runtime.format.records import Requirements
from prejit.runtime.io import wheels
from prejit.runtime.pjrt import arrays, clients, forks
from prejit.runtime.platforms import CUDA

ELASTIC = False
XLA_NAME = "CUDA"

# XLA looks for these as its first client starts, and never again.
_PROBED = ("cudnn",)

_loaded: list[nvidia.Cuda] = []
_ALL: tuple[int, ...] = ()
_clients: dict[tuple[int, ...], Client] = {}
"""By the GPUs that each has opened, or under `_ALL` if it has all that jax would."""


def obstacle(needs: Requirements, local_devices: int) -> str | None:
    """Why it cannot run: no GPU, another generation, too few, or a driver that is too old."""
    allowed = jaxlib_plugins.options_from_jax(CUDA).get("visible_devices")
    usable = [gpu for at, gpu in enumerate(visible_gpus()) if allowed is None or at in allowed]
    return compare(needs, local_devices, usable) or _old_driver(_cuda_of(needs))


def compare(needs: Requirements, local_devices: int, gpus: Sequence[Gpu]) -> str | None:
    """Why those GPUs cannot run the code, if they cannot."""
    if not gpus:
        return "no NVIDIA GPU is visible"
    fitting = [gpu for gpu in gpus if gpu.architecture == needs.architecture.rstrip("af")]
    if len(fitting) < min(local_devices, len(gpus)):
        other = next(gpu for gpu in gpus if gpu not in fitting)
        return (
            f"it is for {needs.chip} ({needs.architecture}), and this machine has "
            f"{other.name} ({other.architecture})"
        )
    if len(gpus) < local_devices:
        return f"it needs {local_devices} GPUs on each host, and {len(gpus)} are visible"
    return None


def _cuda_of(needs: Requirements) -> nvidia.Cuda:
    packages = dict(needs.versions)
    return next((cuda for cuda in nvidia.CUDAS if cuda.plugin in packages), nvidia.CUDAS[0])


def _old_driver(cuda: nvidia.Cuda) -> str | None:
    if (found := gpus.cuda_version()) >= (cuda.major, cuda.least):
        return None
    reason = (
        f"it needs CUDA {cuda.major}.{cuda.least}, and this driver has CUDA {found[0]}.{found[1]}. "
        f"Install NVIDIA's driver {cuda.driver} or later"
    )
    if older := next((c for c in nvidia.CUDAS if found >= (c.major, c.least)), None):
        reason += (
            f", or run `pip uninstall jax-cuda{cuda.major}-plugin {cuda.plugin}`, "
            f"`pip install 'jax[cuda{older.major}]=={jaxlib_runtime.VERSION}'` and `prejit rebuild`"
        )
    return reason


def fitness(needs: Requirements, local_devices: int) -> tuple[int, ...]:
    """Prefers the most GPUs, and then this exact chip to another of its generation."""
    words = visible_gpus()[0].name.lower().replace("-", " ").split()
    return 1, local_devices, sum(1 if part in words else -1 for part in needs.chip.split("-"))


def is_present() -> bool:
    """Whether the driver shows a GPU."""
    return bool(visible_gpus())


def load_software(needs: Requirements) -> None:
    """Loads the plugin and the libraries that the code calls. The others would take seconds."""
    cuda = _cuda_of(needs)
    complete = "cudart" in needs.libraries
    for wanted in (*needs.libraries, *([] if complete else _likely_libraries(needs))):
        name, _, version = wanted.partition("==")
        library = cuda.library(name)
        try:
            loaded = cuda.load(name)
        except OSError as error:
            install = f"'jax[cuda{cuda.major}]=={jaxlib_runtime.VERSION}'"
            install += f" '{library.wheel}=={version}.*'" if version else ""
            raise IncompatibleError(
                f"it calls {library.title}, which does not load ({error}). "
                f"Run `pip install {install}`"
            ) from None
        if version and (found := nvidia.cudnn_version(loaded)) != version:
            raise IncompatibleError(
                f"it holds plans of {library.title} {version}, and this machine has {found}. "
                f"Run `pip install '{library.wheel}=={version}.*'`"
            )
    if not complete:
        for name in nvidia.LIBRARIES:
            cuda.has(name)
    load_plugin(cuda)


def _likely_libraries(needs: Requirements) -> list[str]:
    """The libraries that nearly all code calls, for a bundle too old to list its own."""
    called = [name for handler in needs.handlers for name in nvidia.libraries_of(handler)]
    return ["cudart", "cublas", *called, *["nccl"] * (needs.devices > 1)]


def load_plugin(cuda: nvidia.Cuda = nvidia.CUDAS[0]) -> dict[str, Any]:
    """Loads the plugin, which needs no GPU. Returns the options for its client."""
    with forks.postponed:
        if not _loaded:
            _load_plugin(cuda)
            _loaded.append(cuda)
    if _loaded != [cuda]:
        raise IncompatibleError(
            f"it is for CUDA {cuda.major}, and this process has loaded CUDA {_loaded[0].major}. "
            "Load it in another process"
        )
    return jaxlib_plugins.cuda_options()


def _load_plugin(cuda: nvidia.Cuda) -> None:
    if (plugin := wheels.find_file(cuda.plugin_file)) is None:
        raise IncompatibleError(
            "the CUDA plugin is missing. "
            f"Run `pip install 'jax[cuda{cuda.major}]=={jaxlib_runtime.VERSION}'`"
        )
    for name in ("cudart", *_PROBED):
        cuda.has(name)
    if mosaic := wheels.find_file(f"{cuda.kernels}/libmosaic_gpu_runtime.so"):
        os.environ.setdefault("MOSAIC_GPU_RUNTIME_LIB_PATH", mosaic)  # Pallas kernels call it.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "1")  # As jax does. The plugin has its own log.
    jaxlib_plugins.load_cuda_plugin(plugin, cuda.kernels)


def partial_devices(ids: Sequence[int]) -> list[Device] | None:
    """Opens no more GPUs than needed, since a context takes memory even on an idle one.

    Beside jax or other hosts, the GPUs are those that jax would open.
    """
    forks.check_usable()
    if jax_state.loaded_jax() or cluster.current() or max(ids) >= len(visible_gpus()):
        return None
    # XLA keeps NCCL's communicators by device id for the whole process, and a client numbers its
    # devices from 0. So one that may run collectives starts at the first GPU.
    ordinals = tuple(ids if len(ids) == 1 else range(max(ids) + 1))
    clients.prepare_for_jax()
    with forks.postponed:
        if _ALL in _clients or not releases.can("open some GPUs"):
            return None
        client = next((c for opened, c in _clients.items() if set(ids) <= set(opened)), None)
        if client is None and _clients and not releases.can("open more GPUs later"):
            raise IncompatibleError(
                f"this process has opened only the GPUs {list(*_clients)}, and jaxlib "
                f"{jaxlib_runtime.VERSION} cannot open others. "
                "Load first the bundle that needs the most, "
                f"or import jax first, or use jax {releases.first_to('open more GPUs later')}"
            )
        if client is None and len(ordinals) == len(visible_gpus()):
            return None
        if client is None:
            options: dict[str, Any] = {"visible_devices": list(ordinals)}
            if releases.can("open more GPUs later") and not os.environ.get(
                "XLA_PYTHON_CLIENT_PREALLOCATE"
            ):
                options["preallocate"] = False  # jax, or a larger bundle, may open these GPUs too.
            client = _clients[ordinals] = forks.watch(_open(options))
        if forks.is_inherited(client):
            raise forks.refusal("its cuda devices")
    if not releases.can("open more GPUs later"):
        clients.client(CUDA, len(ids))  # It is the only client there can be, so jax is to share it.
    by_ordinal = {device.local_hardware_id: device for device in client.local_devices()}
    return [by_ordinal[ordinal] for ordinal in ids]


def create_client(local_devices: int, cluster: Any) -> Client:
    """The client that is shared with jax."""
    if _clients and not releases.can("open more GPUs later"):
        return next(iter(_clients.values()))
    place = {"node_id": cluster.process_id, "num_nodes": cluster.num_processes} if cluster else {}
    _clients[_ALL] = _open({**jaxlib_plugins.options_from_jax(CUDA), **place}, cluster)
    return _clients[_ALL]


def _open(options: dict[str, Any], cluster: Any = None) -> Client:
    advice = "See with nvidia-smi whether other processes have taken the GPUs or their memory"
    usual = load_plugin(*_loaded)
    return jaxlib_plugins.plugin_client(
        jaxlib_plugins.CUDA_PLUGIN, usual | options, cluster, advice
    )


def misfit(needs: Requirements, devices: Sequence[Device]) -> str | None:
    """A GPU of another generation among those chosen, or no way from one to another's memory."""
    ordinals = [device.local_hardware_id for device in devices if arrays.is_local(device)]
    if why := compare(needs, len(ordinals), [visible_gpus()[ordinal] for ordinal in ordinals]):
        return f"{why}. Choose the GPUs with CUDA_VISIBLE_DEVICES"
    if nvidia.PEER_ACCESS in needs.features and not gpus.are_peers(ordinals):
        return (
            "its collectives use the memory of other GPUs, which these cannot reach. Build it with "
            "the option prejit_cuda_nvlink=false"
        )
    return None


def provide_handlers(names: Sequence[str]) -> list[str]:
    """Registers cuSOLVER and the like. The plugin cannot list the user's: XLA checks those."""
    for library in (
        *jaxlib_handlers.CUDA_LIBRARIES,
        *(f"{cuda.kernels}._math" for cuda in _loaded),
    ):
        offered = jaxlib_handlers.library_handlers(library, XLA_NAME)
        for name in offered.keys() & set(names):
            jaxlib_handlers.register_handler(name, offered[name][0], XLA_NAME, offered[name][1])
    if any("hybrid" in name for name in names):
        jaxlib_plugins.initialize_cuda_hybrids()
    return []
