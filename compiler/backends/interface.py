"""What a platform must provide. The defaults suit a PJRT plugin with no quirks."""

import abc
import functools
import importlib.metadata
import os
import sys
from collections.abc import Sequence
from typing import Any, ClassVar

from prejit.compiler.target import Target
from prejit.errors import Error
from prejit.runtime.records import Options
from prejit.sharding.spec import Shape


class ToolchainError(Error):
    """A platform's compiler is not installed, or cannot build for a target on this machine."""


class Backend(abc.ABC):
    """One platform's compiler.

    `missing`, `devices` and `fingerprint` run in the caller's process. The rest run only in
    code generation's own processes, in the order below, and may change them as they like.

    Attributes:
        platform: The canonical name, which is also the name of prejit's extra for it.
        loaders: The distributions whose native code loads this platform's executables.
        tools: The other distributions that have a say in its machine code.
        defaults: XLA options, which a job's own override.
        most_parameters: Above this many, parameters are passed as one tuple.
    """

    platform: ClassVar[str]
    loaders: ClassVar[tuple[str, ...]] = ("jaxlib",)
    tools: ClassVar[tuple[str, ...]] = ()
    defaults: ClassVar[Options] = ()
    most_parameters: ClassVar[int] = sys.maxsize

    def missing(self) -> str | None:
        """The command that installs the compiler, or None if it is installed. Loads nothing."""
        return None

    def require(self) -> None:
        """Raises `ToolchainError` unless the compiler is installed."""
        if command := self.missing():
            raise ToolchainError(
                f"The compiler for {self.platform} is not installed. Install it with: {command}"
            )

    @abc.abstractmethod
    def devices(self, target: Target) -> Sequence[Any]:
        """Makes the compile-only devices of a target that has a layout."""

    def fingerprint(self, target: Target) -> str:
        """Whatever decides a target's code besides the job and prejit itself."""
        return " ".join(f"{name}=={version(name)}" for name in (*self.loaders, *self.tools))

    def warm(self) -> None:  # noqa: B027
        """Loads what every job needs, ahead of the fork. Must start no thread."""

    def prepare(self, target: Target, options: Options) -> Options:
        """Sets up a worker, whose directory is empty, and returns the options to compile with.

        An option that XLA reads only at start-up, as a flag, is returned like any other.
        """
        return options

    def arrange(self, devices: Sequence[Any], mesh: Shape) -> Sequence[Any]:
        """Places a mesh on the devices: the device for each of its positions, row-major."""
        return devices

    def stand_in(self, name: str, typed: bool) -> bool:
        """Lets a custom call compile without its handler. True if loading will need one."""
        return False

    def explain(self, message: str, target: Target) -> str:
        """Rewrites one of XLA's errors for a reader who does not know XLA."""
        return message

    def strip(self, code: bytes, options: Options, flops: int) -> bytes:
        """Leaves out of a serialized executable what neither loading nor running it needs.

        Args:
            code: The executable.
            options: What `prepare` was given.
            flops: Its own, with each loop taken once. 0 if a call takes only microseconds.
        """
        return code

    def finish(self, code: bytes, target: Target) -> tuple[bytes, tuple[str, ...]]:
        """Makes a serialized executable reproducible, and names the CPU features that it needs."""
        return code, ()


@functools.cache
def version(distribution: str) -> str:
    """The installed version of a distribution, or "" if there is none."""
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return ""


def find_file(relative: str) -> str | None:
    """Finds a wheel's file on the import path, where each wheel may have a directory to itself."""
    paths = (os.path.abspath(os.path.join(entry, relative)) for entry in sys.path if entry)
    return next(filter(os.path.isfile, paths), None)


def install_command(extra: str, *requirements: str) -> str:
    """A shell command that installs these requirements, which make up one of prejit's extras."""
    quoted = " ".join(f'"{requirement}"' for requirement in requirements)
    return f"pip install {quoted}  # prejit's [{extra}] extra"
