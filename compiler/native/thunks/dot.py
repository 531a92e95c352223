"""Matrix products: XLA's dot thunks, and the calls that `products` puts in place of others."""

import math
from collections.abc import Sequence

from prejit.compat.schemas import Message
from prejit.compiler.native import contraction, products
from prejit.compiler.native.code import Buffer, Code, UnsupportedError

# The macros for `c/matmul.c`, by the dtypes of the result and of the right operand.
_MACROS: dict[tuple[str, str], dict[str, object]] = {
    ("float32", "float32"): {"SUFFIX": "f32", "SCALAR": "float"},
    ("float32", "bfloat16"): {"SUFFIX": "f32_bf16", "SCALAR": "float", "BF16": 1},
    ("float32", "float16"): {"SUFFIX": "f32_f16", "SCALAR": "float", "F16": 1},
    ("float32", "int8"): {"SUFFIX": "f32_s8", "SCALAR": "float", "S8": 1},
    ("float64", "float64"): {"SUFFIX": "f64", "SCALAR": "double"},
    ("int32", "int32"): {"SUFFIX": "s32", "SCALAR": "unsigned"},  # Which wraps, as XLA's does.
    ("complex64", "complex64"): {"SUFFIX": "c64", "SCALAR": "float", "COMPLEX": 1},
    ("complex128", "complex128"): {"SUFFIX": "c128", "SCALAR": "double", "COMPLEX": 1},
}


def emit_dot(thunk: Message, code: Code) -> None:
    """A product that XLA has brought to at most three dimensions and a batch."""
    lhs, rhs, out = map(
        code.buffer, (thunk.lhs_buffer_shape, thunk.rhs_buffer_shape, thunk.out_buffer_shape)
    )
    if not (lhs.size and rhs.size):
        clear(out, code)
        return
    numbers = thunk.dot_dimensions
    arranged = contraction.arrange(
        contraction.dot_axes(
            (lhs.shape, rhs.shape),
            (lhs.strides, rhs.strides, out.strides),
            list(zip(numbers.lhs_batch_dimensions, numbers.rhs_batch_dimensions, strict=True)),
            list(
                zip(
                    numbers.lhs_contracting_dimensions,
                    numbers.rhs_contracting_dimensions,
                    strict=True,
                )
            ),
        )
    )
    if not arranged:
        raise UnsupportedError("its operands have layouts that no matrix product reads")
    product, swapped = arranged
    _multiply(product, *((rhs, lhs) if swapped else (lhs, rhs)), out, code)


def emit_product(thunk: Message, code: Code) -> None:
    """A custom call to `products.TARGET`."""
    call = products.Call.decode(thunk.backend_config)
    lhs, rhs, *dynamic = map(code.buffer, thunk.op_buffers.arguments_shapes)
    (out,) = map(code.buffer, thunk.op_buffers.results_shapes)
    offsets = [[f"{offset:d}"] if offset else [] for offset in call.offsets]
    for terms, more in zip(offsets, dynamic, strict=False):
        terms.append(f"*(const int64_t*)({more.pointer})")
    _multiply(call.product, lhs, rhs, out, code, offsets)


def clear(out: Buffer, code: Code) -> None:
    """The result of summing nothing."""
    if out.size:
        code.line(f"__builtin_memset({out.pointer}, 0, {out.size});")


def _multiply(
    product: contraction.Product,
    lhs: Buffer,
    rhs: Buffer,
    out: Buffer,
    code: Code,
    offsets: Sequence[Sequence[str]] = ((), ()),
) -> None:
    if lhs.dtype != out.dtype or (out.dtype, rhs.dtype) not in _MACROS:
        raise UnsupportedError(f"it multiplies {lhs.dtype} by {rhs.dtype} to give {out.dtype}")
    macros = _MACROS[out.dtype, rhs.dtype]
    kind = "matvec" if product.is_matvec and "COMPLEX" not in macros else "matmul"
    code.use("matmul.c", **macros, **({"VECTOR": 1} if kind == "matvec" else {}))
    shape = code.define("prejit_matmul", product.initializer())
    left, right = map(_address, (lhs, rhs), offsets)
    function = f"prejit_{kind}_{macros['SUFFIX']}"
    code.line(f"{function}(run->pool, &{shape}, {left}, {right}, {out.pointer});")


def _address(buffer: Buffer, offsets: Sequence[str]) -> str:
    width = buffer.size // math.prod(buffer.shape)
    return " + ".join([buffer.pointer, *(f"(int64_t){width} * {offset}" for offset in offsets)])
