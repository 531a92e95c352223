"""The calls that `reductions` puts in place of sums, maxima and minima."""

from prejit.compat.schemas import Message
from prejit.compiler.native import reductions
from prejit.compiler.native.code import Code, UnsupportedError


def emit_reduction(thunk: Message, code: Code) -> None:
    """See `c/reduce.h`."""
    (source,) = map(code.buffer, thunk.op_buffers.arguments_shapes)
    (out,) = map(code.buffer, thunk.op_buffers.results_shapes)
    if (name := thunk.backend_config) not in reductions.IDENTITIES:
        raise UnsupportedError(f"it reduces with {name!r}")
    rows, length = out.size // 4, source.size // out.size
    code.use("reduce.c")
    code.line(
        f"prejit_reduce_{name}(run->pool, {rows}, {length}, {source.pointer}, {out.pointer});"
    )
