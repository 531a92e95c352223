"""Programs, names and paths that are legal but unusual."""

import os
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import AbstractMesh, AxisType, PartitionSpec

import prejit
from tests.compiler.native import support
from tests.support import process

LEVEL = support.LEVELS[-1]
X = np.linspace(-1, 1, 32, dtype=np.float32).reshape(8, 4)


def collectives(x):
    def body(v):
        return (
            lax.psum((v, v.astype(jnp.int8)), "i"),
            lax.pmax(v.T, "i") + lax.axis_index("i"),
            lax.all_gather(v + 1, "i", axis=1),
            lax.psum_scatter(v + 2, "i", scatter_dimension=1, tiled=True),
            lax.all_to_all(v + 3, "i", 0, 1, tiled=True),
            lax.ppermute(v + 4, "i", [(0, 0)]),
            lax.ppermute(v + 5, "i", []),
        )

    mesh, split = AbstractMesh((1,), ("i",), (AxisType.Auto,)), PartitionSpec("i")
    return jax.shard_map(body, mesh=mesh, in_specs=split, out_specs=split, check_vma=False)(x)


def large_reducer(x):
    """It holds a sum and a maximum that would elsewhere be left to prejit's own C."""
    called = jax.jit(lambda square: square.sum())

    def combine(a, b):
        square = jnp.cos(jnp.arange(2304.0).reshape(48, 48) * (a * b))
        return a + b + 1e-9 * (called(square) + square.max())

    return lax.reduce(x, np.float32(0), combine, [0])


CASES = {
    "collectives": (collectives, X),
    "large_reducer": (large_reducer, X[0]),
    "open": (jnp.negative, X),
}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return support.build(tmp_path_factory.mktemp("library"), CASES, prefix="leaves")


@pytest.mark.parametrize("name", CASES)
def test_results_are_those_of_jit(library, name):
    library.check(name)


@pytest.mark.parametrize(
    "paths",
    [{"header": "/dev/full"}, {"sources": "m.h"}, {"output": f"lib{'m' * 300}.so", "prefix": "m"}],
)
def test_a_failed_write_leaves_the_library_and_its_header(tmp_path, monkeypatch, paths):
    monkeypatch.chdir(tmp_path)
    for name in "libm.so", "m.h":
        Path(name).write_text("earlier")
    program = prejit.Program.from_jax(jnp.negative, X)
    with pytest.raises(prejit.Error, match="Cannot write"):
        prejit.build_native(program, LEVEL, **{"output": "libm.so", **paths})
    assert [Path(name).read_bytes() for name in os.listdir()] == [b"earlier"] * 2


def test_an_object_for_several_devices_is_named_as_the_cause(tmp_path):
    program = prejit.Program.from_jax(jnp.negative, X, mesh={"i": 2})
    lowered = prejit.Compiler(f"{LEVEL}:2").compile(program)
    with pytest.raises(prejit.UsageError, match=f"was built for {LEVEL}:2"):
        prejit.build_native(lowered, output=tmp_path / "libm.so")


def test_the_header_may_not_replace_a_source(tmp_path):
    (tmp_path / "m.py").write_text("earlier")
    done = process.command("native", "m.py:f", "-o=m.a", "--header=m.py", cwd=tmp_path, status=2)
    assert "--header would overwrite the source m.py" in done.stderr


def test_conditionals_that_nest_too_deep_are_named_as_the_cause(tmp_path):
    def chain(x, depth=34):
        return (
            lax.cond(x[0] > depth, lambda v: chain(v * 2, depth - 1), jnp.copy, x) if depth else x
        )

    program = prejit.Program.from_jax(chain, np.ones(2000, np.float32))
    with pytest.raises(prejit.BuildError, match="nest more than about 30 deep"):
        prejit.build_native(program, LEVEL, tmp_path / "libm.so")
