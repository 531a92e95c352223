"""What goes into code generation, and what comes out."""

from dataclasses import dataclass

from prejit.compiler.target import Target
from prejit.runtime.format.records import Analysis, Options, Port, Requirements


@dataclass(frozen=True)
class Job:
    """One kernel to generate. Equal jobs give the same bytes.

    Attributes:
        module: Portable StableHLO whose entry function is `main`. It also says how many
            partitions there are, on what mesh, and in which sharding dialect.
        target: A target with a layout. The module spans all of its devices, or the first alone.
        options: XLA options, over the platform's defaults.
    """

    module: bytes
    target: Target
    options: Options = ()


@dataclass(frozen=True)
class Binary:
    """Machine code, and what the compiler says about it. See `records.Kernel` for the fields.

    Its `warnings` name operations as an `Outcome`'s error does.
    """

    code: bytes
    requirements: Requirements
    device_order: tuple[int, ...]
    parameters: tuple[Port, ...]
    results: tuple[Port, ...]
    aliases: tuple[tuple[int, int], ...]
    handlers: tuple[str, ...]
    analysis: Analysis
    warnings: tuple[str, ...] = ()
    shardy: bool = True
    open_results: tuple[bool, ...] = ()


@dataclass(frozen=True)
class Outcome:
    """How a job ended: with a binary, or with an error.

    Attributes:
        binary: The machine code, or None if the job failed.
        error: Why it failed. An operation is named by its location, such as `op12`.
        log: What its worker printed.
        cached: Whether it came from the cache.
    """

    binary: Binary | None
    error: str = ""
    log: str = ""
    cached: bool = False
