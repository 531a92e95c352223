"""Takes out of a module, before XLA sees it, the operations that prejit's own C runs faster."""

from collections.abc import Iterator
from typing import Any

from jaxlib.mlir import ir

from prejit.compiler.native import products, reductions, views
from prejit.ir import functions, mlir

EMITTERS = {products.TARGET: "product", reductions.TARGET: "reduction"}
"""For each custom call that `rewrite` makes, the kind of its emitter in `thunks`."""

_REPLACERS = {"stablehlo.dot_general": products.replace, "stablehlo.reduce": reductions.replace}
_CONTROL_FLOW = "stablehlo.case", "stablehlo.if", "stablehlo.while", "sdy.manual_computation"
_CALLEES = {"func.call": "callee", "stablehlo.composite": "decomposition"}


def rewrite(data: bytes) -> bytes:
    """Takes and returns portable StableHLO."""
    module = mlir.parse(data, trusted=True)
    if b"dot_general" in data:
        views.expose(module)
    operations = mlir.walk(module)
    inside = _inside_kernels(module, operations)
    found = [each for each in operations if each.name in _REPLACERS and each not in inside]
    with module.context:
        changed = [_REPLACERS[each.name](each) for each in found]
    return mlir.serialize(module) if any(changed) else data


def _inside_kernels(module: ir.Module, operations: list[ir.Operation]) -> set[ir.Operation]:
    """What reducers, comparators and the like run. XLA cannot compile a custom call there."""
    unseen = {functions.name_of(each): each for each in functions.functions(module)}
    outside = ("builtin.module", "func.func", *_CONTROL_FLOW)
    pending = [each for each in operations if len(each.regions) and each.name not in outside]
    inside = set()
    while pending:
        for each in _children(pending.pop()):
            inside.add(each)
            pending.append(each)
            if each.name in _CALLEES:
                callee = ir.FlatSymbolRefAttr(each.attributes[_CALLEES[each.name]]).value
                pending += [unseen.pop(callee)] if callee in unseen else []
    return inside


def _children(operation: Any) -> Iterator[ir.Operation]:
    return (each.operation for region in operation.regions for block in region for each in block)
