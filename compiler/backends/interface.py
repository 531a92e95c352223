"""What a platform must provide. The defaults suit a PJRT plugin with no quirks."""

import abc
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from prejit.compat import xla
from prejit.compat.build_options import Settings
from prejit.compiler.target import Target
from prejit.errors import Error
from prejit.runtime.format.records import Options
from prejit.runtime.io.wheels import find_file as find_file
from prejit.runtime.io.wheels import version as version
from prejit.sharding.spec import Shape

if TYPE_CHECKING:
    from prejit.compiler.analysis import hlo


class ToolchainError(Error):
    """A platform's compiler is not installed, or cannot build for a target on this machine."""


class Review(NamedTuple):
    """What a backend finds in optimized HLO. See `Requirements` for the first two."""

    features: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


class Backend(abc.ABC):
    """One platform's compiler.

    `missing`, `devices` and `fingerprint` run in the caller's process. The rest run only in
    code generation's own processes, in the order below, and may change them as they like.

    Attributes:
        platform: The canonical name, which is also the name of prejit's extra for it.
        defaults: XLA options, which a job's own override.
        most_parameters: Above this many, parameters are passed as one tuple.
    """

    platform: ClassVar[str]
    defaults: ClassVar[Options] = ()
    most_parameters: ClassVar[int] = sys.maxsize

    @property
    def loaders(self) -> tuple[str, ...]:
        """The distributions whose native code loads this platform's executables."""
        return ("jaxlib",)

    @property
    def tools(self) -> tuple[str, ...]:
        """The other distributions that have a say in its machine code."""
        return ()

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

    def compile(
        self, module: Any, target: Target, devices: Sequence[Any], settings: Settings
    ) -> xla.Executable:
        """Compiles a module, which it may change, so that partition `i` runs on `devices[i]`."""
        return xla.compile_module(module, devices, settings)

    def review(self, program: "hlo.HloModule", options: Options) -> Review:
        """Reads what was compiled with these options, which are those that `prepare` was given."""
        return Review()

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


def install_command(extra: str, *requirements: str) -> str:
    """A shell command that installs these requirements, which make up one of prejit's extras."""
    quoted = " ".join(f'"{requirement}"' for requirement in requirements)
    return f"pip install {quoted}  # prejit's [{extra}] extra"
