"""Writes float32 sines and cosines as short polynomials. XLA's own suit any argument, at a cost.

An argument is taken as `k + r` half turns, with `k` whole and `r` within a half. Rounding that
quotient costs about one bit of the argument, so the error is under 3e-7 + 2e-7 |x|.
"""

import math
from typing import Any

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from prejit.ir import mlir

OPTION = "prejit_inline_trigonometry"

# Minimax fits, in r squared, of sin(pi r) / r and of cos(pi r).
_SINE = 3.14159274, -5.16771030, 2.55007768, -0.598292172, 0.0776593983
_COSINE = 1.0, -4.93479538, 4.05845118, -1.33209383, 0.220080644

_LARGEST = 2.0**24  # From here on, floats are two radians or more apart, and `r` is taken as 0.


def inline(module: ir.Module) -> None:
    """Rewrites each one that has no attribute, such as a sharding or an accuracy."""
    for operation in mlir.walk(module):
        if operation.name in ("stablehlo.sine", "stablehlo.cosine") and not len(
            operation.attributes
        ):
            kind = ir.RankedTensorType(operation.result.type)
            if isinstance(kind.element_type, ir.F32Type) and kind.has_static_shape:
                with module.context, operation.location, ir.InsertionPoint(operation):
                    value = _write(operation.operands[0], operation.name == "stablehlo.sine")
                mlir.replace(operation, [value])


def _write(x: Any, is_sine: bool) -> Any:
    add, subtract, multiply = stablehlo.add, stablehlo.subtract, stablehlo.multiply

    def number(value: float) -> Any:
        scalar = ir.FloatAttr.get(x.type.element_type, float(np.float32(value)))
        return stablehlo.constant(ir.DenseElementsAttr.get_splat(x.type, scalar))

    def compare(left: Any, direction: str, right: Any) -> Any:
        return stablehlo.compare(left, right, stablehlo.ComparisonDirectionAttr.get(direction))

    half_turns = multiply(x, number(1 / math.pi))
    k = stablehlo.round_nearest_even(half_turns)
    huge = stablehlo.and_(compare(stablehlo.abs(x), "GE", number(_LARGEST)), stablehlo.is_finite(x))
    r = stablehlo.select(huge, number(0), subtract(half_turns, k))
    turns = multiply(k, number(0.5))
    sign = stablehlo.select(compare(turns, "EQ", stablehlo.floor(turns)), number(1), number(-1))

    # In pairs of terms, which a CPU works on side by side.
    a, b, c, d, e = map(number, _SINE if is_sine else _COSINE)
    square = multiply(r, r)
    fourth = multiply(square, square)
    high = add(add(c, multiply(d, square)), multiply(e, fourth))
    polynomial = add(add(a, multiply(b, square)), multiply(high, fourth))
    return multiply(polynomial, multiply(sign, r) if is_sine else sign)
