"""Gives a device to every operation that no region has placed."""

import collections

import jax.extend.core

from prejit.compat.jax_jaxprs import Equation, Jaxpr
from prejit.compiler.config import VirtualDevice
from prejit.compiler.placement.graph import GraphValue, Operation, ProgramGraph

# fmt: off
_CHEAP = frozenset({
    "add", "and", "broadcast_in_dim", "concatenate", "convert_element_type", "copy", "div", "eq",
    "ge", "gt", "iota", "le", "lt", "max", "min", "mul", "ne", "neg", "not", "or", "reshape", "rev",
    "rsqrt", "select_n", "slice", "sqrt", "squeeze", "sub", "transpose",
})
# fmt: on
_MOST_RECOMPUTED = 32
_NEEDS_THE_MESH = ("sharding_constraint", "shard_map", "reshard")


def assign(
    graph: ProgramGraph, default: VirtualDevice, meshed: VirtualDevice | None = None
) -> None:
    """Sets every operation's device, and makes every output the result of an operation of its own.

    An unplaced operation goes to a device that produces its operands or consumes its results,
    whichever transfers the fewest bytes. One that is connected to no region goes to `default`.

    Args:
        graph: Changed in place.
        default: The config's default device.
        meshed: The virtual device that stands for the program's mesh, if it has several devices.
    """
    _find_recomputed(graph)
    _own_outputs(graph, meshed)
    seen: dict[Jaxpr, bool] = {}
    for operation in graph.operations if meshed else ():
        if not operation.device and operation.equation and _is_sharded(operation.equation, seen):
            operation.device = meshed
    operations = [operation for operation in graph.operations if not operation.recomputed]
    homes = _homes(operations)
    sharded = {value: meshed for value in graph.inputs if meshed and _is_split(value)}
    # The first round moves some operations to their consumers' devices. The second round then
    # places the other operations that read their results.
    for _ in range(2):
        wanted = _consumers(operations)
        for operation in operations:
            if operation.device is None:
                operation.device = _nearest(operation, wanted.get(operation), homes, sharded)
        for operation, device in _consumers(operations).items():
            operation.device = operation.device or device
    for operation in operations:
        if operation.device is None and operation.equation is not None:
            operation.device = default
    # Put identity operations on a device that is already in use, so that they add no stage.
    used = [operation.device for operation in operations if operation.device]
    spare = default if default in used or not used else used[-1]
    homes = _homes(operations)
    for operation in operations:
        if operation.device is None:
            (value,) = operation.operands
            operation.device = (value.producer and value.producer.device) or homes.get(value, spare)


def _find_recomputed(graph: ProgramGraph) -> None:
    """Marks short chains of cheap operations on constants, such as masks, as `recomputed`."""
    costs: dict[Operation | None, int] = {}
    for operation in graph.operations:
        if operation.device is None and _is_cheap(operation.equation):
            cost = 1 + sum(
                costs.get(value.producer, _MOST_RECOMPUTED)
                for value in operation.operands
                if value.constant is None
            )
            if cost <= _MOST_RECOMPUTED:
                costs[operation], operation.recomputed = cost, True


def _is_cheap(equation: Equation) -> bool:
    name = equation.primitive.name
    if name == "jit":  # Such as jnp.where and jnp.tril.
        return all(map(_is_cheap, equation.params["jaxpr"].eqns))
    return name in _CHEAP


def _is_sharded(equation: Equation, seen: dict[Jaxpr, bool]) -> bool:
    """Whether an equation, or one inside it, needs the mesh. `seen` caches results by jaxpr."""
    bodies = list(jax.extend.core.jaxprs_in_params(equation.params))
    for body in bodies:
        if body not in seen:
            seen[body] = any(_is_sharded(each, seen) for each in body.eqns)
    return equation.primitive.name in _NEEDS_THE_MESH or any(seen[body] for body in bodies)


def _own_outputs(graph: ProgramGraph, meshed: VirtualDevice | None) -> None:
    """Adds an identity for each output that is an input, a constant or a repeat, or is sharded."""
    outputs: dict[GraphValue, None] = {}
    for value, sharding in zip(graph.outputs, graph.output_shardings, strict=True):
        owned = value
        if sharding or value in outputs or not value.producer or value.producer.recomputed:
            (owned,) = graph.add(None, (value,), meshed if sharding else None).results
            owned.sharding = sharding
        outputs[owned] = None
    graph.outputs = tuple(outputs)


def _is_split(value: GraphValue) -> bool:
    return value.sharding is not None and not value.sharding.is_fully_replicated


def _homes(operations: list[Operation]) -> dict[GraphValue, VirtualDevice]:
    """For each input and constant, the first device that reads it. It costs no transfer there."""
    homes: dict[GraphValue, VirtualDevice] = {}
    for operation in operations:
        for value in operation.operands:
            if operation.device and not value.producer:
                homes.setdefault(value, operation.device)
    return homes


def _consumers(operations: list[Operation]) -> dict[Operation, VirtualDevice]:
    """The device of each operation's first consumer, looking through those that have none yet."""
    wanted: dict[Operation, VirtualDevice] = {}
    for operation in reversed(operations):
        if device := operation.device or wanted.get(operation):
            wanted.update(dict.fromkeys(operation.producers(), device))
    return wanted


def _nearest(
    operation: Operation,
    consumer: VirtualDevice | None,
    homes: dict[GraphValue, VirtualDevice],
    sharded: dict[GraphValue, VirtualDevice],
) -> VirtualDevice | None:
    """The device that needs the fewest bytes transferred, or None if no operand has a device."""
    spared: collections.Counter[VirtualDevice] = collections.Counter()
    for value in operation.operands:
        if device := (value.producer.device if value.producer else sharded.get(value)):
            spared[device] += value.size
    if not spared:
        return None
    if consumer:
        spared[consumer] += sum(value.size for value in operation.results)
    for value in operation.operands:
        if value in homes and value not in sharded:
            spared[homes[value]] += value.size
    return max(spared, key=spared.__getitem__)
