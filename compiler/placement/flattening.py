"""Reads a marked jaxpr into a graph in which no operation spans devices.

A call that spans devices is inlined, and a `scan` is unrolled. Everything else is kept whole.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.extend.core
import jax.numpy as jnp
import numpy as np

from prejit.compat import jax_jaxprs
from prejit.compat.jax_jaxprs import Equation, Jaxpr
from prejit.compiler.config import VirtualDevice
from prejit.compiler.placement import regions
from prejit.compiler.placement.graph import GraphValue, PlacementError, ProgramGraph

MOST_UNROLLED = 256
"""The most iterations that a loop, together with the loops around it, is unrolled to."""

_CALLS = ("jit", "closed_call", "call", "core_call", "custom_jvp_call", "custom_vjp_call")
# A checkpoint is inlined only if it names several devices, because inlining drops the barrier that
# stops XLA from optimizing its recomputation away.
_CHECKPOINTS = ("remat2", "checkpoint")
_CONTROL = {
    "while": "a while loop's length is not known at build time. Use lax.scan, which is unrolled",
    "cond": "a plan has no branches. Compute both sides and choose with jnp.where",
}

Devices = frozenset[VirtualDevice | None]
"""Where some work runs. None stands for work outside any region."""


class Marks:
    """Finds the devices that regions name in jaxprs, and caches the answer for each jaxpr."""

    def __init__(self) -> None:
        self._seen: dict[Jaxpr, Devices] = {}

    def inside(self, jaxpr: Jaxpr) -> Devices:
        """The devices of a jaxpr's work, at any depth."""
        jaxpr, _ = jax_jaxprs.opened(jaxpr)
        if jaxpr not in self._seen:
            self._seen[jaxpr] = frozenset().union(*(self.of(each, None) for each in jaxpr.eqns))
        return self._seen[jaxpr]

    def of(self, equation: Equation, around: VirtualDevice | None) -> Devices:
        """The devices of an equation's work, in a jaxpr that is called from a region `around`."""
        own = regions.marked(jax_jaxprs.scopes(equation)) or around
        bodies = jax.extend.core.jaxprs_in_params(equation.params)
        return frozenset([each or own for body in bodies for each in self.inside(body)] or [own])


def flatten(jaxpr: Jaxpr, marks: Marks) -> ProgramGraph:
    """The graph of a closed jaxpr.

    Raises:
        PlacementError: A loop or a conditional spans devices and cannot be unrolled.
    """
    graph = ProgramGraph(tuple(GraphValue(each) for each in jaxpr.in_avals))
    graph.outputs = _Flattener(graph, marks).inline(jaxpr, graph.inputs, None, 1)
    graph.output_shardings = (None,) * len(graph.outputs)
    graph.prune()
    return graph


