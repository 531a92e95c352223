"""What the runtime knows about each platform: one module for each, named after it."""

import importlib
from collections.abc import Sequence
from typing import Any, Protocol, cast

from prejit.runtime.format.records import Requirements
from prejit.runtime.platforms import CPU


class Driver(Protocol):
    """The interface of a platform's module.

    Attributes:
        ELASTIC: Whether a new client can have more devices than the last.
        XLA_NAME: The platform's name where handlers are registered.
    """

    ELASTIC: bool
    XLA_NAME: str

    def obstacle(self, needs: Requirements, local_devices: int) -> str | None:
        """Why this machine's hardware cannot run the code, found without loading a plugin."""

    def fitness(self, needs: Requirements, local_devices: int) -> tuple[int, ...]:
        """Orders the variants that can run: the greatest is best. It starts with the platform's."""

    def create_client(self, local_devices: int, cluster: Any) -> Any:
        """Makes a PJRT client."""

    def provide_handlers(self, names: Sequence[str]) -> list[str]:
        """Registers those of the handlers that jaxlib has. Returns those known to be missing."""


class Accelerator(Driver, Protocol):
    """What the module of every platform but the CPU has as well.

    A reason is a clause that can follow a variant's name. It ends with a remedy if there is one.
    """

    def is_present(self) -> bool:
        """Whether this machine has such hardware, of any generation."""

    def load_software(self, needs: Requirements) -> None:
        """Loads what the code calls, or raises `IncompatibleError` with the reason."""

    def partial_devices(self, ids: Sequence[int]) -> list[Any] | None:
        """Opens those of this host's devices alone. None to take them from the shared client."""

    def misfit(self, needs: Requirements, devices: Sequence[Any]) -> str | None:
        """Why these particular devices cannot run the code, if they cannot."""


def accelerator(platform: str) -> Accelerator | None:
    """The module of a canonical platform, unless that is the CPU."""
    return None if platform == CPU else cast(Accelerator, driver(platform))


def driver(platform: str) -> Driver:
    """The module of a canonical platform."""
    return cast(Driver, importlib.import_module(f"{__name__}.{platform}"))
