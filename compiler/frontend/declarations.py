"""A function that a module declares and does not define is a symbol for the linker."""

from jaxlib.mlir import ir

from prejit.compiler.frontend.lowering import EXTERN_CALL
from prejit.ir import functions, mlir


def to_externs(module: ir.Module) -> None:
    """Turns each call of a function with no body into the call that `prejit.extern` makes."""
    declared = {
        functions.name_of(op): op
        for op in module.body.operations
        if op.operation.name == "func.func" and not op.regions[0].blocks
    }
    for call in mlir.walk(module) if declared else ():
        if call.name != "func.call":
            continue
        if (name := ir.FlatSymbolRefAttr(call.attributes["callee"]).value) in declared:
            names = {"call_target_name": EXTERN_CALL, "backend_config": name}
            with module.context, call.location, ir.InsertionPoint(call):
                custom = ir.Operation.create(
                    "stablehlo.custom_call",
                    results=[result.type for result in call.results],
                    operands=list(call.operands),
                    attributes={key: ir.StringAttr.get(value) for key, value in names.items()},
                )
            mlir.replace(call, custom.results)
    for declaration in declared.values():
        declaration.erase()
