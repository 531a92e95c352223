"""TPU code, compiled by the real libtpu with no TPU. None of it is run here."""

import jax
import jax.numpy as jnp
import pytest

from prejit.compiler import codegen
from tests.compiler.codegen import programs
from tests.compiler.codegen.programs import array, built, job
from tests.support import process
from tests.support.toolchains import needs_libtpu

pytestmark = needs_libtpu


@pytest.fixture(scope="module")
def pool():
    with codegen.Pool(platforms=["tpu"]) as pool:
        yield pool


def summary(binary):
    return sorted((c.kind, c.group, c.runs) for c in binary.analysis.collectives)


def test_a_step_has_the_same_bytes_anywhere_and_each_fused_collective_once(pool, tmp_path):
    step = programs.training("tpu:v5e:2x2", width=1024)
    binary = built(pool.generate([step])[0])
    assert built(programs.generate_elsewhere([step], tmp_path)[0]) == binary
    layers = programs.LAYERS
    assert summary(binary) == [
        *[("all-gather", 2, layers)] * 4,
        ("all-reduce", 4, 1),
        *[("reduce-scatter", 2, layers)] * 2,
    ]
    assert all(collective.origin for collective in binary.analysis.collectives)
    assert binary.analysis.flops == pytest.approx(layers * 3 * 4 * 1024**3 / 4, rel=0.01)
    assert binary.parameters[0].layout == "{2,1,0:T(8,128)}"
    assert binary.aliases == ((0, 0),)
    assert [name for name, _ in binary.requirements.versions] == ["jaxlib", "libtpu"]


def test_every_collective_is_found_once(pool):
    each = programs.every_collective("tpu:v5e:2x2")
    programs.check_every_collective(each, built(pool.generate([each])[0]))


def total(target, **axes):
    mesh = programs.mesh_of(**axes)
    return job(lambda x: x.sum(0), array((1024, 1024), mesh, tuple(axes)), target=target)


def test_collectives_on_sparse_cores_and_between_slices(pool):
    offloaded, multislice = map(
        built, pool.generate([programs.training("tpu:7x:2x2x1"), total("v5e-4:2", a=8)])
    )
    kinds = [kind for kind, _, _ in summary(offloaded)]
    assert kinds == ["all-gather"] * 4 + ["all-reduce"] + ["reduce-scatter"] * 2
    assert ("all-reduce", 2, 1) in summary(multislice)
    assert (multislice.requirements.devices, multislice.requirements.hosts) == (8, 2)
    assert multislice.device_order == (0, 1, 3, 2, 4, 5, 7, 6)


def test_devices_work_with_plain_jit_and_meshes_lie_as_jax_would_lay_them(pool, tmp_path):
    script = """
        import os, jax, numpy as np
        from jax.experimental import mesh_utils
        from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
        from prejit.compiler.backends import devices

        before = dict(os.environ)
        found = devices("v5e-16")
        assert dict(os.environ) == before
        assert found == devices("tpu:v5e:4x4")
        assert {d.process_index for d in devices("v5litepod-8")} == {0}
        assert [len(devices(name)) for name in ("tpu:v5p", "tpu:7x", "v5e-4:2")] == [1, 1, 8]
        placed = mesh_utils.create_device_mesh((2, 8), found, allow_split_physical_axes=True)
        rows = NamedSharding(Mesh(placed, ("a", "b")), P("b"))
        x = jax.ShapeDtypeStruct((64, 128), "float32", sharding=rows)
        assert "all-reduce" in jax.jit(jax.numpy.sum).lower(x).compile().as_text()
        print(*map(found.index, placed.flat))
    """
    done = process.python(script, env={"TMPDIR": str(tmp_path)})
    assert not list(tmp_path.iterdir())
    order = built(pool.generate([total("v5e-16", a=2, b=8)])[0]).device_order
    assert order == tuple(map(int, done.stdout.split())) != tuple(range(16))


def test_errors_are_readable(pool):
    def large(x):
        square = jax.lax.optimization_barrier(jnp.sin(x @ x.T))
        return (square @ square).sum()

    memory, call = pool.generate(
        [
            job(large, array((131072, 128)), target="v5e-1"),
            job(lambda x: jax.ffi.ffi_call("mine", x)(x), array((8,)), target="v5e-1"),
        ]
    )
    headline, largest, *_ = memory.error.splitlines()
    assert "needs 32.06GiB on each device, and a v5e has 15.75GiB available" in headline
    assert largest.split() == ["32.00GiB", "bf16[131072,131072]"]
    assert "calls 'mine'" in call.error
