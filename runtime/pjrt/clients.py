"""The PJRT clients of the process, shared with jax whichever of the two starts first.

An array belongs to the client that made it, and two clients of a GPU would each claim most of its
memory. So the runtime and jax both get their clients here: jax by way of jaxlib's two functions
that make one. jax still decides when to start and what to ask for. It gets the runtime's
accelerator client, and the runtime's largest CPU client unless it asks for a number of devices.

jax holds its own lock when it comes here, so nothing here waits for jax while it holds `postponed`.
"""

import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

from prejit.compat import jax_state, jaxlib_arrays, jaxlib_clients
from prejit.compat.jaxlib_runtime import Client, Device
from prejit.runtime.cluster import cluster
from prejit.runtime.pjrt import arrays, drivers, forks, shards
from prejit.runtime.platforms import CPU


class _Started(NamedTuple):
    """A client, and whether it spans the hosts that `runtime.initialize` joined."""

    platform: str
    client: Client
    joined: bool = False


_started: list[_Started] = []
_intercepting = False


def client(platform: str, local_devices: int, many_hosts: bool = False) -> Client:
    """A client of the platform, with at least that many devices on this host if possible."""
    forks.check_usable()
    host, run = drivers.driver(platform), cluster.current()
    fixed = many_hosts or not host.ELASTIC
    # A client that spans hosts is made once, by all of them together.
    joined = run if run and run.membership and fixed else None
    prepare_for_jax()
    if run and not run.membership and not forks.is_inherited(run.client):
        jax_state.start_jax(platform)  # Under `jax.distributed` it is jax's to make.
    theirs = None if joined else jax_state.jax_clients().get(platform)
    asked = jax_state.jax_cpu_devices() if platform == CPU else 0
    with forks.postponed:
        known = [each for each in (theirs, *_find(platform, bool(joined))) if each is not None]
        if fixed and known:
            if forks.is_inherited(known[0]):
                raise forks.refusal(f"its {platform} devices")
            return forks.watch(known[0])
        # jax computes most readily with the arrays of its own client, so that comes first.
        wanted = max(local_devices, asked, 1)
        for found in known:
            count = found.local_device_count()
            suits = count == wanted or (count >= local_devices and (found is theirs or not asked))
            if (suits or count > wanted > asked) and not forks.is_inherited(found):
                return forks.watch(found)
        if platform != CPU:  # Keeps the plugin's own log quiet, as jax does.
            os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "1")
        made = host.create_client(local_devices if fixed else wanted, joined)
        _started.append(_Started(platform, made, bool(joined)))
        return forks.watch(made)


def usable(devices: Sequence[Device]) -> tuple[Device, ...]:
    """The devices themselves, or in a forked child the same ones of a client of its own."""
    old = devices[0].client
    if not forks.is_inherited(old):
        return tuple(devices)
    if old.platform != CPU or not all(map(arrays.is_local, devices)):
        raise forks.refusal("its accelerators, or its place among the hosts of a run")
    positions = list(map(old.local_devices().index, devices))
    new = client(CPU, old.local_device_count()).local_devices()
    return tuple(new[position] for position in positions)


def _find(platform: str, joined: bool) -> list[Client]:
    """The clients of a platform that have started, the largest first."""
    found = [each.client for each in _started if (each.platform, each.joined) == (platform, joined)]
    return sorted(found, key=lambda each: -each.local_device_count())


def prepare_for_jax() -> None:
    """Prepares for jax's start, once. If that is under way, `jax_clients` waits for it."""
    global _intercepting  # noqa: PLW0603
    if _intercepting or jax_state.jax_clients():
        return
    with forks.postponed:
        if not _intercepting:
            jaxlib_arrays.prepare_bare_arrays(arrays.BARE_MEMBERS, shards.with_jax_types)
            jaxlib_clients.intercept_clients(_provide)
            _intercepting = True


def _provide(platform: str, devices: int | None, make: Callable[[], Client]) -> Client:
    """The client for jax. See `jaxlib_clients.intercept_clients`."""
    if devices is None:
        return make()
    with forks.postponed:
        for joined in (True, False):
            for found in _find(platform, joined):
                suits = devices in (0, found.local_device_count())
                if suits and not forks.is_inherited(found):
                    return found
        _started.append(_Started(platform, made := make()))
        return forks.watch(made)
