"""Turns float32 sums, maxima and minima along an array's last axes into calls to `c/reduce.h`.

`jax.jit` hands these to a library inside jaxlib. Without that, XLA reduces one element at a time.
"""

import math
from typing import Any

from jaxlib.mlir import ir

from prejit.compiler.native import custom_calls, views
from prejit.ir import mlir

TARGET = "prejit.reduce"
IDENTITIES = {"add": 0.0, "maximum": -math.inf, "minimum": math.inf}
"""By the name of the operation, which is the call's `backend_config`."""

_SHORTEST_ROW = 33  # XLA fuses a shorter one with whatever computes it.
_LONGEST_SUM = 8192  # Over more, XLA's tree of sums is more accurate.
_FEWEST_ELEMENTS = 2048


def replace(reduce: Any) -> bool:
    """Replaces a `stablehlo.reduce` if it can, and says whether it did."""
    if len(reduce.results) != 1 or views.element(reduce.result) != "f32":
        return False
    source, initial = reduce.operands
    name, kept = _operation(reduce), reduce.result.type.rank
    if not (name in IDENTITIES and source.type.has_static_shape and views.element(source) == "f32"):
        return False
    length = math.prod(source.type.shape[kept:])
    if (
        any(axis < kept for axis in reduce.opview.dimensions)
        or _constant(initial) != IDENTITIES[name]
        or length < _SHORTEST_ROW
        or (name == "add" and length > _LONGEST_SUM)
        or math.prod(source.type.shape) < _FEWEST_ELEMENTS
    ):
        return False
    with reduce.location, ir.InsertionPoint(reduce):
        mlir.replace(reduce, [custom_calls.create(TARGET, name, [source], reduce.result.type)])
    return True


def _operation(reduce: Any) -> str:
    """The name of the one operation that its body applies to its two arguments, or else ''."""
    (block,) = reduce.regions[0].blocks
    first, *rest = block.operations
    is_plain = (
        len(rest) == 1
        and list(first.operands) in (list(block.arguments), list(block.arguments)[::-1])
        and list(rest[0].operands) == list(first.results)
    )
    return str(first.operation.name).removeprefix("stablehlo.") if is_plain else ""


def _constant(value: Any) -> float | None:
    if isinstance(value, ir.OpResult) and value.owner.operation.name == "stablehlo.constant":
        number = value.owner.attributes["value"]
        if isinstance(number, ir.DenseElementsAttr):
            return ir.FloatAttr(number.get_splat_value()).value
    return None
