"""Collectives, as under a mesh of one device. A program for more is refused before this."""

from prejit.compat.schemas import Message
from prejit.compiler.native import copying
from prejit.compiler.native.code import Code
from prejit.compiler.native.thunks import dot


def emit_collective(thunk: Message, code: Code) -> None:
    """The device gets its own arrays back, or zeros from a permutation that sends it nothing."""
    is_permutation = thunk.HasField("collective_permute_thunk")
    receives = not is_permutation or thunk.collective_permute_thunk.source_target_pairs
    sources = map(code.buffer, thunk.op_buffers.source_shapes_buffer_slices)
    results = map(code.buffer, thunk.op_buffers.destination_shapes_buffer_slices)
    for source, to in zip(sources, results, strict=True):
        if receives:
            sides = (to.pointer, to.strides), (source.pointer, source.strides)
            code.line(copying.statement(to.dtype, to.shape, *sides))
        else:
            dot.clear(to, code)
