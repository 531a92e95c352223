"""Meshes and shardings as plain values, and reading them from StableHLO without compiling.

The runtime imports this package at every start, so whatever needs MLIR loads on first use.
"""

from typing import TYPE_CHECKING

from prejit.exports import lazy_exports
from prejit.sharding.spec import Mesh, Sharding, ShardingError

if TYPE_CHECKING:
    from prejit.ir.mlir import ModuleError
    from prejit.sharding.collection import Collection, Value, collect

__all__ = ["Collection", "Mesh", "ModuleError", "Sharding", "ShardingError", "Value", "collect"]

__getattr__, __dir__ = lazy_exports(
    __name__, dict.fromkeys(("Collection", "Value", "collect", "ModuleError"), "collection")
)
