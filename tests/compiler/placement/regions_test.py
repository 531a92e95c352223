"""Where `on_device` puts operations, under each of JAX's transformations."""

import inspect

import jax
import jax.numpy as jnp
import pytest
from jax import lax

import prejit
from prejit.ir import mlir
from tests.compiler.placement.plans import LEVELS, cpu, layout, lower, normal

X = normal(8)
sin1, exp2 = cpu(1)(jnp.sin), cpu(2)(jnp.exp)


def chain(x):
    return exp2(sin1(x))


def with_custom_jvp(function):
    wrapped = jax.custom_jvp(function)
    wrapped.defjvps(lambda tangent, *_: tangent)
    return wrapped


def with_custom_vjp(function):
    wrapped = jax.custom_vjp(function)
    wrapped.defvjp(lambda x: (function(x), None), lambda _, cotangent: (cotangent,))
    return wrapped


def code(lowering):
    return [mlir.copy(piece.module).operation.get_asm() for piece in lowering.pieces]


def test_does_nothing_outside_prejit():
    plain = jax.make_jaxpr(lambda x: jnp.exp(jnp.sin(x)))(X)
    assert str(jax.make_jaxpr(chain)(X)) == str(plain)
    assert prejit.on_device("tpu", 3)(lambda x: x)(X) is X


def test_the_innermost_region_wins():
    @cpu(1)
    def outer(x):
        with cpu(2):
            y = jnp.exp(jnp.sin(x))
        return jnp.tanh(cpu(3)(jnp.cos)(y))

    found = layout(lower(outer, X), "exponential", "cosine", "tanh")
    assert found == [(2, "exponential"), (3, "cosine"), (1, "tanh")]


@pytest.mark.parametrize(
    "wrap",
    [
        jax.jit,
        jax.vmap,
        jax.checkpoint,
        lambda f: jax.vmap(jax.jit(f)),
        lambda f: cpu(3)(jax.jit(f)),
        with_custom_jvp,
        with_custom_vjp,
    ],
)
def test_regions_survive(wrap):
    found = layout(lower(wrap(chain), X), "sine", "exponential")
    assert found == [(1, "sine"), (2, "exponential")]


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit, jax.vmap, jax.checkpoint])
def test_a_derivative_runs_where_its_region_does(wrap):
    lowering = lower(jax.grad(lambda x: wrap(chain)(x).sum()), X)
    found = layout(lowering, "cosine", "exponential")
    assert [each[0] for each in found] == [1, 2, 1]
    assert {(i, op) for i, *ops in found for op in ops} == {(1, "cosine"), (2, "exponential")}


def test_custom_rules_run_in_the_region_and_see_its_platform():
    seen = []

    @jax.custom_vjp
    def rounded(x):
        return jnp.floor(x)

    def backward(_, cotangent):
        seen.append(jax.default_backend())
        return (jnp.tanh(cotangent),)

    rounded.defvjp(lambda x: (rounded(x), None), backward)
    host = prejit.on_device("cpu")
    function = jax.grad(lambda x: prejit.on_device("tpu")(jnp.exp)(host(rounded)(x)).sum())
    lowering = lower(function, X, target="tpu:v5e:1x1+cpu")
    assert [piece.target.platform for piece in lowering.pieces] == ["cpu", "tpu", "cpu"]
    assert layout(lowering, "floor", "tanh") == [(0, "floor"), (0,), (0, "tanh")]
    assert set(seen) == {"cpu"}


def test_each_region_takes_its_own_platforms_path_whatever_jit_has_cached():
    @jax.jit
    def by_platform(x):
        return {"cpu": jnp.sin, "gpu": jnp.cos}[jax.default_backend()](x)

    @jax.jit
    def function(x):
        return prejit.on_device("cpu")(by_platform)(prejit.on_device("gpu")(by_platform)(x))

    function(X)
    lowering = lower(jax.named_call(function), X, target="cuda:h100+cpu")
    assert [piece.target.platform for piece in lowering.pieces] == ["cuda", "cpu"]
    assert layout(lowering, "sine", "cosine") == [(0, "cosine"), (0, "sine")]


def test_a_region_that_returns_its_argument_moves_it():
    assert layout(lower(lambda x: cpu(3)(lambda y: y)(sin1(x)), X)) == [(1,), (3,)]


