"""What errors on a TPU advise can be followed, and Pallas sees the target's chip."""

import re

import jax
import jax.numpy as jnp
import pytest
from jax.experimental import pallas as pl

import prejit
from tests.support.toolchains import needs_libtpu

pytestmark = needs_libtpu


def over(count):
    x = jax.ShapeDtypeStruct((8, 128), "float32")
    return prejit.Program.from_jax(jnp.sin, x, mesh={"d": count}, in_shardings=jax.P("d"))


def test_the_target_that_is_advised_has_the_devices():
    with pytest.raises(prejit.BuildError) as caught:
        prejit.Compiler("v5e-4").compile(over(8))
    advised = re.search(r"Build for (\S+)\.", str(caught.value))[1]
    assert prejit.Compiler(advised).compile(over(8)).targets == ("tpu:v5e:2x4",)


def test_no_target_is_advised_where_no_slice_has_the_devices():
    with pytest.raises(prejit.BuildError, match=r"exactly 2 devices. Nearest: 1 \(1x1\) and 4"):
        prejit.Compiler("v5e-4").compile(over(2))


def test_a_scatter_in_host_memory_builds_by_way_of_the_device():
    mesh = jax.sharding.Mesh(jax.devices()[:1], ("d",))
    host = jax.NamedSharding(mesh, jax.P(), memory_kind="pinned_host")
    table = jax.ShapeDtypeStruct((16, 128), "float32", sharding=host)

    def build(space):
        def scatter(table, rows):
            table, at, rows = jax.device_put((table, jnp.arange(4) * 2, rows), space)
            return table.at[at].set(rows)

        rows = jax.ShapeDtypeStruct((4, 128), "float32")
        program = prejit.Program.from_jax(scatter, table, rows, out_shardings=host)
        return prejit.build(program, "tpu:v5e")

    try:
        build(jax.memory.Space.Host)
    except prejit.BuildError as error:  # Some releases of libtpu can compile it.
        refusal = str(error)
    else:
        refusal = "jax.memory.Space.Device"
    assert "jax.memory.Space.Device" in refusal
    assert build(jax.memory.Space.Device).targets == ("tpu:v5e",)


@pytest.mark.parametrize("abstract", [False, True])
def test_pallas_under_a_mesh_that_is_not_the_targets(abstract):
    def kernel(x, out):
        out[...] = jnp.sign(x[...])

    def call(x):
        return pl.pallas_call(kernel, out_shape=jax.ShapeDtypeStruct(x.shape, x.dtype))(x)

    mesh = jax.sharding.Mesh(jax.devices()[:4], ("d",))
    mesh = mesh.abstract_mesh.update(abstract_device=None) if abstract else mesh
    x = jax.ShapeDtypeStruct((32, 128), "float32", sharding=jax.NamedSharding(mesh, jax.P("d")))
    specs = {"in_specs": jax.P("d"), "out_specs": jax.P("d"), "check_vma": False}
    program = prejit.Program.from_jax(jax.shard_map(call, mesh=mesh, **specs), x)
    before = dict(vars(jax.sharding.AbstractMesh))
    assert prejit.build(program, "v5e-4").targets == ("tpu:v5e:2x2",)
    assert dict(vars(jax.sharding.AbstractMesh)) == before
