"""Takes out of a module, before XLA sees it, the operations that prejit's own C runs faster."""

from prejit.compiler.native import products, reductions, views
from prejit.ir import mlir

EMITTERS = {products.TARGET: "product", reductions.TARGET: "reduction"}
"""For each custom call that `rewrite` makes, the kind of its emitter in `thunks`."""

_REPLACERS = {"stablehlo.dot_general": products.replace, "stablehlo.reduce": reductions.replace}


def rewrite(data: bytes) -> bytes:
    """Takes and returns portable StableHLO."""
    module = mlir.parse(data, trusted=True)
    if b"dot_general" in data:
        views.expose(module)
    found = [each for each in mlir.walk(module) if each.name in _REPLACERS]
    with module.context:
        changed = [_REPLACERS[each.name](each) for each in found]
    return mlir.serialize(module) if any(changed) else data
