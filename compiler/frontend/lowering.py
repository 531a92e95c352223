"""What every frontend gives the compiler: modules for a target, or a `ProgramError`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from jaxlib.mlir import ir

from prejit.compiler.target import Target
from prejit.errors import Error
from prejit.runtime.format.records import Signature

EXTERN_CALL = "prejit.extern"
"""The custom call that stands for a symbol until linking. Its `backend_config` is the name."""

EXTERN_ARGUMENTS = "prejit.call"
"""The frontend attribute of that call which holds its `ExternCall`, if Python made it."""


class ExternCall(NamedTuple):
    """How a symbol was called.

    Attributes:
        signature: The pytrees. Python numbers are static in it, and are not among the operands.
        sorted_arguments: Whether each dict among the arguments was written with its keys sorted.
        sorted_results: The same for the results.
    """

    signature: Signature
    sorted_arguments: bool
    sorted_results: bool


class ProgramError(Error):
    """A program cannot be built as it stands."""


@dataclass(frozen=True)
class Piece:
    """One module of a lowered program, and where it runs.

    Attributes:
        module: StableHLO whose entry function is `main`. The compiler changes it in place.
        target: Where it runs. Without a layout, the module's device count decides.
        operands: The value for each of its parameters, numbered as in `records.Plan`.
        first_device: The first of the target's devices that it runs on.
    """

    module: ir.Module
    target: Target
    operands: tuple[int, ...]
    first_device: int = 0


@dataclass(frozen=True)
class Lowering:
    """A program lowered for one config.

    Attributes:
        signature: How it is called. The same for every config.
        pieces: In an order in which they can run.
        outputs: The value that is each of the signature's outputs.
        constants: Arrays that the pieces take as operands, numbered after the inputs.
    """

    signature: Signature
    pieces: tuple[Piece, ...]
    outputs: tuple[int, ...]
    constants: tuple[Any, ...] = ()

    @classmethod
    def whole(
        cls,
        signature: Signature,
        module: ir.Module,
        target: Target,
        operands: Sequence[int] | None = None,
        constants: Sequence[Any] = (),
    ) -> "Lowering":
        """One module that returns every output and, by default, takes every input."""
        inputs = len(signature.inputs)
        piece = Piece(module, target, tuple(range(inputs) if operands is None else operands))
        first = inputs + len(constants)
        outputs = tuple(range(first, first + len(signature.outputs)))
        return cls(signature, (piece,), outputs, tuple(constants))
