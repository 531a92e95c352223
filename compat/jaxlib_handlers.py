"""Registers custom-call handlers with XLA: the user's, and those that come with jaxlib."""

import importlib
import sys
from collections.abc import Mapping
from typing import Any

from prejit.compat.jax_state import loaded_jax
from prejit.compat.names import private

_jax = private("jaxlib._jax")

CPU_LIBRARIES = ("jaxlib.lapack", "jaxlib.cpu._math", "jaxlib.cpu_sparse")
CUDA_LIBRARIES = tuple(f"jaxlib.gpu_{x}" for x in ("solver", "linalg", "prng", "sparse", "rnn"))


def register_handler(name: str, handler: Any, xla_platform: str, api_version: int = 1) -> None:
    """Registers a handler now, or when the platform's plugin is loaded."""
    if xla_platform == "Host":
        _jax.register_custom_call_target(name, handler, xla_platform, api_version)
    else:
        xla_client = private("jaxlib.xla_client")
        xla_client.register_custom_call_target(name, handler, xla_platform, api_version)


def register_type(name: str, capsules: Mapping[str, Any], xla_platform: str) -> None:
    """Registers the type of a handler's state, likewise."""
    if xla_platform == "Host":
        _jax.register_custom_type(name, capsules)
    else:
        xla_client = private("jaxlib.xla_client")
        xla_client.register_custom_type(name, capsules, xla_platform)


def cpu_handlers() -> set[str]:
    """The names of the handlers that are registered for the CPU."""
    if xla_client := loaded_jax() and sys.modules["jaxlib.xla_client"]:
        # Those of `jax.ffi` wait for this, which jax does only as it starts its backends.
        xla_client.register_custom_type_handler("cpu", _jax.register_custom_type)
        xla_client.register_custom_call_handler("cpu", _jax.register_custom_call_target)
    return set(_jax.custom_call_targets("Host"))


def library_handlers(module: str, platform: str) -> dict[str, tuple[Any, int]]:
    """The handlers, with their API versions, that one of jaxlib's libraries has for a platform."""
    try:
        listed: dict[str, Any] = getattr(importlib.import_module(module), "registrations", dict)()
    except ImportError:  # Not every release has every library.
        return {}
    if all(isinstance(rows, list) for rows in listed.values()):
        return {name: (handler, version) for name, handler, version in listed.get(platform, ())}
    return {name: (handler, 1) for name, handler in listed.items()}


def initialize_lapack() -> None:
    """Points jaxlib's LAPACK handlers at the routines in scipy."""
    private("jaxlib.cpu._lapack").initialize()
