"""Writes the custom calls by which an operation reaches an emitter, untouched by XLA."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxlib.mlir import ir


def create(target: str, config: str, operands: Sequence[Any], result: Any) -> Any:
    """Inserts a call whose operands and one result are row-major, and returns the result."""
    attributes = {
        "call_target_name": ir.StringAttr.get(target),
        "backend_config": ir.StringAttr.get(config),
        "operand_layouts": ir.ArrayAttr.get([_row_major(each.type.rank) for each in operands]),
        "result_layouts": ir.ArrayAttr.get([_row_major(result.rank)]),
    }
    return ir.Operation.create("stablehlo.custom_call", [result], operands, attributes).result


def _row_major(rank: int) -> ir.Attribute:
    minor_to_major = np.arange(rank - 1, -1, -1, dtype=np.int64)
    return ir.DenseIntElementsAttr.get(minor_to_major, type=ir.IndexType.get())
