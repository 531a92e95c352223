"""Convolutions. XLA gives this thunk the float32 ones, with their channels last."""

import math
from collections.abc import Sequence

from prejit.compat.schemas import Message
from prejit.compiler.native.code import Buffer, Code, UnsupportedError
from prejit.compiler.native.thunks import dot

_AXES = 3
_WINOGRAD_INPUTS = range(32, 257, 16)  # See PREJIT_WINOGRAD_MOST_INPUTS.
_UNIT_AXIS = 1, 1, 1, 1, 0, 1, 1


def emit_convolution(thunk: Message, code: Code) -> None:
    """See `c/convolution.h`."""
    source, kernel, out = map(
        code.buffer,
        (thunk.input_buffer_shape, thunk.kernel_buffer_shape, thunk.output_buffer_shape),
    )
    if not (source.size and kernel.size and out.size):
        dot.clear(out, code)
        return
    _check(thunk, source, kernel, out)
    groups = thunk.feature_group_count
    inputs, outputs = kernel.shape[-2], kernel.shape[-1] // groups
    axes = [
        (size, w.size, result, w.stride, w.padding_low, w.base_dilation, w.window_dilation)
        for size, w, result in zip(
            source.shape[1:-1], thunk.window.dimensions, out.shape[1:-1], strict=True
        )
    ]
    axes = [_UNIT_AXIS] * (_AXES - len(axes)) + axes
    listed = ", ".join(f"{{{', '.join(map(str, axis))}}}" for axis in axes)
    code.use("convolution.c")
    shape = code.define(
        "prejit_convolution",
        f"{{.batch = {source.shape[0]}, .groups = {groups}, .inputs = {inputs}, "
        f".outputs = {outputs}, .axes = {{{listed}}}}}",
    )
    is_precise = any(code.instruction.precision_config.operand_precision)
    function = "prejit_convolve"
    if inputs == outputs == 1 < groups:
        function += "_depthwise"
    elif (
        groups == 1
        and not is_precise
        and _suits_winograd(thunk.window.dimensions, inputs, out.shape)
    ):
        function += "_winograd"
    code.line(
        f"{function}(run->pool, &{shape}, {source.pointer}, {kernel.pointer}, {out.pointer});"
    )


def _suits_winograd(window: Sequence[Message], inputs: int, shape: Sequence[int]) -> bool:
    """Whether the method applies, and has enough channels and pixels to repay its transforms."""
    steps = [(w.size, w.stride, w.base_dilation, w.window_dilation) for w in window]
    return (
        steps == [(3, 1, 1, 1)] * 2
        and inputs in _WINOGRAD_INPUTS
        and shape[-1] % 32 == 0
        and min(shape[1:3]) >= 4
        and math.prod(shape[:-1]) >= 128
    )


def _check(thunk: Message, *buffers: Buffer) -> None:
    """XLA compiles every other form as a kernel. A release that did not must not go unnoticed."""
    n, window = thunk.dimension_numbers, thunk.window.dimensions
    orders = (
        [n.input_batch_dimension, *n.input_spatial_dimensions, n.input_feature_dimension],
        [
            *n.kernel_spatial_dimensions,
            n.kernel_input_feature_dimension,
            n.kernel_output_feature_dimension,
        ],
        [n.output_batch_dimension, *n.output_spatial_dimensions, n.output_feature_dimension],
    )
    if len(window) > _AXES or any(each.window_reversal for each in window):
        raise UnsupportedError(f"its window is reversed, or has more than {_AXES} dimensions")
    for buffer, order in zip(buffers, orders, strict=True):
        if buffer.dtype != "float32":
            raise UnsupportedError(f"it convolves {buffer.dtype}")
        if order != sorted(order) or any(
            size > 1 and stride != math.prod(buffer.shape[axis + 1 :])
            for axis, (size, stride) in enumerate(zip(buffer.shape, buffer.strides, strict=True))
        ):
            raise UnsupportedError("its arrays are not laid out with their channels last")