@pytest.mark.parametrize("wrap", [lambda f: f, cpu(0)])
def test_a_program_on_the_default_device_is_not_traced_again_and_stays_whole(wrap):
    traces = []

    def function(x):
        traces.append(x)
        return wrap(jnp.sin)(x) + 1

    found = lower(function, X, name="f")
    assert len(traces) == 2  # The second is for a weakly typed argument.
    plain = prejit.Program.from_jax(lambda x: jnp.sin(x) + 1, X, name="f")
    assert code(found) == code(plain.place(prejit.CompilationConfig("cpu:4")))


def test_spellings_of_one_device_leave_no_boundary():
    def function(x):
        return prejit.on_device("cpu:avx2", 1, "device")(jnp.exp)(sin1(x))

    assert layout(lower(function, X, target="cpu:x86-64-v3:2")) == [(1,)]


def test_unannotated_work_joins_its_producer_or_its_consumer_else_the_default():
    def function(x, y):
        return jnp.tanh(sin1(jnp.sqrt(x))), jnp.cos(y)

    found = layout(lower(function, X, X), "sqrt", "tanh", "cosine")
    assert sorted(found) == [(0, "cosine"), (1, "sqrt", "tanh")]


def test_work_between_two_devices_goes_where_its_bytes_are():
    def function(table, x):
        return jnp.maximum(sin1(table), exp2(x).sum())

    assert layout(lower(function, normal(64, 64), X), "maximum") == [(2,), (1, "maximum")]


def test_cheap_constants_are_made_again_and_not_transferred():
    def function(x, y):
        mask = jnp.tril(jnp.ones((8, 8)))
        return cpu(1)(jnp.dot)(mask, x), cpu(2)(jnp.dot)(mask, y)

    lowering = lower(function, X, X)
    assert layout(lowering, "iota") == [(1, "iota"), (2, "iota")]
    assert [piece.operands for piece in lowering.pieces] == [(0,), (1,)]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: lax.while_loop(lambda y: y[0] < 3, lambda y: sin1(y) + 1, exp2(x)),
        lambda x: lax.fori_loop(0, 1000, lambda _, y: sin1(y), exp2(x)),
        lambda x: lax.cond(x[0] > 0, sin1, jnp.negative, exp2(x)),
    ],
)
def test_control_flow_on_one_device_stays_whole(function):
    found = layout(lower(function, X), "sine")
    assert found == [(2,), (1, "sine")]


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: lax.while_loop(lambda y: y[0] < 3, chain, x), "while spans .*lax.scan"),
        (lambda x: lax.cond(x[0] > 0, sin1, exp2, x), "cond spans .*jnp.where"),
        (lambda x: lax.fori_loop(0, 1000, lambda _, y: chain(y), x), "1000 iterations"),
    ],
)
def test_control_flow_across_devices_is_refused_with_its_line(function, words):
    line = inspect.getsourcelines(function)[1]
    with pytest.raises(prejit.Error, match=rf"regions_test.py:{line}: .*{words}"):
        lower(function, X)


def test_a_reference_cannot_pass_between_stages():
    def function(x):
        reference = cpu(1)(jax.new_ref)(x)
        return cpu(2)(lambda: reference[...])()

    with pytest.raises(prejit.Error, match=r"regions_test.py:\d+: .*only arrays pass"):
        lower(function, X)


def test_stages_do_not_span_hosts():
    with pytest.raises(prejit.Error, match="within one host"):
        lower(lambda x: sin1(prejit.on_device("gpu")(jnp.exp)(x)), X, target="cuda:h100:2x8+cpu")


@pytest.mark.parametrize(
    ("region", "target", "words"),
    [
        (prejit.on_device("tpu"), "cpu", "matches none of the targets: cpu:x86-64-v3"),
        (prejit.on_device("cpu:avx512"), LEVELS, "targets: cpu:x86-64-v3, cpu:x86-64-v2"),
        (cpu(2), "cpu:2", "has index 2"),
    ],
)
def test_an_annotation_that_matches_nothing_fails_the_build(region, target, words):
    program = prejit.Program.from_jax(lambda x: region(jnp.sin)(x) + 1, X)
    with pytest.raises(prejit.BuildError, match=rf"regions_test.py:\d+: .*{words}"):
        prejit.Compiler([target]).compile(program)


@pytest.mark.parametrize("arguments", [(jnp.sin,), ("",), ("cpu", -1), ("cpu", 0, "disk")])
def test_a_bad_annotation_is_refused_at_once(arguments):
    with pytest.raises(prejit.UsageError):
        prejit.on_device(*arguments)
