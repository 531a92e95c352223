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

import os
import subprocess
from pathlib import Path
from typing import NamedTuple

from prejit.runtime import nvidia, wheels
from tests.support import process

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


class Event(NamedTuple):
    """`kind` is context, load, launch, upload, download or copy, or a test's own mark."""

    gpu: int
    kind: str
    detail: str


class Log(list):
    """Events, in the order in which they happened."""

    def details(self, kind, gpu=None):
        return [e.detail for e in self if e.kind == kind and gpu in (None, e.gpu)]

    def gpus(self, kind):
        return {event.gpu for event in self if event.kind == kind}

    def sizes(self, kind, gpu=None):
        """The bytes of each copy of a kind."""
        return sorted(map(int, self.details(kind, gpu)))

    def after(self, mark):
        """What happened between a mark and the next."""
        rest = self[self.index(Event(-1, "mark", mark)) + 1 :]
        return Log(rest[: next((at for at, e in enumerate(rest) if e.kind == "mark"), len(rest))])


class StandIn:
    """Builds the stand-in in a folder, laid out as NVIDIA's wheels are, to be found before them."""

    def __init__(self, folder):
        self.folder = folder
        headers = (wheels.find_file(f"nvidia/{n}/include/cuda.h") for n in ("cu13", "cuda_runtime"))
        include = f"-isystem{Path(next(filter(None, headers))).parent}"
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

    def environment(self, folder, without=(), **settings):
        """The variables of a process that logs into `folder`, and lacks the libraries `without`."""
        for cuda in nvidia.CUDAS:
            for library in map(cuda.library, without):
                place = folder / "lacking/nvidia" / library.folder / "lib"
                place.mkdir(parents=True, exist_ok=True)
                for file in library.files:
                    (place / file).touch()  # It does not load, and hides any other.
        paths = folder / "lacking", self.folder, process.environment()["PYTHONPATH"]
        return {
            "CUDA_VISIBLE_DEVICES": None,
            "JAX_PLATFORMS": "cuda,cpu",
            "LD_LIBRARY_PATH": str(self.folder),
            "PYTHONPATH": os.pathsep.join(map(str, paths)),
            "STAND_IN_LOG": str(folder / "stand-in.log"),
            **{f"STAND_IN_{name.upper()}": str(value) for name, value in settings.items()},
        }


_ROUTINES = "cublas", "cudnn", "cufft", "cusolver", "cusparse", "nccl"


def read_log(folder):
    """Takes the events that processes have logged into a folder."""
    path = folder / "stand-in.log"
    rows = (line.split("\t") for line in path.read_text().splitlines()) if path.exists() else ()
    log = Log(Event(int(gpu), kind, detail) for gpu, kind, detail in rows)
    path.unlink(missing_ok=True)
    return log
