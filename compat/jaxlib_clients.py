"""Makes PJRT clients, shares them with jax, and starts the service that connects hosts."""

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import Any

from prejit.compat.jax_state import forced_cpu_devices
from prejit.compat.jaxlib_runtime import Client
from prejit.compat.names import private

_jax = private("jaxlib._jax")
_BRIDGE = "jax._src.xla_bridge"
_CPU_DEFAULTS = {"asynchronous": True, "distributed_client": None, "collectives": None}


def cpu_client(devices: int, cluster: Any = None) -> Client:
    """Makes a CPU client with `devices` local devices, as one host of `cluster` if given."""
    if cluster is None:
        return _jax.get_tfrt_cpu_client(num_devices=devices)
    return _jax.get_tfrt_cpu_client(
        num_devices=devices,
        distributed_client=cluster.client,
        node_id=cluster.process_id,
        num_nodes=cluster.num_processes,
        collectives=_jax.make_gloo_tcp_collectives(cluster.client, cluster.membership.address),
    )


def intercept_clients(provide: Callable[[str, int | None, Callable[[], Client]], Client]) -> None:
    """Has `provide` answer whenever jax asks jaxlib for a client, even if jax is imported later.

    It is given the platform; the number of CPU devices, which is 0 if jax names none, or None if
    jax wants what the runtime's clients lack; and a function that makes the client.
    """
    make_cpu, make_plugin = _jax.get_tfrt_cpu_client, _jax.get_c_api_client

    def is_jax() -> bool:
        return sys._getframe(2).f_globals["__name__"] in ("jaxlib.xla_client", _BRIDGE)

    def cpu(*args: Any, **options: Any) -> Client:
        if args or not is_jax():
            return make_cpu(*args, **options)
        if options.get("num_devices") is None:
            options["num_devices"] = forced_cpu_devices() or None
        usual = all(options.get(name, value) is value for name, value in _CPU_DEFAULTS.items())
        count = (options["num_devices"] or 0) if usual else None
        return provide("cpu", count, functools.partial(make_cpu, **options))

    def plugin(name: str, *args: Any, **kwargs: Any) -> Client:
        make = functools.partial(make_plugin, name, *args, **kwargs)
        spans_hosts = len(args) > 1 and args[1] is not None
        return provide(name, None if spans_hosts else 0, make) if is_jax() else make()

    _jax.get_tfrt_cpu_client, _jax.get_c_api_client = cpu, plugin


def keep_forever(thing: object) -> None:
    """Keeps an object's destructor from running, even at exit."""
    import ctypes

    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))


def coordination_service(address: str, hosts: int, silence: int) -> Any:
    """Starts the service that hosts exchange addresses through. It survives the loss of one."""
    return _jax.get_distributed_runtime_service(
        address, hosts, heartbeat_timeout=silence, recoverable=True
    )


def coordination_client(address: str, process_id: int) -> Any:
    """Connects to that service."""
    client = _jax.get_distributed_runtime_client(address, process_id, shutdown_on_destruction=False)
    client.connect()
    return client


def unfinished_arrays(client: Client) -> list[Any]:
    """The client's arrays that are still being computed."""
    found = []
    for array in client.live_arrays():
        with contextlib.suppress(RuntimeError):  # Another thread has donated or deleted it.
            if not array.is_ready():
                found.append(array)
    return found