class _Flattener:
    def __init__(self, graph: ProgramGraph, marks: Marks) -> None:
        self._graph, self._marks = graph, marks
        self._constants: dict[tuple[int, Any], GraphValue] = {}

    def inline(
        self,
        closed: Jaxpr,
        operands: Sequence[GraphValue],
        around: VirtualDevice | None,
        repeats: int,
    ) -> tuple[GraphValue, ...]:
        """Adds a jaxpr and returns its results. `repeats` is the enclosing loops' trip count."""
        jaxpr, constants = jax_jaxprs.opened(closed)
        values = dict(zip(jaxpr.invars, operands, strict=True))
        for variable, constant in zip(jaxpr.constvars, constants, strict=True):
            values[variable] = self._constant(constant, variable.aval)

        def read(atom: Any) -> GraphValue:
            is_literal = isinstance(atom, jax.extend.core.Literal)
            return self._constant(atom.val, atom.aval) if is_literal else values[atom]

        for equation in jaxpr.eqns:
            results = self._add(equation, tuple(map(read, equation.invars)), around, repeats)
            values.update(zip(equation.outvars, results, strict=True))
        return tuple(map(read, jaxpr.outvars))

    def _constant(self, constant: Any, aval: Any) -> GraphValue:
        value = GraphValue(aval, constant=constant)
        return (
            value if value.is_literal else self._constants.setdefault((id(constant), aval), value)
        )

    def _add(
        self,
        equation: Equation,
        operands: tuple[GraphValue, ...],
        around: VirtualDevice | None,
        repeats: int,
    ) -> tuple[GraphValue, ...]:
        name, devices = equation.primitive.name, self._marks.of(equation, around)
        named = [device for device in devices if device]
        if len(devices if name in _CALLS else named) <= 1:
            return self._graph.add(equation, operands, named[0] if named else None).results
        own = regions.marked(jax_jaxprs.scopes(equation)) or around
        if name in _CALLS or name in _CHECKPOINTS:
            (body,) = filter(jax_jaxprs.is_jaxpr, equation.params.values())
            operands = self._constrain(equation, "in_shardings", operands, own)
            results = self.inline(body, operands, own, repeats)
            return self._constrain(equation, "out_shardings", results, own)
        reason = _CONTROL.get(name, "it cannot be split. Move the regions out of it")
        if name == "scan":
            repeats *= equation.params["length"]
            if repeats <= MOST_UNROLLED:
                return self._unroll(equation, operands, own, repeats)
            reason = (
                f"its {repeats} iterations are more than the {MOST_UNROLLED} that are unrolled. "
                "Call the bundle in a loop"
            )
        raise PlacementError(
            f"{jax_jaxprs.source_line(equation)}: this {name} spans "
            f"{' and '.join(sorted(map(str, named)))}, and {reason}, "
            "or keep its body on one device."
        )

    def _constrain(
        self, call: Equation, side: str, values: tuple[GraphValue, ...], own: VirtualDevice | None
    ) -> tuple[GraphValue, ...]:
        """Keeps the shardings of a `jit` that is inlined."""
        constrained = list(values)
        for position, sharding in enumerate(call.params.get(side, ())):
            if isinstance(sharding, jax.NamedSharding):
                apply = functools.partial(jax.lax.with_sharding_constraint, shardings=sharding)
                jaxpr = _trace(call, apply, [values[position]])
                (constrained[position],) = self.inline(jaxpr, [values[position]], own, 1)
        return tuple(constrained)

    def _unroll(
        self,
        scan: Equation,
        operands: tuple[GraphValue, ...],
        own: VirtualDevice | None,
        repeats: int,
    ) -> tuple[GraphValue, ...]:
        body, length = scan.params["jaxpr"], scan.params["length"]
        # Operands are constants, carries, then what is scanned over, which has one more dimension.
        whole = sum(o.type.ndim == i.ndim for o, i in zip(operands, body.in_avals, strict=True))
        carried = sum(
            o.aval.ndim == i.ndim for o, i in zip(scan.outvars, body.out_avals, strict=True)
        )
        fixed, carry = operands[: whole - carried], operands[whole - carried : whole]
        # The index is an operand and not part of the code, so that iterations share their kernels.
        index_type = jax.typeof(np.zeros(1, np.uint32))
        take = _trace(scan, _take, [GraphValue(index_type), *operands[whole:]]) if length else None
        rows: list[tuple[GraphValue, ...]] = [()] * length
        for step in reversed(range(length)) if scan.params["reverse"] else range(length):
            index = GraphValue(index_type, constant=np.array([step], np.uint32))
            slices = self.inline(take, (index, *operands[whole:]), None, repeats)
            results = self.inline(body, (*fixed, *carry, *slices), own, repeats)
            carry, rows[step] = results[:carried], results[carried:]
        stacked: list[Any] = []
        for position, variable in enumerate(scan.outvars[carried:]):
            column = [row[position] for row in rows]
            stack = _trace(scan, functools.partial(_stack, variable.aval), column)
            stacked += self.inline(stack, column, None, repeats)
        return (*carry, *stacked)


def _trace(source: Equation, function: Any, operands: Sequence[GraphValue]) -> Jaxpr:
    """Traces a function that replaces part of `source`, and gives it that source line."""

    def located(*arrays: Any) -> Any:
        with jax_jaxprs.as_source_of(source):
            return function(*arrays)

    return jax.make_jaxpr(located)(*(value.type for value in operands))


def _take(index: Any, *arrays: Any) -> list[Any]:
    return [jax.lax.dynamic_index_in_dim(each, index[0], keepdims=False) for each in arrays]


def _stack(aval: Any, *rows: Any) -> Any:
    return jnp.stack(rows) if rows else jnp.zeros(aval.shape, aval.dtype)
