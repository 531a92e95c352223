"""Which releases of JAX prejit takes, and what each can do. No other file tests a version."""

import functools
import re
from typing import Literal

TESTED = ("0.12.2", "0.12.1", "0.11.2", "0.10.2")
OLDEST, NEXT = "0.10.2", "0.13"
"""prejit takes the releases from the first up to the second, as pyproject.toml says."""

Ability = Literal[
    "check results without jax",
    "describe a CPU",
    "describe a GPU's limits",
    "notice a donated argument",
    "open some GPUs",
    "open more GPUs later",
    "plan cuDNN without a GPU",
    "return a comparison",
    "size CUB without a GPU",
]

_SINCE: dict[Ability, str] = {
    # Before this, a launch checks each result by making an array of every shard, which imports jax.
    "check results without jax": "0.11.0",
    # A CPU can be a compile-only device. Before this, only the live one compiles.
    "describe a CPU": "0.11.2",
    # The description of a chip takes the fields that cuDNN's planner reads.
    "describe a GPU's limits": "0.11.2",
    # The dispatcher hands back a call with a deleted array. Before this it runs it, and may crash.
    "notice a donated argument": "0.11.0",
    # XLA keeps a process to the GPUs of its first client. Programs written for 0.10.2 count on
    # having them all.
    "open some GPUs": "0.11.0",
    "open more GPUs later": "0.12.1",
    # Before these, XLA asks the CUDA runtime for the current device on the way.
    "plan cuDNN without a GPU": "0.12.1",
    "size CUB without a GPU": "0.12.1",
    # Before this, a CPU sort's comparator takes six arguments and writes through the first.
    "return a comparison": "0.12.1",
}


def installed() -> str:
    """The version of jaxlib. Only this imports it: native libraries run without."""
    import jaxlib

    return str(jaxlib.__version__)


@functools.cache
def can(ability: Ability) -> bool:
    """Whether the installed jaxlib has an ability."""
    return numbers(installed()) >= numbers(_SINCE[ability])


def first_to(ability: Ability) -> str:
    """The oldest release that is known to have an ability."""
    return _SINCE[ability]


def is_tested() -> bool:
    """Whether prejit was tested with this jaxlib. Shortcuts that rely on XLA's insides need it."""
    return installed() in TESTED


def is_supported() -> bool:
    """Whether this jaxlib is in the range that prejit declares."""
    return numbers(OLDEST) <= numbers(installed()) < numbers(NEXT)


def numbers(version: str) -> tuple[int, ...]:
    """A version in a form that can be compared."""
    return tuple(map(int, re.findall(r"\d+", version)[:3]))
