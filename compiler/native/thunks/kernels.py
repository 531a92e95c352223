"""XLA's own kernels, copies, and the ids of the one device."""

import math

from prejit.compat.schemas import Message
from prejit.compiler.native import copying
from prejit.compiler.native.code import Code

XLA_OPTIONS = {
    "xla_cpu_experimental_ynn_fusion_type": "",  # These would call a library inside jaxlib.
    "prejit_cpu_strip": False,  # Errors name the instruction that a thunk came from.
}

_GRAIN = 5000  # PREJIT_GRAIN.


def emit_kernel(thunk: Message, code: Code) -> None:
    """XLA cuts a kernel into workgroups only if each is worth a thread."""
    buffers = (*thunk.arguments_buffers, *thunk.results_buffers)
    groups = thunk.num_workgroups.x, thunk.num_workgroups.y, thunk.num_workgroups.z
    if any(each.slice.size for each in thunk.results_buffers):
        places = (code.place(each.slice) for each in buffers)
        fields = code.symbol(thunk.kernel_name), *groups, math.prod(groups) * _GRAIN, *places
        code.line(f"LAUNCH({', '.join(map(str, fields))});")


def emit_copy(thunk: Message, code: Code) -> None:
    """The two sides may have different layouts."""
    if thunk.dst_buffer_shape.slice.size:  # A token has no bytes.
        to, source = code.buffer(thunk.dst_buffer_shape), code.buffer(thunk.src_buffer_shape)
        sides = (to.pointer, to.strides), (source.pointer, source.strides)
        code.line(copying.statement(to.dtype, to.shape, *sides))


def emit_partition_id(thunk: Message, code: Code) -> None:
    """There is one partition."""
    code.line(f"*(uint32_t*){code.pointer(thunk.logical_id_buffer)} = 0;")


emit_replica_id = emit_partition_id
