"""One client for each platform, shared with jax whichever of the two is imported first.

An array belongs to the client that made it, and two clients of a GPU would each claim most of its
memory. So the runtime uses jax's client if jax has started one, and else lends jax its own.
"""

import sys
import threading
import weakref
from collections.abc import Sequence
from typing import Any

from prejit.runtime import adapter, arrays, cluster, hosts
from prejit.runtime.adapter import Client
from prejit.runtime.platforms import CPU

_lock = threading.RLock()
_newest: dict[tuple[str, bool], Client] = {}
_dependents: weakref.WeakSet[Any] = weakref.WeakSet()


def client(platform: str, local_devices: int, many_hosts: bool = False) -> Client:
    """A client of the platform, with at least that many devices on this host if it can have."""
    host, run = hosts.host(platform), cluster.current()
    # A client that spans hosts is made once, by all of them together.
    joined = run if run and run.membership and (many_hosts or not host.ELASTIC) else None
    key = platform, joined is not None
    with _lock:
        for found in (None if joined else adapter.jax_client(platform), _newest.get(key)):
            fixed = many_hosts or not host.ELASTIC
            if found is not None and (fixed or found.local_device_count() >= local_devices):
                return found
        _newest[key] = made = host.create_client(local_devices, joined)
        if adapter.loaded_jax():
            _lend(*key)
        return made


def reset_when_jax_arrives(dependent: Any) -> None:
    """Has `dependent.reset()` called if jax is imported while `dependent` lives."""
    _dependents.add(dependent)


def _lend(platform: str, many_hosts: bool) -> None:
    adapter.lend_to_jax(
        platform,
        lambda: client(platform, adapter.jax_cpu_devices() if platform == CPU else 0, many_hosts),
    )


def _welcome_jax() -> None:
    with _lock:
        if _newest:
            adapter.teach_jax_early_arrays()
        for key in sorted(_newest):
            _lend(*key)
        for dependent in list(_dependents):
            dependent.reset()


class _JaxWatcher:
    """An import hook that runs `_welcome_jax` after `import jax`, and changes nothing else."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> Any:
        if name != "jax":
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is not None and spec.loader is not None:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_welcome(module: Any) -> None:
                execute(module)
                if module.__name__ == "jax":
                    _welcome_jax()

            loader.exec_module = execute_and_welcome
        return spec


if not adapter.loaded_jax():
    arrays.equip_bare_arrays()
    sys.meta_path.insert(0, _JaxWatcher())
