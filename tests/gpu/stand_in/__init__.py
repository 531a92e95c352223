"""A stand-in for NVIDIA's driver and libraries, under which the real CUDA plugin runs.

It describes H100s. Their memory is the host's, so copies are real. Kernels and library routines
are recorded and not run: it shows what is launched and where, and nothing about values or speed.

| variable | meaning | default |
| --- | --- | --- |
| STAND_IN_LOG | The file that events are appended to | none |
| STAND_IN_GPUS | How many GPUs there are | 1 |
| STAND_IN_DRIVER | The driver's CUDA version, as 12040 for 12.4 | 13000 |
| STAND_IN_CUDNN | cuDNN's version, as 92302 for 9.23.2 | 99900 |
| STAND_IN_PEER_ACCESS | 0 if the GPUs cannot reach each other's memory | 1 |
| STAND_IN_BUSY | 1 if no context can be opened | 0 |
| STAND_IN_LAUNCHES_FAIL | 1 if every launch fails | 0 |
"""

import subprocess
from pathlib import Path

from prejit.runtime.devices import nvidia
from prejit.runtime.io import wheels

_ROUTINES = "cublas", "cudnn", "cufft", "cusolver", "cusparse", "nccl"
HERE = Path(__file__).parent
FLAGS = ["-std=gnu2x", "-O1", "-fPIC", "-Wall", "-Wextra", "-Werror"]

# jax starts its CUDA backend only if it finds the device's file. And its extensions load the CUDA
# runtime that lies beside them, unless one is loaded already.
_SITE = """
import ctypes, os.path, pathlib
exists = os.path.exists
os.path.exists = lambda path: path == "/dev/nvidia0" or exists(path)
for runtime in pathlib.Path(__file__).parent.glob("nvidia/*/lib/libcudart.so.*"):
    ctypes.CDLL(str(runtime))
"""


class StandIn:
    """Builds the stand-in in a folder, laid out as NVIDIA's wheels are, to be found before them."""

    def __init__(self, folder):
        self.folder = folder
        include = f"-isystem{Path(wheels.find_file('nvidia/cu13/include/cuda.h')).parent}"
        self._cc(include, "-c", *HERE.glob("*.c"))
        self._link("libcuda.so.1", folder, "devices.o", "streams.o")
        self._link("libnvidia-ml.so.1", folder, "libraries.o", "-l:libcuda.so.1")
        for cuda in nvidia.CUDAS:
            for library in map(cuda.library, ("cudart", "cupti", *_ROUTINES)):
                for file in library.files:
                    place = folder / "nvidia" / library.folder / "lib"
                    self._link(file, place, "libraries.o", "-l:libcuda.so.1")
        (folder / "sitecustomize.py").write_text(_SITE)

    def _cc(self, *arguments):
        subprocess.run(["cc", *FLAGS, *arguments], cwd=self.folder, check=True)

    def _link(self, name, place, *inputs):
        place.mkdir(parents=True, exist_ok=True)
        self._cc("-shared", "-L.", f"-Wl,-soname,{name},-Bsymbolic", *inputs, "-o", place / name)
