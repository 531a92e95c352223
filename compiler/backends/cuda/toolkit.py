"""Finds the CUDA plugin, and the tools that it runs: NVIDIA's wheels, or a system's toolkit."""

import functools
import os
import re
import subprocess

from prejit.compiler.backends.interface import find_file, version
from prejit.runtime.devices.nvidia import CUDAS, Cuda

_PTXAS, _LIBDEVICE = "bin/ptxas", "nvvm/libdevice/libdevice.10.bc"
_TOOLS = (_PTXAS, _LIBDEVICE, "bin/nvlink")  # CUDA 12's wheel lacks the last, and XLA does without.


@functools.cache
def installed_cuda() -> Cuda:
    """The newest CUDA whose plugin is installed, or the newest of all if none is."""
    return next((cuda for cuda in CUDAS if find_file(cuda.plugin_file)), CUDAS[0])


def has_plugin(cuda: Cuda) -> bool:
    """Whether the plugin is whole, and of jaxlib's release."""
    files = cuda.plugin_file, f"{cuda.kernels}/cuda_plugin_extension.so"
    return all(map(find_file, files)) and version(cuda.plugin) == version("jaxlib")


@functools.cache
def tools(cuda: Cuda) -> dict[str, str]:
    """Each tool's path, by its place in a toolkit. Empty if there is no toolkit of this CUDA."""
    wheels = {tool: find_file(f"nvidia/{cuda.compiler_folder}/{tool}") for tool in _TOOLS}
    if wheels[_PTXAS] and wheels[_LIBDEVICE]:
        return {tool: path for tool, path in wheels.items() if path}
    for root in cuda.toolkits():
        paths = {tool: os.path.abspath(os.path.join(root, tool)) for tool in _TOOLS}
        found = {tool: path for tool, path in paths.items() if os.path.isfile(path)}
        whole = _PTXAS in found and _LIBDEVICE in found
        if whole and _release(found[_PTXAS]).startswith(f"{cuda.major}."):
            return found
    return {}


def compiler_release(cuda: Cuda) -> str:
    """The version of `ptxas`, wherever it comes from."""
    return _release(tools(cuda)[_PTXAS]) if tools(cuda) else ""


@functools.cache
def _release(ptxas: str) -> str:
    try:
        said = subprocess.run([ptxas, "--version"], capture_output=True, check=False).stdout
    except OSError:
        return ""
    return "".join(re.findall(r", V([\d.]+)", said.decode(errors="replace")))
