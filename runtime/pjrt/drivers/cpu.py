"""CPUs: which instructions this one has, and as many devices as a bundle asks for."""

import os
from collections.abc import Sequence
from typing import Any

from prejit.compat import jaxlib_clients, jaxlib_handlers
from prejit.runtime.devices.cpu_features import has_feature
from prejit.runtime.errors import IncompatibleError
from prejit.runtime.format.records import Requirements
from prejit.runtime.io import threads

ELASTIC = True
XLA_NAME = "Host"


def obstacle(needs: Requirements, local_devices: int) -> str | None:
    """Why this CPU cannot run the code: another architecture, or missing features."""
    machine = {"arm64": "aarch64"}.get(os.uname().machine, os.uname().machine)
    if machine != needs.architecture:
        return f"it is for {needs.architecture}, and this CPU is {machine}"
    missing = [feature for feature in needs.features if not has_feature(feature)]
    return f"this CPU lacks {', '.join(missing)}" if missing else None


def fitness(needs: Requirements, local_devices: int) -> tuple[int, ...]:
    """Prefers the highest level, then the most devices that get a core each, then the fewest."""
    level = len(needs.features)
    return 0, level, local_devices if local_devices <= threads.cores() else -local_devices


def create_client(local_devices: int, cluster: Any) -> Any:
    """A client with exactly that many devices, since each costs a thread."""
    return jaxlib_clients.cpu_client(max(local_devices, 1), cluster)


def provide_handlers(names: Sequence[str]) -> list[str]:
    """Registers LAPACK and the like, which jax does as it lowers."""
    missing = set(names) - jaxlib_handlers.cpu_handlers()
    for library in jaxlib_handlers.CPU_LIBRARIES:
        offered = jaxlib_handlers.library_handlers(library, "cpu") if missing else {}
        for name in missing & offered.keys():
            jaxlib_handlers.register_handler(name, offered[name][0], XLA_NAME, offered[name][1])
        missing -= offered.keys()
    if any(name.startswith(("lapack_", "blas_")) for name in names):
        try:
            jaxlib_handlers.initialize_lapack()
        except ImportError as error:
            raise IncompatibleError(
                f"The bundle calls LAPACK, which jaxlib takes from scipy ({error}). Install scipy."
            ) from None
    return sorted(missing)
