"""Keeps a forked child working, as servers that load before they fork need.

A child has none of XLA's threads, so whatever it gave to its parent's clients would wait forever.
It starts a CPU client of its own instead, loads the code again, and reads older arrays where they
lie. What cannot be started again, such as a GPU, is refused.
"""

import os
import sys
import threading
import time
import weakref
from types import FrameType
from typing import Any, TypeVar

from prejit.compat import jax_state, jaxlib_arrays, jaxlib_clients, jaxlib_runtime
from prejit.compat.jaxlib_arrays import Host
from prejit.compat.jaxlib_runtime import Array, Device
from prejit.errors import UsageError
from prejit.runtime.pjrt import shards

T = TypeVar("T")

PATIENCE = 1.0
"""The most seconds that a fork waits for the calls of other threads."""

postponed = threading.RLock()
"""A fork waits for this. It is held while XLA starts a client or loads code."""

under_way = False
"""Whether a thread is forking. A call must then go by `check_usable`."""

depth = 0
"""How many forks lie between this process and the one that imported the runtime."""

_watched: dict[int, Any] = {}
_inherited: dict[int, Any] = {}
_unfinished: dict[int, Array] = {}
_dispatchers: weakref.WeakSet[Any] = weakref.WeakSet()
_pending: list[Array] = []
_jax_was_starting = False


def watch(client: T) -> T:
    """Notes something that has threads, so that a child knows not to use it. Returns it."""
    _watched[id(client)] = client
    return client


def forget_in_child(dispatch: Any) -> None:
    """Has a child call `dispatch.forget()`, so that no call goes straight to the parent's code."""
    _dispatchers.add(dispatch)


def is_inherited(client: object) -> bool:
    """Whether the threads of a client stayed behind in the parent."""
    return id(client) in _inherited


def predates(array: Array) -> bool:
    """Whether an array was made before the fork."""
    return bool(_inherited) and is_inherited(jaxlib_arrays.devices_of(array)[0].client)


def read_shard(array: Array, device: Device) -> Host:
    """One shard of such an array."""
    if device.platform != "cpu":
        raise refusal("its accelerators")
    try:
        return shards.view(array, device)
    except jaxlib_runtime.XlaError as error:
        raise refusal(f"its {array.aval.dtype} array ({error})") from None


def check_finished(array: Array) -> None:
    """Raises if the array was deleted here because the parent was still computing it."""
    if id(array) in _unfinished:
        raise UsageError(
            "This process was forked while the array was still being computed. Call its "
            "block_until_ready() before the fork, or compute it in the child."
        )


def check_usable() -> None:
    """Waits while another thread forks. Raises in a child where jax's locks are held for good."""
    if under_way:
        with postponed:
            pass
    if _jax_was_starting:
        raise refusal("jax, which another thread was starting")


def refusal(what: str) -> UsageError:
    """The error for something of the parent's that a child cannot use."""
    return UsageError(
        f"This process was forked from another, and cannot use {what}. Fork first and load in "
        "each child, or start children with multiprocessing's 'spawn'."
    )


def _before() -> None:
    """Lets other threads leave XLA, whose locks a child would otherwise inherit while held."""
    global under_way  # noqa: PLW0603
    postponed.acquire()
    under_way = True
    deadline, is_busy = time.monotonic() + PATIENCE, len(sys._current_frames()) > 1
    while is_busy and time.monotonic() < deadline:
        is_busy = any(map(_is_calling, sys._current_frames().values())) or bool(_pending_arrays())
        time.sleep(0.001)  # After the last look too, for a thread that is reading its result.
    _pending[:] = _pending_arrays()


def _is_calling(frame: FrameType | None) -> bool:
    """Whether a thread is in this engine, and neither forking nor waiting for the fork."""
    modules = []
    while frame:
        modules.append(str(frame.f_globals.get("__name__")))
        frame = frame.f_back
    # An import holds its module's lock, so one anywhere in the runtime counts too.
    inside = "prejit.runtime." if "importlib._bootstrap" in modules else f"{__package__}."
    return __name__ not in modules and any(name.startswith(inside) for name in modules)


def _pending_arrays() -> list[Array]:
    own = [each for each in list(_watched.values()) if not is_inherited(each)]
    cpus = [client for client in own if getattr(client, "platform", None) == "cpu"]
    return [array for client in cpus for array in jaxlib_clients.unfinished_arrays(client)]


def _after() -> None:
    global under_way  # noqa: PLW0603
    under_way = False
    _pending.clear()
    postponed.release()


def _in_child() -> None:
    global depth, _jax_was_starting  # noqa: PLW0603
    for array in _pending:  # Reading one would wait forever, where nothing could say why.
        _unfinished[id(array)] = array
        array.delete()
    _after()
    depth += 1
    _jax_was_starting = jax_state.jax_is_starting()
    for dispatch in list(_dispatchers):
        dispatch.forget()
    used = list(_watched.values())
    if not _jax_was_starting:
        used += [*jax_state.jax_clients().values(), *(jax_state.jax_cluster() or ())[:1]]
    for client in used:
        if not is_inherited(client):
            _inherited[id(client)] = client
            jaxlib_clients.keep_forever(client)  # Its destructor would wait for its threads.


os.register_at_fork(before=_before, after_in_parent=_after, after_in_child=_in_child)
