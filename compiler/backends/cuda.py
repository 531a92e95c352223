"""NVIDIA GPUs: JAX's CUDA plugin, given a description of the chip in place of a device."""

import json
import os
from collections.abc import Sequence
from typing import Any

from prejit.compiler.adapter import xla
from prejit.compiler.backends.interface import Backend, find_file, install_command, version
from prejit.compiler.catalogue import Chip
from prejit.compiler.target import Target
from prejit.releases import TESTED
from prejit.runtime import platforms
from prejit.runtime.records import Options

AUTOTUNING_OPTION = "prejit_cuda_autotune_results"
"""The option that holds the text of XLA's autotuning results, as `prejit tune` records them."""
_RECORDED = "autotune.textproto"
_FUSION_AUTOTUNER = "xla_gpu_experimental_enable_fusion_autotuner"

# JAX loads the same library as `cuda` when it starts, and fails if that name is taken.
_PLUGIN = "prejit-cuda"
_LIBRARY = "jax_plugins/xla_cuda13/xla_cuda_plugin.so"
_EXTENSION = "jax_cuda13_plugin/cuda_plugin_extension.so"
_MOSAIC = "jax_cuda13_plugin/libmosaic_gpu_runtime.so"
_WHEEL_ROOT = "nvidia/cu13"
_TOOLS = ("bin/ptxas", "bin/nvlink", "nvvm/libdevice/libdevice.10.bc")

# Where XLA looks by default. It is relative, so the executable records no path of this machine.
_SDK = "cuda_sdk_lib"

# The least that the plugin runs on. Without them, XLA may assume a CUDA that has no graphs.
_VERSIONS = 'driver_version: "13.0.0" runtime_version: "13.0.0"'


class CudaBackend(Backend):
    """See `Backend`."""

    platform = platforms.CUDA
    loaders = ("jaxlib", "jax-cuda13-pjrt")
    tools = ("nvidia-cuda-nvcc", "nvidia-nvvm")
    # With no device to time tiles on, Triton would be given its smallest.
    defaults = (("xla_gpu_enable_triton_gemm", False),)

    def missing(self) -> str | None:
        """See `Backend`."""
        files = (_LIBRARY, _EXTENSION, *(f"{_WHEEL_ROOT}/{tool}" for tool in _TOOLS))
        if all(map(find_file, files)) and version("jax-cuda13-pjrt") == version("jaxlib"):
            return None
        plugin = f"jax-cuda13-plugin=={version('jaxlib')}"
        return install_command(self.platform, plugin, "nvidia-cuda-nvcc>=13.0.48,<14")

    def devices(self, target: Target) -> Sequence[Any]:
        """See `Backend`."""
        _plugin()
        return xla.plugin_devices(
            _PLUGIN,
            "",
            target_config=_describe(target.hardware),
            topology=f"1x{target.host_count}x{target.devices_per_host}",
        )

    def warm(self) -> None:
        """See `Backend`."""
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        _plugin()

    def prepare(self, target: Target, options: Options) -> Options:
        """Gathers the wheels' tools into one toolkit, and hides any other."""
        for tool in _TOOLS:
            link = os.path.join(_SDK, tool)
            os.makedirs(os.path.dirname(link), exist_ok=True)
            os.symlink(str(find_file(f"{_WHEEL_ROOT}/{tool}")), link)
        os.environ["PATH"] = os.path.abspath(os.path.join(_SDK, "bin"))
        os.environ["MOSAIC_GPU_RUNTIME_LIB_PATH"] = str(find_file(_MOSAIC))  # For Pallas kernels.
        chosen = dict(options)
        if results := chosen.pop(AUTOTUNING_OPTION, None):
            with open(_RECORDED, "w", encoding="utf-8") as file:
                file.write(str(results))
            chosen["xla_gpu_load_autotune_results_from"] = _RECORDED
        if version("jaxlib") in TESTED and not any("autotun" in name for name in chosen):
            # With nothing to time and no results, it compiles each fusion twice and changes none.
            chosen[_FUSION_AUTOTUNER] = False
        return tuple(chosen.items())

    def stand_in(self, name: str, typed: bool) -> bool:
        """See `Backend`. Names such as `__cudnn$fmhaSoftmax` are XLA's own."""
        return "$" not in name and xla.register_cuda_stand_in(_plugin(), name, typed)


def _plugin() -> xla.Plugin:
    return xla.load_plugin(_PLUGIN, str(find_file(_LIBRARY)))


def _describe(chip: Chip) -> str:
    """A chip's GpuTargetConfigProto, as text."""
    major, minor = chip.compute_capability or (0, 0)
    numbers = " ".join(f"{name}: {value}" for name, value in chip.description.items())
    capability = f"cuda_compute_capability {{ major: {major} minor: {minor} }}"
    return (
        f"gpu_device_info {{ {capability} {numbers} {_VERSIONS} }}"
        f' platform_name: "CUDA" device_description_str: {json.dumps(chip.device_kind)}'
    )


BACKEND = CudaBackend()
