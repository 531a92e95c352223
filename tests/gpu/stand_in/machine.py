"""Runs Python on the stand-in, and reads what happened there."""

import os
import textwrap
from typing import NamedTuple

from prejit.runtime.devices import nvidia
from tests.support import process

# What every script starts with.
PRELUDE = """
import os, sys, warnings
import numpy as np
from prejit import runtime

def mark(name):
    with open(os.environ["STAND_IN_LOG"], "a") as log:
        print(-1, "mark", name, sep="\\t", file=log)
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


class Machine:
    """A machine with the stand-in's GPUs, whose processes run in one folder."""

    def __init__(self, stand_in, folder):
        self.stand_in, self.folder = stand_in, folder

    def environment(self, without=(), path=(), **settings):
        """The variables of a process that lacks the libraries `without`. See `StandIn`."""
        lacking = self.folder / "-".join(["without", *without])
        for cuda in nvidia.CUDAS:
            for library in map(cuda.library, without):
                (place := lacking / "nvidia" / library.folder / "lib").mkdir(
                    exist_ok=True, parents=True
                )
                for file in library.files:
                    (place / file).touch()  # It does not load, and hides any other.
        paths = lacking, self.stand_in.folder, *path, process.environment()["PYTHONPATH"]
        return {
            "CUDA_VISIBLE_DEVICES": None,
            "JAX_PLATFORMS": "cuda,cpu",
            "LD_LIBRARY_PATH": str(self.stand_in.folder),
            "PREJIT_CACHE": "off",
            "PYTHONPATH": os.pathsep.join(map(str, paths)),
            "STAND_IN_LOG": str(self.folder / "stand-in.log"),
            **{f"STAND_IN_{name.upper()}": str(value) for name, value in settings.items()},
        }

    def python(self, script, *arguments, **settings):
        """Runs a script after `PRELUDE`. Returns the process and its events."""
        script, variables = PRELUDE + textwrap.dedent(script), self.environment(**settings)
        return process.python(script, *arguments, env=variables, cwd=self.folder), self.events()

    def events(self):
        """Takes what has been logged."""
        path = self.folder / "stand-in.log"
        rows = [line.split("\t") for line in path.read_text().splitlines()] if path.exists() else []
        path.unlink(missing_ok=True)
        return Log(Event(int(gpu), kind, detail) for gpu, kind, detail in rows)
