"""Regions that are sharded over their target's devices, beside regions that are not."""

import jax
import jax.numpy as jnp
import pytest
from jax.sharding import AbstractMesh, AxisType

import prejit
from prejit import runtime
from tests.compiler.placement.plans import assert_same, build, cpu, lower, normal, plan_of

X, W = normal(8, 16), normal(16, 16, seed=1) / 4
ROWS = jax.P("data")
main, host = prejit.on_device("cpu:x86-64-v3"), prejit.on_device("cpu:x86-64-v2")


def by_rows(x):
    has_mesh = jax.sharding.get_abstract_mesh().auto_axes
    return jax.lax.with_sharding_constraint(x, ROWS) if has_mesh else x


def model(x, w):
    looked_up = host(lambda: by_rows(jnp.sin(x)))()
    hidden = main(lambda: jnp.tanh(by_rows(looked_up) @ w))()
    scale = host(jnp.max)(hidden)
    return main(lambda: hidden / scale)()


def run(function, target, *args, mesh=None, **options):
    bundle = build(function, *args, target=target, mesh=mesh or {"data": -1}, **options)
    assert_same(runtime.load(bundle)(*args), jax.jit(function)(*args))
    plan = plan_of(bundle)
    return [plan.kernels[stage.kernel] for stage in plan.stages]


@pytest.mark.parametrize(
    ("target", "counts"),
    [("cpu:4+cpu:x86-64-v2", [1, 4, 1, 4]), ("cpu:4+cpu:x86-64-v2:2", [2, 4, 2, 4])],
)
def test_each_region_gets_the_mesh_that_fits_its_target(target, counts):
    kernels = run(model, target, X, W)
    assert [len(kernel.device_order) for kernel in kernels] == counts
    # What one sharded stage keeps for the next stays sharded, and where it is.
    assert kernels[1].results[0].sharding == kernels[3].parameters[0].sharding
    assert kernels[1].results[0].sharding.tiles == (4, 1)


def test_a_gradient_with_sharded_arguments_and_results():
    function = jax.grad(lambda x, w: (model(x, w) ** 2).sum(), argnums=1)
    specs = {"in_shardings": (ROWS, jax.P(None, "data")), "out_shardings": ROWS}
    kernels = run(function, "cpu:4+cpu:x86-64-v2", X, W, **specs)
    assert (1, 4) in [port.sharding.tiles for port in kernels[1].parameters]
    assert kernels[-1].results[0].sharding.tiles == (4, 1)


def test_explicit_axes_and_an_index_beside_the_mesh():
    def function(x, w):
        return cpu(3)(jnp.cos)(cpu(0)(jnp.dot)(x, w))

    mesh = AbstractMesh((4,), ("data",), (AxisType.Explicit,))
    kernels = run(function, "cpu:4", X, W, mesh=mesh, in_shardings=(ROWS, jax.P()))
    assert [len(kernel.device_order) for kernel in kernels] == [4, 1]


def test_the_mesh_goes_to_another_target_if_the_default_has_no_room():
    kernels = run(model, "cpu:x86-64-v2:1+cpu:4", X, W, mesh={"data": 4})
    assert [len(kernel.device_order) for kernel in kernels] == [1, 4, 1, 4]


def total(x):
    if jax.sharding.get_abstract_mesh().empty:
        return x.sum(0)
    summed = lambda rows: jax.lax.psum(rows.sum(0), "data")  # noqa: E731
    return jax.shard_map(summed, in_specs=ROWS, out_specs=jax.P())(x)


def test_an_unannotated_shard_map_runs_on_the_mesh():
    kernels = run(lambda x: jax.jit(total)(host(jnp.sin)(x)), "cpu:4+cpu:x86-64-v2", X)
    assert [len(kernel.device_order) for kernel in kernels] == [1, 4]


def test_a_shard_map_on_one_device_is_refused():
    with pytest.raises(prejit.Error, match=r"regions_test.py:\d+: this shard_map is over 4"):
        lower(cpu(1)(total), X, mesh={"data": 4})


def test_a_jit_that_spans_devices_keeps_its_shardings():
    def function(x):
        rows = jax.NamedSharding(jax.sharding.get_abstract_mesh(), ROWS)
        return jax.jit(lambda y: cpu(0)(jnp.cos)(cpu(1)(jnp.sin)(y)), out_shardings=rows)(x)

    _, last = lower(function, X, mesh={"data": 4}).pieces
    assert '<@mesh, [{"data"}, {}]>' in str(last.module)
