"""Sharded stages: the shardings of their operands and results, and resizing their meshes."""

import math
from collections.abc import Mapping
from typing import Any

import jax
from jax.sharding import AbstractMesh
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import sdy

from prejit.compat import jax_jaxprs
from prejit.compiler.placement.graph import GraphValue, ProgramGraph


def edge_specs(graph: ProgramGraph) -> dict[GraphValue, jax.P]:
    """A `PartitionSpec` for each value that need not be replicated as it enters or leaves a stage.

    Stages are compiled separately, so XLA cannot propagate shardings between them. A value gets the
    spec that the program gives it or that its reader asks for. Otherwise it inherits an operand's
    spec on the leading dimensions that they share, which preserves the sharding of a batch.
    """
    specs = {value: value.sharding.spec for value in graph.inputs if value.sharding}
    for operation in graph.operations:
        parameters = operation.equation.params if operation.equation else {}
        taken: tuple[Any, ...] = ()
        made = taken
        if operation.name == "sharding_constraint":
            taken = made = (getattr(parameters["sharding"], "spec", jax.P()),)
        elif operation.name == "shard_map":
            taken, made = parameters["in_specs"], parameters["out_specs"]
        for value, spec in zip(operation.operands, taken, strict=False):
            if value.producer:
                specs.setdefault(value, spec)
        specs.update(zip(operation.results, made, strict=False))
        for value in operation.results:
            if value.sharding:
                specs[value] = value.sharding.spec
            elif value not in specs and jax_jaxprs.is_array_type(value.type):
                kept = (_inherited(value, v, specs[v]) for v in operation.operands if v in specs)
                specs.update((value, spec) for spec in [next(filter(any, kept), None)] if spec)
    return specs


def _inherited(value: GraphValue, operand: GraphValue, spec: jax.P) -> jax.P:
    entries = []
    for own, other, entry in zip(value.type.shape, operand.type.shape, spec, strict=False):
        if own != other:
            break
        entries.append(entry)
    return jax.P(*entries)


def fitted(value: GraphValue, spec: jax.P | None, *meshes: AbstractMesh) -> jax.P:
    """The spec, without the entries that do not divide the value evenly on every mesh."""
    if meshes[0].explicit_axes:
        return value.type.sharding.spec  # type: ignore[no-any-return]

    def splits(size: int, entry: Any) -> bool:
        axes = entry if isinstance(entry, tuple) else (entry,)
        return all(
            set(axes) <= set(mesh.axis_names) and not size % math.prod(mesh.shape[a] for a in axes)
            for mesh in meshes
        )

    pairs = zip(value.type.shape, spec or (), strict=False)
    return jax.P(*(entry if splits(size, entry) else None for size, entry in pairs))


def resize(module: ir.Module, sizes: Mapping[str, int]) -> None:
    """Gives a module's mesh axes other sizes, and size 1 to those that are not listed.

    Shardings stay valid, because they name axes and not sizes. The body of a `shard_map` does not.
    """
    with module.context:
        for operation in module.body.operations:
            if operation.operation.name == "sdy.mesh":
                old = map(sdy.MeshAxisAttr, sdy.MeshAttr(operation.attributes["mesh"]).axes)
                axes = [sdy.MeshAxisAttr.get(axis.name, sizes.get(axis.name, 1)) for axis in old]
                if axes:
                    operation.attributes["mesh"] = sdy.MeshAttr.get(axes)
        count = ir.IntegerAttr.get(ir.IntegerType.get_signless(32), math.prod(sizes.values()))
        module.operation.attributes["mhlo.num_partitions"] = count
