"""Which releases of JAX prejit takes, what each can do, and what happens on any other."""

import importlib
import re
import warnings
from collections.abc import Mapping
from typing import Literal

from prejit.errors import Error

TESTED = ("0.12.2", "0.12.1", "0.11.2", "0.10.2")
OLDEST, NEXT = "0.10.2", "0.13"
"""prejit takes the releases from the first up to the second, as pyproject.toml says."""

Ability = Literal[
    "describe a GPU's limits",
    "open some GPUs",
    "open more GPUs later",
    "plan cuDNN without a GPU",
    "size CUB without a GPU",
]

_SINCE: dict[Ability, str] = {
    # The description of a chip takes the fields that cuDNN's planner reads.
    "describe a GPU's limits": "0.11.2",
    # XLA keeps a process to the GPUs of its first client. Programs written for 0.10.2 count on
    # having them all.
    "open some GPUs": "0.11.0",
    "open more GPUs later": "0.12.1",
    # Before these, XLA asks the CUDA runtime for the current device on the way.
    "plan cuDNN without a GPU": "0.12.1",
    "size CUB without a GPU": "0.12.1",
}


def can(version: str, ability: Ability) -> bool:
    """Whether a release of jaxlib has an ability."""
    return numbers(version) >= numbers(_SINCE[ability])


def first_to(ability: Ability) -> str:
    """The oldest release that is known to have an ability."""
    return _SINCE[ability]


def check_release(
    package: str, version: str, private: Mapping[str, str], error: type[Error]
) -> None:
    """Raises `error` if an untested release lacks a name that is used. Warns if it is out of range.

    Args:
        package: `jax` or `jaxlib`.
        version: Its version.
        private: For each module, the dotted names that are used, with spaces between them.
        error: What to raise.
    """
    if version in TESTED:
        return
    remedy = f"Run pip install 'jax>={OLDEST},<{NEXT}' --upgrade"
    if missing := missing_names(private):
        raise error(
            f"prejit cannot use {package} {version}, which has no {', '.join(missing)}. "
            f"{remedy}, or upgrade prejit."
        )
    if not numbers(OLDEST) <= numbers(version) < numbers(NEXT):
        warnings.warn(
            f"prejit has not been tested with {package} {version}. {remedy} if anything is amiss.",
            stacklevel=2,
        )


def missing_names(private: Mapping[str, str]) -> list[str]:
    """Those of the names that do not exist."""
    missing = []
    for module, names in private.items():
        for name in names.split():
            try:
                found = importlib.import_module(module)
                for part in name.split("."):
                    found = getattr(found, part)
            except (ImportError, AttributeError):
                missing.append(f"{module}.{name}")
    return missing


def numbers(version: str) -> tuple[int, ...]:
    """A version in a form that can be compared."""
    return tuple(map(int, re.findall(r"\d+", version)[:3]))
