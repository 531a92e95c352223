"""Asks NVIDIA's driver what is there. That opens no context, and so claims no memory."""

import ctypes
import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

_COMPUTE_CAPABILITY = (75, 76)  # The driver's attributes for its major and minor number.


class Gpu(NamedTuple):
    """A visible GPU."""

    name: str
    architecture: str


@functools.cache
def _driver() -> ctypes.CDLL | None:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    return None if driver.cuInit(0) else driver


def _ask(function: str, *arguments: int) -> int:
    """Calls a function that answers through its first argument. 0 if it fails."""
    answer, driver = ctypes.c_int(), _driver()
    failed = not driver or driver[function](ctypes.byref(answer), *arguments)
    return 0 if failed else answer.value


@functools.cache
def visible_gpus() -> tuple[Gpu, ...]:
    """The GPUs by their ordinals, which follow `CUDA_VISIBLE_DEVICES`."""
    gpus, name, driver = [], ctypes.create_string_buffer(256), _driver()
    for ordinal in range(_ask("cuDeviceGetCount")):
        assert driver is not None
        driver.cuDeviceGetName(name, len(name), device := _ask("cuDeviceGet", ordinal))
        major, minor = (_ask("cuDeviceGetAttribute", each, device) for each in _COMPUTE_CAPABILITY)
        gpus.append(Gpu(name.value.decode(), f"sm_{major}{minor}"))
    return tuple(gpus)


def cuda_version() -> tuple[int, int]:
    """The newest CUDA that the driver runs."""
    number = _ask("cuDriverGetVersion")
    return number // 1000, number % 1000 // 10


def are_peers(ordinals: Sequence[int]) -> bool:
    """Whether each of these GPUs can read and write the memory of every other."""
    devices = [_ask("cuDeviceGet", ordinal) for ordinal in ordinals]
    return all(_ask("cuDeviceCanAccessPeer", *pair) for pair in itertools.permutations(devices, 2))
