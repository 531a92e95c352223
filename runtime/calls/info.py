"""What `Model.signatures` returns. It is imported on request, to keep start-up short."""

from typing import NamedTuple

from prejit.runtime.calls import dtypes
from prejit.runtime.calls.engine import Overload
from prejit.sharding.spec import Shape, Sharding


class LeafInfo(NamedTuple):
    """An argument or a result as loaded. An argument that the code never reads has no sharding."""

    path: str
    shape: Shape
    dtype: str
    sharding: Sharding | None
    donated: bool

    def __repr__(self) -> str:
        text = f"{dtypes.type_text(self.dtype, self.shape)} {self.sharding or 'unused'}"
        return f"{self.path}: {text}{' donated' * self.donated}"


class SignatureInfo(NamedTuple):
    """One way to call an entry point."""

    entry: str
    parameters: tuple[str, ...]
    inputs: tuple[LeafInfo, ...]
    outputs: tuple[LeafInfo, ...]


def describe(overload: Overload) -> SignatureInfo:
    """Describes a signature, without loading any code."""
    entry, parameters, _, _, inputs, outputs = overload.signature[:6]
    described = tuple(
        LeafInfo(leaf.path, leaf.shape, leaf.dtype, sharding, leaf.donated)
        for leaf, sharding in zip((*inputs, *outputs), overload.shardings(), strict=True)
    )
    return SignatureInfo(entry, parameters, described[: len(inputs)], described[len(inputs) :])
