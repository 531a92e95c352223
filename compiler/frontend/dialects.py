"""Rewrites what other producers mix into StableHLO, so that the module can be stored portably."""

import graphlib
import re
from typing import Any

import numpy as np
from jaxlib.mlir import ir

from prejit.compiler.frontend.lowering import ProgramError
from prejit.ir import functions, mlir

_PORTABLE = ("stablehlo.", "chlo.", "sdy.", "func.", "builtin.module")
# MHLO's hints to a scheduler or a partitioner. Each returns its first operand.
_IDENTITIES = ("mhlo.copy", "mhlo.add_dependency", "mhlo.domain")
_BLOB = re.compile(r'^\s*("(?:[^"\\]|\\.)*"|[^\s:]+): "0x[0-9A-F]{8}([0-9A-F]*)"', re.MULTILINE)


def to_stablehlo(module: ir.Module, label: str) -> ir.Module:
    """Returns the module with no MHLO, and with its weights inline. It may change its argument."""
    _inline_resources(module, label)
    operations = mlir.walk(module)
    for op in reversed(operations):
        if op.name in _IDENTITIES:
            mlir.replace(op, [op.operands[0]])
        elif op.name == "mhlo.fusion":
            _unfuse(op)
    if any(op.name.startswith("mhlo.") for op in mlir.walk(module)):
        return mlir.from_mhlo(module, label)
    return module


def lower_the_rest(module: ir.Module, label: str) -> ir.Module:
    """Folds away the operations of other dialects, as XLA does, or refuses one that stays."""
    _convert_constants(module)
    if _foreign(module):
        mlir.run_passes(module, "canonicalize", label)
        _convert_constants(module)
    if not (left := _foreign(module)):
        return module
    try:  # Writing an artifact turns computations on shapes into StableHLO.
        return mlir.parse(mlir.serialize(module), trusted=True)
    except mlir.ModuleError:
        raise ProgramError(
            f"{label}{line(left[0].location)}: {left[0].name} is not StableHLO, and XLA cannot "
            "compile it. Convert the module to StableHLO."
        ) from None


def merge_blocks(module: ir.Module, label: str) -> None:
    """Leaves each function one block, or refuses the branch that prevents it."""
    if any(len(function.regions[0].blocks) > 1 for function in functions.functions(module)):
        mlir.run_passes(module, "canonicalize", label)
    for op in mlir.walk(module):
        if op.successors:
            raise ProgramError(
                f"{label}{line(op.location)}: {op.name} is not StableHLO, and XLA cannot compile "
                "it. Write loops and branches with stablehlo.while, stablehlo.if or stablehlo.case."
            )


def refuse_recursion(module: ir.Module, label: str) -> None:
    """XLA would follow a function that calls itself until its stack overflowed."""
    callees: dict[str, set[str]] = {}
    for op in mlir.walk(module):
        if op.name == "func.func":
            own = callees[functions.name_of(op)] = set()
        elif op.name in ("func.call", "stablehlo.composite"):
            key = "callee" if op.name == "func.call" else "decomposition"
            own.add(ir.FlatSymbolRefAttr(op.attributes[key]).value)
    try:
        graphlib.TopologicalSorter(callees).prepare()
    except graphlib.CycleError as error:
        raise ProgramError(
            f"{label}: @{error.args[1][0]} calls itself, and XLA compiles no recursion. Write it "
            "with stablehlo.while."
        ) from None


def line(location: ir.Location) -> str:
    """What follows a module's label to say where an operation is, if that is known."""
    if not (match := re.search(r'"([^"]*)":(\d+):', str(location))):
        return ""
    return f":{match[2]}" if match[1] == "-" else f" (from {match[1]}:{match[2]})"


def _foreign(module: ir.Module) -> list[ir.Operation]:
    return [op for op in mlir.walk(module) if not op.name.startswith(_PORTABLE)]


def _convert_constants(module: ir.Module) -> None:
    for op in mlir.walk(module):
        if op.name == "arith.constant" and functions.array_type(op.result.type):
            with module.context, op.location, ir.InsertionPoint(op):
                value = {"value": op.attributes["value"]}
                made = ir.Operation.create("stablehlo.constant", [op.result.type], attributes=value)
            mlir.replace(op, made.results)


def _unfuse(fusion: Any) -> None:
    block = fusion.regions[0].blocks[0]
    for argument, operand in zip(block.arguments, fusion.operands, strict=True):
        argument.replace_all_uses_with(operand)
    *body, returned = block.operations
    for op in body:
        op.move_before(fusion)
    mlir.replace(fusion, list(returned.operands))


def _inline_resources(module: ir.Module, label: str) -> None:
    """Makes each `dense_resource` a dense value. MLIR's bindings give its bytes only as text."""
    blobs: dict[str, str] | None = None
    for op in mlir.walk(module):
        if not op.name.endswith(".constant"):
            continue
        try:
            value = op.attributes["value"]
        except (KeyError, TypeError, ValueError):  # Old bindings raise on reading a complex value.
            continue
        text = "" if isinstance(value, ir.DenseElementsAttr) else str(value)
        if text.startswith("sparse<"):
            raise ProgramError(
                f"{label}{line(op.location)}: XLA takes no sparse constant. Write it as dense<...>."
            )
        if not text.startswith("dense_resource<"):
            continue
        if blobs is None:
            blobs = dict(_BLOB.findall(str(module).rpartition("\n{-#")[2]))
        name = text.removeprefix("dense_resource<").rpartition("> : ")[0]
        op.attributes["value"] = _dense(op, name, blobs.get(name), label)


def _dense(op: Any, name: str, hexadecimal: str | None, label: str) -> ir.Attribute:
    kind, where = op.result.type, f"{label}{line(op.location)}: dense_resource<{name}>"
    if hexadecimal is None:
        raise ProgramError(f"{where} has no data. Save the module without eliding its constants.")
    try:
        with op.context, op.location:
            if str(kind.element_type) == "i1":  # A byte for each, where dense text may have a bit.
                flags = np.frombuffer(bytes.fromhex(hexadecimal), np.uint8).reshape(kind.shape)
                return ir.DenseElementsAttr.get(flags != 0, type=kind)
            return ir.Attribute.parse(f'dense<"0x{hexadecimal}"> : {kind}')
    except (ir.MLIRError, ValueError):
        raise ProgramError(
            f"{where} has {len(hexadecimal) // 2} bytes, which do not make a {kind}. Save the "
            "module again."
        ) from None
