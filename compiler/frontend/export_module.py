"""Brings the module of a `jax.export` to a kernel's form. It runs guarded, and so without jax."""

from typing import NamedTuple

from prejit.compiler.frontend import convention
from prejit.compiler.frontend.lowering import ProgramError
from prejit.ir import mlir
from prejit.sharding.collection import Value
from prejit.sharding.spec import Shape


class Expected(NamedTuple):
    """What an export says about its module.

    Attributes:
        platform: The index of the platform to build for, if the module has several.
        tokens: How many tokens it takes and returns, for ordered effects.
        kept: The leaves of the arguments that it takes, after those two.
        shapes: The static shape of every leaf of the arguments.
        results: The number of leaves of the results.
    """

    platform: int | None
    tokens: int
    kept: tuple[int, ...]
    shapes: tuple[Shape, ...]
    results: int


def prepare(data: bytes, expected: Expected, label: str) -> tuple[bytes, dict[int, Value]]:
    """Returns the module, and its argument for each leaf that it kept."""
    module, written = convention.open_entry(data, None, label)
    hidden = (expected.platform is not None) + expected.tokens
    counts = (hidden + len(expected.kept), expected.tokens + expected.results)
    fits = all(0 <= index < len(expected.shapes) for index in expected.kept)
    if not fits or counts != (len(written.arguments), len(written.results)):
        raise ProgramError(
            f"{label}: its module does not agree with its signature. Export it again."
        )
    arguments = dict(zip(expected.kept, written.arguments[hidden:], strict=True))
    constants = {} if expected.platform is None else {written.arguments[0].path: expected.platform}
    shapes = {  # A random key's type has more dimensions in the module than in JAX.
        value.path: (shape := expected.shapes[index]) + value.shape[len(shape) :]
        for index, value in arguments.items()
        if -1 in value.shape
    }
    module = convention.conform(module, written, constants, shapes, label)
    return mlir.proven_bytecode(module), arguments
