"""Layers that are folded into a loop, against jax.jit."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import prejit
from prejit import runtime
from prejit.compat import jaxlib_clients, jaxlib_plugins
from prejit.compiler import folding, staging
from prejit.compiler.link import locations
from prejit.ir import mlir
from tests.compiler.folding.folded import (
    assert_close,
    check_loops,
    count,
    layer,
    layers,
    lower,
    model,
    normal,
)

X = normal(3, 4, seed=99)


def shapes(depth, width=512, rows=128):
    return jax.eval_shape(lambda: (layers(depth, width), normal(rows, width)))


def test_only_what_reads_a_large_weight_is_written_for_each_layer():
    lowering = check_loops(model, layers(6), X)
    counts = {name: count(lowering, name) for name in ("while", "case", "dot_general", "tanh")}
    assert counts == {"while": 1, "case": 2, "dot_general": 6, "tanh": 1}
    assert count(check_loops(model, layers(6), X, largest_copied=64), "dot_general") == 1


def test_a_deep_model_has_several_loops():
    lowering = check_loops(model, layers(67), X / 100, tolerance=1e-2)
    assert (count(lowering, "while"), count(lowering, "dot_general")) == (3, 67)


def test_shared_weights_need_no_branch():
    lowering = check_loops(lambda params, x: model(params * 5, x), layers(1), X)
    assert (count(lowering, "while"), count(lowering, "case")) == (1, 0)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_constants_that_differ(dtype):
    weights = jax.tree.map(lambda array: array.astype(dtype), layers(5, width=12))

    def closed(x):
        for depth, each in enumerate(weights):
            x = layer(each, x) / (depth + 1)
        return x

    assert count(check_loops(closed, normal(3, 12).astype(dtype), tolerance=2e-2), "while") == 1


def test_stacked_transposed_and_twice_read_weights_and_a_cache_that_is_carried():
    def stacked(stack, weights, cache, x):
        for n, weight in enumerate(weights):
            x = layer(jax.tree.map(lambda array: array[n], stack), x + cache[n])  # noqa: B023
            x = jnp.tanh(x @ weight.T) @ weight + weight[1]
            cache = jax.lax.dynamic_update_slice(cache, x[None], (n, 0, 0))
        return x, cache

    stack = jax.tree.map(lambda *each: np.stack(each), *layers(6))
    arguments = stack, list(normal(6, 4, 4)), normal(6, 3, 4), X
    lowering = check_loops(stacked, *arguments, donate_argnums=2)
    assert count(lowering, "while") == 1
    assert str(lowering.pieces[0].module).count("tf.aliasing_output") == 1


def test_regions_with_outer_values_and_custom_calls():
    def nested(params, x):
        for each in params:
            x = jax.lax.fori_loop(0, 2, lambda _, x, each=each: layer(each, x), x)
            x = jax.lax.cond(x.sum() > 0, jnp.sin, lambda x, each=each: x @ each["weight"], x)
            x = jnp.sort(x) @ jnp.linalg.cholesky(x.T @ x / 9 + jnp.eye(4))
        return x

    assert count(check_loops(nested, layers(5), X), "sort") == 1


@pytest.mark.parametrize(
    ("kept", "loops"), [((0,), 1), ((5,), 1), ((0, 5), 1), ((2,), 0), (range(6), 0)]
)
def test_a_value_that_leaves_a_layer_keeps_that_layer_out_of_the_loop(kept, loops):
    def tapped(params, x):
        taps = []
        for each in params:
            taps.append(jnp.sin(x @ each["weight"]))
            x = layer(each, x + taps[-1])
        return x, [taps[n] for n in kept], params[0]["bias"]

    assert count(check_loops(tapped, layers(6), X), "while") == loops


def test_a_skip_over_one_layer_is_no_loop_and_stays_right():
    def skipping(params, x):
        before = x
        for each in params:
            before, x = x, layer(each, x) + jnp.cos(before)
        return x

    assert count(check_loops(skipping, layers(6), X), "while") == 0


def test_source_lines_survive():
    def lines(lowering):
        operations = mlir.walk(lowering.pieces[0].module)
        return {locations.describe(op.location) for op in operations if "dot_general" in op.name}

    assert lines(check_loops(model, layers(6), X)) == lines(lower(model, layers(6), X))


def test_layers_that_are_too_light_for_stages_get_a_loop_on_a_cpu():
    middling = lower(model, *shapes(12))
    assert count(folding.fold(middling, None), "while") == 1
    assert count(folding.fold(middling, True), "while") == 1
    for whole in (lower(model, *shapes(12, 8, 8)), lower(model, *shapes(12), target="cuda:h100")):
        assert folding.fold(whole, None) is whole


def test_placed_stages_get_loops_and_still_share_their_module():
    def split(params, x):
        for index in range(2):
            x = prejit.on_device("cpu", index=index)(model)(params[12 * index :][:12], x)
        return x

    program = prejit.Program.from_jax(split, *shapes(24))
    lowering = folding.fold(staging.place(program, prejit.CompilationConfig.parse("cpu:2")), None)
    first, second = lowering.pieces
    assert first.module is second.module
    assert "stablehlo.while" in str(first.module)


def test_a_bundle_with_a_loop_copies_no_weight_and_reports_every_layer():
    params, x = jax.tree.map(lambda array: array / 32, layers(12, 512)), normal(128, 512)
    program = prejit.Program.from_jax(model, params, x)
    looped = prejit.build(program, "cpu", options={"prejit_cpu_strip": False})
    whole = prejit.build(program, "cpu", fold=False)
    assert_close(runtime.load(looped)(params, x), jax.jit(model)(params, x))

    (kernel,) = looped.plan(looped.manifest.variants[0], 0).kernels
    loaded = jaxlib_plugins.load_executable(
        looped.read(kernel.code), jaxlib_clients.cpu_client(1).devices(), 0
    )
    text = loaded.hlo_modules()[0].to_string()
    assert " while(" in text
    makers = set(re.findall(r"= f32\[512,512\]\S* ([\w-]+)\(", text))
    assert makers == {"parameter", "get-tuple-element"}
    ours, theirs = (b.report(b.manifest.variants[0], 0).kernels[0] for b in (looped, whole))
    assert ours.flops == pytest.approx(theirs.flops, rel=0.01)
