"""The private calls of reading and writing modules. jaxlib's runtime loads only when it is used."""

import functools
from typing import Any

from jaxlib.mlir import ir

from prejit.compat.names import private


def register_dialects(context: ir.Context) -> None:
    """Loads MLIR's own dialects that JAX uses, and MHLO."""
    context.append_dialect_registry(_upstream_dialects())
    context.load_all_available_dialects()
    # `dialects.mhlo` takes 20 ms to import.
    private("jaxlib.mlir._mlir_libs._mlirHlo").register_mhlo_dialect(context)


@functools.cache
def _upstream_dialects() -> ir.DialectRegistry:
    registry = ir.DialectRegistry()
    private("jaxlib.mlir._mlir_libs._jax_mlir_ext").register_dialects(registry)
    return registry


def to_portable(module: ir.Module, version: str) -> bytes:
    """A portable artifact for that version of StableHLO, with Shardy's attributes kept."""
    return bytes(private("jaxlib._jax").mlir.serialize_portable_artifact(module, version, True))


def from_portable(data: bytes, context: ir.Context) -> ir.Module:
    """The inverse of `to_portable`."""
    module: ir.Module = private("jaxlib._jax").mlir.deserialize_portable_artifact(data, context)
    return module


def mhlo_to_stablehlo(bytecode: bytes) -> bytes:
    """Converts a module's operations and types."""
    return bytes(private("jaxlib._jax").mlir.mhlo_to_stablehlo(bytecode))


def refine_shapes(bytecode: bytes) -> bytes:
    """Makes static each shape that follows from those of `main`."""
    refined = private("jaxlib._jax").mlir.refine_polymorphic_shapes(bytecode, enable_shardy=True)
    return bytes(refined)


def parse_sharding(text: str) -> bytes:
    """The serialized `OpSharding` for XLA's text of a sharding."""
    return bytes(_hlo().HloSharding.from_string(text).to_proto().SerializeToString())


def op_sharding(data: bytes) -> Any:
    """Parses a serialized `OpSharding`."""
    proto = _hlo().OpSharding()
    proto.ParseFromString(data)
    return proto


def as_tiles(proto: Any) -> Any:
    """Rewrites an `OpSharding` that names mesh axes as one that lists tiles."""
    return _hlo().HloSharding.v3_to_v2_sharding(_hlo().HloSharding.from_proto(proto)).to_proto()


def _hlo() -> Any:
    private("jaxlib._jax")
    return private("jaxlib._hlo")
