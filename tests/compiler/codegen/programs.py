"""Small programs as code generation receives them, and a way to run what it makes of them."""

import math
import os
import sys

import jax
import jax.numpy as jnp
from jax.sharding import AbstractMesh, AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from jaxlib.mlir import ir

from prejit.compiler.codegen import Job, decode_outcomes, encode_jobs
from prejit.compiler.target import Target
from prejit.ir import mlir
from tests.support import process


def mesh_of(**sizes):
    return AbstractMesh(tuple(sizes.values()), tuple(sizes), (AxisType.Auto,) * len(sizes))


def array(shape, mesh=None, *spec, dtype="float32"):
    return jax.ShapeDtypeStruct(shape, dtype, sharding=mesh and NamedSharding(mesh, P(*spec)))


def text_job(text, target, **options):
    """A job whose operations are named `op0`, `op1`, ... in the order of `mlir.walk`."""
    module = mlir.parse(text, trusted=True)
    for number, operation in enumerate(mlir.walk(module)):
        operation.location = ir.Location.name(f"op{number}", context=module.context)
    return Job(mlir.serialize(module), Target.parse(target), tuple(sorted(options.items())))


def job(function, *arguments, target="cpu:1", jit=None, **options):
    traced = jax.jit(function, keep_unused=True, **(jit or {})).trace(*arguments)
    lowered = traced.lower(lowering_platforms=(Target.parse(target).platform,))
    return text_job(lowered.as_text(), target, **options)


def operation(job, origin):
    """The name of the StableHLO operation that an origin stands for."""
    module = mlir.parse(job.module, trusted=True)
    innermost = origin.split()[0]
    return next(each.name for each in mlir.walk(module) if f'"{innermost}"' in str(each.location))


def tiny(target="cpu:1", scale=2, **options):
    return job(lambda x: x * scale, array((8,)), target=target, **options)


LAYERS = 3


def training(target, width=256, **options):
    """A step of gradient descent on sharded layers, in a loop, with the weights donated."""
    mesh = mesh_of(data=Target.parse(target).device_count // 2, model=2)
    hidden = NamedSharding(mesh, P("data", "model"))

    def layer(x, w):
        return jax.lax.with_sharding_constraint(jnp.tanh(x @ w), hidden), None

    def step(weights, x):
        loss, gradient = jax.value_and_grad(lambda w: jax.lax.scan(layer, x, w)[0].sum())(weights)
        return weights - gradient, loss

    weights = array((LAYERS, width, width), mesh, None, "data", "model")
    batch = array((2 * width, width), mesh, "data")
    return job(step, weights, batch, target=target, jit={"donate_argnums": 0}, **options)


def every_collective(target):
    """One of each on four devices: the first three over pairs, the all-reduce five times."""
    mesh = mesh_of(a=2, b=2)

    def body(x):
        gathered = jax.lax.all_gather(x, "a", tiled=True)
        scattered = jax.lax.psum_scatter(jnp.sin(gathered), "b", tiled=True)
        swapped = jax.lax.all_to_all(jnp.sin(scattered), "a", 0, 0, tiled=True)
        ring = [(i, (i + 1) % 4) for i in range(4)]
        passed = jax.lax.ppermute(jnp.sin(swapped), ("a", "b"), ring)
        return jax.lax.fori_loop(0, 5, lambda _, y: y + jax.lax.psum(y * y, ("a", "b")), passed)

    spread = jax.shard_map(body, mesh=mesh, in_specs=P(("a", "b")), out_specs=P(("a", "b")))
    return job(spread, array((1024, 256), mesh, ("a", "b")), target=target)


def check_every_collective(job, binary):
    shard = 4 * math.prod((256, 256))
    found = binary.analysis.collectives
    seen = [(c.kind, c.size, c.group, c.runs, operation(job, c.origin)) for c in found]
    assert seen == [
        ("all-gather", 2 * shard, 2, 1, "stablehlo.all_gather"),
        ("reduce-scatter", 2 * shard, 2, 1, "stablehlo.reduce_scatter"),
        ("all-to-all", shard, 2, 1, "stablehlo.all_to_all"),
        ("collective-permute", shard, 4, 1, "stablehlo.collective_permute"),
        ("all-reduce", shard, 4, 5, "stablehlo.all_reduce"),
    ], seen


def generate_elsewhere(jobs, folder, first=(), **variables):
    """Builds backwards, on one core, with other paths to every package and hostile variables."""
    paths = [str(each) for each in first]
    for number, entry in enumerate(filter(os.path.isdir, sys.path)):
        (folder / f"place{number}").symlink_to(os.path.abspath(entry))
        paths.append(str(folder / f"place{number}"))
    (folder / "jobs").write_bytes(encode_jobs(jobs[::-1]))
    (folder / "scratch").mkdir()
    script = """
import os, pathlib
from prejit.compiler import codegen
if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
outcomes = codegen.generate(codegen.decode_jobs(pathlib.Path("jobs").read_bytes()), workers=1)
pathlib.Path("outcomes").write_bytes(codegen.encode_outcomes(outcomes))
"""
    variables |= {
        "PYTHONPATH": os.pathsep.join(paths),
        "PYTHONHASHSEED": "12345",
        "TMPDIR": str(folder / "scratch"),
        "XLA_FLAGS": "--xla_backend_optimization_level=0 --xla_no_such_flag",
        "JAX_ENABLE_X64": "1",
        "LIBTPU_INIT_ARGS": "--no_such_flag",
    }
    done = process.run("-S", "-c", script, env=variables, cwd=folder)
    assert done.stdout + done.stderr == ""
    assert not list((folder / "scratch").iterdir())
    return decode_outcomes((folder / "outcomes").read_bytes())[::-1]


def built(outcome):
    assert outcome.binary, f"{outcome.error}\n{outcome.log}"
    return outcome.binary
