"""`Program.from_jax` for accelerators that are not here. Their code is compiled, and never run."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import prejit
from prejit import Program
from tests.support import process
from tests.support.toolchains import buildable, needs_libtpu

jax.config.update("jax_num_cpu_devices", 8)

X = jax.ShapeDtypeStruct((256, 128), "float32")


def kernels(bundle):
    return {v.name: bundle.plan(v, 0).kernels[0] for v in bundle.manifest.variants}


@needs_libtpu
def test_one_program_for_1_8_and_256_chips():
    program = Program.from_jax(
        lambda x: x - x.mean(0), X, mesh={"data": -1}, in_shardings=P("data")
    )
    built = kernels(prejit.build(program, ["gpu", "cuda:h100:8", "v5e-256"]))
    rows = {name: k.parameters[0].sharding.shard_shape(X.shape)[0] for name, k in built.items()}
    assert rows == {"cuda:h100": 256, "cuda:h100:8": 32, "tpu:v5e:16x16": 1}


def test_a_mesh_of_cpus_is_moved_to_the_target_with_its_memory_kinds():
    mesh = Mesh(np.array(jax.devices()[:4]), ("data",))
    summed = jax.shard_map(
        lambda x: jax.lax.psum(x, "data"), mesh=mesh, in_specs=P("data"), out_specs=P()
    )
    host = NamedSharding(mesh, P(), memory_kind="pinned_host")
    jitted = jax.jit(summed, in_shardings=NamedSharding(mesh, P("data")), out_shardings=host)
    built = kernels(
        prejit.build(Program.from_jax(jitted, X), buildable("cuda:h100:4", "tpu:v5e:2x2"))
    )
    for kernel in built.values():
        assert kernel.parameters[0].sharding.shard_shape(X.shape) == (64, 128)
        assert kernel.results[0].memory == "pinned_host"


@pytest.mark.parametrize(
    ("operation", "function"),
    [
        ("eig", lambda x: jnp.linalg.eig(x[0, 0].astype("float32")[:4, :4])),
        (
            "cuDNN operation",
            lambda x: jax.nn.dot_product_attention(x, x, x, implementation="cudnn"),
        ),
    ],
)
def test_an_operation_that_needs_a_gpu_says_so(operation, function):
    program = Program.from_jax(function, jax.ShapeDtypeStruct((2, 128, 4, 64), "bfloat16"))
    line = function.__code__.co_firstlineno
    with pytest.raises(prejit.BuildError, match=rf"_test.py:{line}\b.*{operation} needs a device"):
        prejit.build(program, "cuda:h100")


def double(x):
    def kernel(source, result):
        result[...] = source[...] * 2

    return pl.pallas_call(kernel, out_shape=jax.ShapeDtypeStruct(x.shape, x.dtype))(x)


def test_a_pallas_kernel_for_a_cpu_is_refused_by_name():
    with pytest.raises(prejit.BuildError, match=r"\.py:\d+: pallas_call cannot be lowered for cpu"):
        prejit.build(Program.from_jax(double, X), "cpu")


@pytest.mark.filterwarnings("ignore:The Pallas Triton backend")
def test_pallas_inside_shard_map():
    function = jax.shard_map(double, in_specs=P("data"), out_specs=P("data"), check_vma=False)
    program = Program.from_jax(function, X, mesh={"data": -1}, in_shardings=P("data"))
    targets = buildable("cuda:h100:8", "v5e-8")
    assert len(prejit.build(program, targets).targets) == len(targets)


def test_mosaic_writes_its_kernels_for_each_gpu():
    def kernel(source, result):
        result[...] = source[...] * 2

    x = jax.ShapeDtypeStruct((128,), "float32")
    compiler = prejit.Compiler(["cuda:h100", "cuda:b200"])
    compiler.build(Program.from_jax(mosaic_gpu.kernel(kernel, out_type=x), x, name="double"))
    assert b"sm_90a" in compiler.results["cuda:h100"].binaries[0]
    assert b"sm_100a" in compiler.results["cuda:b200"].binaries[0]


PALLAS = """
import sys
import jax, prejit
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu, triton

X = jax.ShapeDtypeStruct((8, 128), "float32")

def kernel(source, result):
    result[...] = source[...] * 2

def function(x):
    if jax.default_backend() == "tpu":
        return pl.pallas_call(kernel, out_shape=X)(x)
    x = pl.pallas_call(kernel, out_shape=X, compiler_params=triton.CompilerParams())(x)
    return mosaic_gpu.kernel(kernel, out_type=X)(x)

program = prejit.Program.from_jax(function, X)
prejit.build(program, sys.argv[1:], cache="../cache").save("kernels.prejit")
"""


def test_pallas_code_depends_on_neither_the_folder_nor_comments(tmp_path):
    for folder, comment in [("one", ""), ("another", ""), ("edited", "# A comment.\n")]:
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "model.py").write_text(comment + PALLAS)
        process.run("model.py", *buildable("cuda:h100", "tpu:v5e:1x1"), cwd=tmp_path / folder)
    one, another, edited = (tmp_path / f / "kernels.prejit" for f in ("one", "another", "edited"))
    assert one.read_bytes() == another.read_bytes()
    # A kernel names its module and its code by their digests.
    assert kernels(prejit.Bundle.open(one)) == kernels(prejit.Bundle.open(edited))
