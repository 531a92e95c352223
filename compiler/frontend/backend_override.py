"""Answers, while a function is traced, as JAX would answer on the target."""

import contextlib
import contextvars
import threading
import types
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import jax

from prejit.compat import jax_attention, jax_jit
from prejit.compiler.frontend.meshes import jax_platform
from prejit.compiler.target import Target
from prejit.errors import BuildWarning

_ABOUT_DEVICES = ("devices", "local_devices", "device_count", "local_device_count")

# Part of the key of JAX's caches, so that an answer outlives neither the target nor the build.
_target: Any = jax.make_user_context(None)

_narrower: contextvars.ContextVar[Callable[[], Target | None]] = contextvars.ContextVar("narrower")

# What is replaced in JAX is replaced for the whole process, and has to be put back in order.
_one_at_a_time = threading.RLock()


@contextlib.contextmanager
def as_if_on(target: Target) -> Iterator[None]:
    """Has code that picks its path by `jax.default_backend()` pick the target's.

    Code that looks at the devices cannot be given the target's, and is warned about. Other threads
    notice nothing.
    """
    with (
        _one_at_a_time,
        _target(target),
        jax_jit.answering_for_the_backend(_answer),
        jax_attention.answering_for_the_gpu(_capability),
    ):
        yield


@contextlib.contextmanager
def following(current: Callable[[], Target | None]) -> Iterator[None]:
    """Under `as_if_on`, answers for the target that `current` returns, where it returns one."""
    token = _narrower.set(current)
    try:
        yield
    finally:
        _narrower.reset(token)


def _current() -> Target | None:
    target: Target | None = _target.value
    return target and (_narrower.get(lambda: None)() or target)


def _capability() -> jax_attention.Capability | None:
    return target.hardware.compute_capability if (target := _current()) else None


def _answer(question: str) -> Any:
    """What stands in for the default backend, if anything, given which function wants it."""
    if (target := _current()) is None:
        return None
    if question == "default_backend":
        return types.SimpleNamespace(platform=jax_platform(target))
    if question in _ABOUT_DEVICES:
        warnings.warn(
            f"jax.{question}() describes the machine that builds, not {target}. "
            "Use jax.default_backend() or jax.sharding.get_abstract_mesh().",
            BuildWarning,
            stacklevel=4,
        )
    return None
