"""Traces a StableHLO value back through the operations that only rearrange or widen an array."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxlib.mlir import ir

from prejit.ir import functions, mlir

NARROW = ("bf16", "f16", "i8")
"""The element types that float32 products widen as they read them."""

_EXACT = {("i8", "bf16"), ("i8", "f16"), *((narrow, "f32") for narrow in NARROW)}
_READERS = ("stablehlo.dynamic_slice", "stablehlo.return")
_SHORT_FUNCTION = 12  # Operations.
_INLINED_DEPTH = 3


class Start(NamedTuple):
    """A dynamic slice's first index on one axis, which counts as 0 to `most`."""

    value: Any
    most: int
    stride: int


@dataclasses.dataclass(frozen=True)
class View:
    """An array, as strides into the row-major elements of `base`.

    Its first element is at `offset`, plus each of `starts` times its stride.
    """

    base: Any
    strides: Sequence[int]
    offset: int = 0
    starts: tuple[Start, ...] = ()


def expose(module: ir.Module) -> None:
    """Inlines the functions that would hide a view from a product, as XLA will in any case."""
    for _ in range(_INLINED_DEPTH):
        hiding = {functions.name_of(f): f for f in functions.functions(module) if _hides(f)}
        calls = [
            each
            for each in mlir.walk(module)
            if each.name == "func.call"
            and len(each.attributes) == 1
            and ir.FlatSymbolRefAttr(each.attributes["callee"]).value in hiding
        ]
        if not calls:
            return
        for call in calls:
            _inline(call, hiding[ir.FlatSymbolRefAttr(call.attributes["callee"]).value])
        mlir.run_passes(module, "symbol-dce")


def _hides(function: Any) -> bool:
    if functions.is_public(function) or len(function.regions[0].blocks) != 1:
        return False
    names = [each.operation.name for each in function.regions[0].blocks[0].operations]
    return "stablehlo.dot_general" in names or (
        "stablehlo.dynamic_slice" in names and len(names) <= _SHORT_FUNCTION
    )


def _inline(call: Any, function: Any) -> None:
    copy = function.operation.clone(ir.InsertionPoint(function))
    (block,) = copy.regions[0].blocks
    for parameter, operand in zip(block.arguments, call.operands, strict=True):
        parameter.replace_all_uses_with(operand)
    *body, end = block.operations
    for operation in body:
        operation.move_before(call)
    mlir.replace(call, list(end.operands))
    copy.erase()


def find(value: Any, limit: int = 6) -> list[View]:
    """The ways to read a value, from the one that spares the most copies to the value itself."""
    found: list[View | None] = []
    if limit and isinstance(value, ir.OpResult):
        operation: Any = value.owner.opview
        if step := _STEPS.get(operation.operation.name):
            source = operation.operands[0]
            if source.type.has_static_shape:
                found = [step(operation, view) for view in find(source, limit - 1)]
    return [*filter(None, found), View(value, dense(value.type.shape))]


def _through_transpose(operation: Any, view: View) -> View:
    return dataclasses.replace(view, strides=[view.strides[n] for n in operation.permutation])


def _through_convert(operation: Any, view: View) -> View | None:
    return view if widens(element(operation.operand), element(operation.result)) else None


def _through_slice(operation: Any, view: View) -> View | None:
    if isinstance(view.base, ir.OpResult) and len(list(view.base.uses)) == 1:
        return None  # XLA may compute the slice alone.
    skipped = sum(n * s for n, s in zip(operation.start_indices, view.strides, strict=True))
    strides = [n * s for n, s in zip(operation.strides, view.strides, strict=True)]
    return dataclasses.replace(view, strides=strides, offset=view.offset + skipped)


def _through_dynamic_slice(operation: Any, view: View) -> View | None:
    """As `lax.scan` takes one layer's weights from a stack."""
    source, *indices = operation.operands
    if any(use.owner.operation.name not in _READERS for use in view.base.uses):
        return None  # If the array is also updated, XLA might have to copy the whole of it.
    if any(element(index) not in ("i32", "i64") for index in indices):
        return None
    sizes = zip(source.type.shape, operation.result.type.shape, strict=True)
    starts = map(Start, indices, (whole - part for whole, part in sizes), view.strides)
    return dataclasses.replace(view, starts=(*view.starts, *(s for s in starts if s.most)))


def _through_reshape(operation: Any, view: View) -> View | None:
    old = [(n, s) for n, s in zip(operation.operand.type.shape, view.strides, strict=True) if n > 1]
    strides, left, stride = [], 1, 1  # What is left of the run of memory being cut into new axes.
    for size in reversed(operation.result.type.shape):
        while left % size:
            more, next_stride = old.pop()
            if left == 1:
                stride = next_stride
            elif next_stride != left * stride:
                return None
            left *= more
        strides.append(stride)
        left, stride = left // size, stride * size
    return dataclasses.replace(view, strides=strides[::-1])


_STEPS = {
    "stablehlo.convert": _through_convert,
    "stablehlo.dynamic_slice": _through_dynamic_slice,
    "stablehlo.reshape": _through_reshape,
    "stablehlo.slice": _through_slice,
    "stablehlo.transpose": _through_transpose,
}


def dense(shape: Sequence[int]) -> list[int]:
    """The strides of a row-major array."""
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def element(value: Any) -> str:
    """The type of an array's elements, as MLIR writes it."""
    return str(value.type.element_type)


def widens(source: str, result: str) -> bool:
    """Whether converting between these element types changes no value."""
    return source == result or (source, result) in _EXACT
