"""How a build went for each target."""

from collections.abc import Mapping
from dataclasses import dataclass

from prejit.compiler.link.objects import Object
from prejit.errors import Error
from prejit.runtime.format.bundle import Bundle


@dataclass(frozen=True)
class TargetResult:
    """The status of one target, or of one config of several.

    Attributes:
        error: Why it failed, or "".
        log: What the compiler printed for it, followed by the error.
        binaries: The machine code of each of its kernels that was generated in this call.
        generated: How many of those were generated, and not found in the cache.
    """

    error: str = ""
    log: str = ""
    binaries: tuple[bytes, ...] = ()
    generated: int = 0

    @property
    def ok(self) -> bool:
        """Whether it was built."""
        return not self.error

    def __repr__(self) -> str:
        return f"TargetResult(ok={self.ok}, error={self.error!r})"


class BuildError(Error):
    """Some targets failed. The others were built all the same.

    Attributes:
        results: By canonical target.
        bundle: The targets that did build, or None if none did or only `compile` ran.
        object: The same from `compile`.
    """

    def __init__(
        self,
        results: Mapping[str, TargetResult],
        bundle: Bundle | None = None,
        object: Object | None = None,
    ) -> None:
        self.results, self.bundle, self.object = dict(results), bundle, object
        failed: dict[str, list[str]] = {}
        for name, result in results.items():
            if not result.ok:
                failed.setdefault(result.error, []).append(name)
        super().__init__("\n".join(f"{', '.join(names)}: {why}" for why, names in failed.items()))
