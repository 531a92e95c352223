"""Takes large constants out of a module, so that a bundle stores each once for all its variants."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import func

from prejit.ir import functions, mlir
from prejit.runtime.calls.dtypes import numpy_dtype

LARGE = 1 << 14
"""Constants with fewer elements stay in the code, where XLA can fold them."""


def hoist(module: ir.Module) -> list[np.ndarray[Any, Any]]:
    """Makes each large constant a leading parameter of `main`, and returns their values.

    One in a called function is passed down to it. One inside a manual region stays where it is.
    """
    operations = mlir.walk(module)
    constants = [(op, value) for op in operations if (value := _large_value(op)) is not None]
    if not constants:
        return []
    by_name = {functions.name_of(op): op for op in functions.functions(module)}
    callers: dict[str, list[Any]] = {name: [] for name in by_name}
    for operation in operations:
        for symbol in _symbols(operation):
            callers.get(symbol, []).append(operation)

    @functools.cache
    def reachable(name: str | None) -> bool:
        """Whether a parameter of `main` can be passed all the way to a function."""
        calls = callers.get(name or "", ())
        return name == "main" or (
            bool(calls)
            and all(
                call.name == "func.call" and reachable(_function_around(call)) for call in calls
            )
        )

    constants = [(op, value) for op, value in constants if reachable(_function_around(op))]
    with module.context, ir.Location.unknown():
        parameters = _prepend(by_name["main"], [op.result.type for op, _ in constants])
        for (operation, _), parameter in zip(constants, parameters, strict=True):
            passed = {"main": parameter}
            own = _pass_to(_function_around(operation) or "", passed, by_name, callers)
            operation.result.replace_all_uses_with(own)
            operation.erase()
    return [value for _, value in constants]


def _large_value(operation: ir.Operation) -> np.ndarray[Any, Any] | None:
    if operation.name != "stablehlo.constant":
        return None
    kind = operation.result.type
    if (size := math.prod(kind.shape)) < LARGE:
        return None
    dtype = numpy_dtype((functions.array_type(kind) or ((), "token"))[1])
    if dtype.kind in "iuf" and dtype.isbuiltin == 1:
        value = operation.attributes["value"]
        is_splat = getattr(value, "is_splat", True)
        return None if is_splat else np.array(value, dtype).reshape(kind.shape)
    # MLIR's bindings give other types only as text, which is hexadecimal unless all are equal.
    text = str(operation.get_asm(use_local_scope=True))
    data = bytes.fromhex(text.partition('dense<"0x')[2].partition('"')[0])
    flat = np.frombuffer(data, np.uint8)
    if dtype.kind == "b" and len(flat) == -(-size // 8):
        flat = np.unpackbits(flat, count=size, bitorder="little")
    return flat.view(dtype).reshape(kind.shape) if len(flat) == size * dtype.itemsize else None


def _symbols(operation: Any) -> list[str]:
    """The names that an operation's attributes refer to."""
    if operation.name == "stablehlo.constant":  # Old bindings raise on reading a complex value.
        return []
    found = [operation.attributes[name] for name in operation.attributes]
    return [name for attribute in found for name in functions.symbols(attribute)]


def _function_around(operation: Any) -> str | None:
    """The function whose values the operation can use, or None if an isolated region intervenes."""
    parent = operation.parent
    while parent.name in ("stablehlo.while", "stablehlo.case", "stablehlo.if"):
        parent = parent.parent
    return functions.name_of(parent) if parent.name == "func.func" else None


def _pass_to(
    name: str, passed: dict[str, Any], by_name: dict[str, Any], callers: dict[str, list[Any]]
) -> Any:
    """The constant's value in the function `name`, given `passed`, its value in some others."""
    if name not in passed:
        (passed[name],) = _prepend(by_name[name], [passed["main"].type])
        for position, call in enumerate(callers[name]):
            operand = _pass_to(_function_around(call) or "", passed, by_name, callers)
            types = [result.type for result in call.results]
            wider = func.CallOp(
                types,
                name,
                [operand, *call.operands],
                loc=call.location,
                ip=ir.InsertionPoint(call),
            ).operation
            for key in call.attributes:
                wider.attributes[key] = call.attributes[key]
            mlir.replace(call, wider.results)
            callers[name][position] = wider
    return passed[name]


def _prepend(function: Any, types: Sequence[ir.Type]) -> list[Any]:
    """Gives a function new leading parameters. MLIR's bindings can only append and erase them."""
    block = function.regions[0].blocks[0]
    old = list(block.arguments)
    new = [block.add_argument(kind, ir.Location.unknown()) for kind in types]
    for argument in old:
        argument.replace_all_uses_with(block.add_argument(argument.type, argument.location))
    for position in reversed(range(len(old))):
        block.erase_argument(position)
    results = ir.FunctionType(function.attributes["function_type"].value).results
    kind = ir.FunctionType.get([argument.type for argument in block.arguments], results)
    function.attributes["function_type"] = ir.TypeAttr.get(kind)
    if "arg_attrs" in function.attributes:
        attributes = [ir.DictAttr.get({})] * len(types) + list(function.attributes["arg_attrs"])
        function.attributes["arg_attrs"] = ir.ArrayAttr.get(attributes)
    return new
