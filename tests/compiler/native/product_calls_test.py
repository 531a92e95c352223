"""Which products become calls, and what copies that spares. `products_test` checks their values."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from prejit.compiler.native import rewriting
from prejit.ir import mlir


def array(*shape, dtype="float32"):
    return jax.ShapeDtypeStruct(shape, jnp.dtype(dtype))


def calls(function, *arguments):
    """For each call, the types of its two arrays and of its result."""
    module = mlir.parse(jax.jit(function).lower(*arguments).as_text(), trusted=True)
    rewritten = mlir.parse(rewriting.rewrite(mlir.serialize(module)), trusted=True)
    return [
        [str(value.type)[len("tensor<") : -1] for value in (*list(each.operands)[:2], each.result)]
        for each in mlir.walk(rewritten)
        if each.name == "stablehlo.custom_call"
    ]


def test_attention_reads_its_heads_in_place_and_writes_them_in_order():
    def attend(qkv):
        q, k, v = (x.reshape(2, 32, 4, 8) for x in jnp.split(qkv, 3, -1))
        return jnp.einsum("bhts,bshd->bthd", jnp.exp(jnp.einsum("bthd,bshd->bhts", q, k)), v)

    assert calls(attend, array(2, 32, 96)) == [
        ["2x32x96xf32", "2x32x96xf32", "2x4x32x32xf32"],
        ["2x4x32x32xf32", "2x32x96xf32", "2x32x4x8xf32"],
    ]


@pytest.mark.parametrize(
    ("dtype", "name"), [("bfloat16", "bf16"), ("float16", "f16"), ("int8", "i8")]
)
def test_narrow_weights_stay_narrow(dtype, name):
    found = calls(lambda w, x: w.astype(x.dtype) @ x, array(90, 80, dtype=dtype), array(80))
    assert found == [["80xf32", f"90x80x{name}", "90xf32"]]


def test_a_conversion_that_rounds_is_kept():
    def rounded(x, w):
        return x @ w.astype(jnp.bfloat16).astype(np.float32)

    assert calls(rounded, array(80), array(80, 90)) == [["80xf32", "80x90xbf16", "90xf32"]]


def test_a_scan_reads_each_layer_from_the_stack():
    def layers(x, stack):
        return lax.scan(lambda x, w: (x @ w, None), x, stack)[0]

    assert calls(layers, array(80), array(3, 80, 80)) == [["80xf32", "3x80x80xf32", "80xf32"]]


def test_only_the_slice_of_a_narrow_left_operand_is_widened():
    found = calls(
        lambda w, x: w[:40].astype(x.dtype) @ x, array(900, 80, dtype="int8"), array(80, 50)
    )
    assert found == [["40x80xf32", "80x50xf32", "40x50xf32"]]


def test_a_tiny_product_is_left_for_xla_to_fuse():
    assert calls(jnp.dot, array(3, 3), array(3, 3)) == []
    assert calls(jnp.matmul, array(999, 3, 3), array(999, 3, 3)) == []
