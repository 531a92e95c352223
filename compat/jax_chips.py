"""Shows Pallas the target's chip, whichever mesh the user's code has put in force.

A mesh of this machine's devices carries this machine's chip, and Pallas writes its kernels for the
chip of the current mesh. The mesh cannot be swapped for another, since JAX compares meshes by
identity. So while a program is traced, the attribute answers differently, on that thread alone.
"""

import contextlib
import contextvars
import os
import sys
import threading
from collections.abc import Iterator
from typing import Any

import jax
from jax.sharding import AbstractDevice, AbstractMesh

_NAME = "abstract_device"
# These copy, compare and store meshes, and have to see them as they are.
_BOOKKEEPING = tuple(
    os.path.join(os.path.dirname(jax.__file__), "_src", name)
    for name in ("mesh.py", "stages.py", "export")
)

_chip: contextvars.ContextVar[AbstractDevice | None] = contextvars.ContextVar("chip", default=None)
_lock = threading.RLock()


@contextlib.contextmanager
def shown_on_every_mesh(chip: AbstractDevice) -> Iterator[None]:
    """Makes `chip` the `abstract_device` of any mesh that this thread's code looks at."""
    with _lock, contextlib.ExitStack() as undo:
        undo.callback(_chip.reset, _chip.set(chip))
        if _NAME not in vars(AbstractMesh):
            setattr(AbstractMesh, _NAME, property(_read, _write))
            undo.callback(delattr, AbstractMesh, _NAME)
        yield


def _read(mesh: AbstractMesh) -> Any:
    chip = _chip.get()
    if chip is None or sys._getframe(1).f_code.co_filename.startswith(_BOOKKEEPING):
        return vars(mesh)[_NAME]
    return chip


def _write(mesh: AbstractMesh, value: Any) -> None:
    vars(mesh)[_NAME] = value
