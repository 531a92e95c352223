"""Sweeps JAX's operations over dtypes, many to a program, in both engines against `jax.jit`.

The wide sweep has every operation in every dtype that JAX takes for it. The quick one has every
few operations of the large families, all of the others, and one dtype for each.
"""

import contextlib
import functools
import random
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh

import prejit
from prejit import runtime
from tests.differential import engines, operations
from tests.differential.comparison import WIDE, assert_agree, plain
from tests.support import process

LAPACK = ["float32", "complex64", "float64", "complex128"]
USUAL = ["float32", "int32", "bfloat16", "complex64"]
ALL = [*LAPACK, *USUAL[1:3], "float16", "float8_e4m3fn", "bool", "int8", "uint8", "uint32", "int64"]
ALL += ["int4"]

# Each family, its dtypes, and the quick sweep's stride through it.
FAMILIES = {
    "numpy": (operations.NUMPY, ALL, 3),
    "lax": (operations.LAX, ALL, 1),
    "linalg": (operations.LINALG, LAPACK, 2),
    "fft": (operations.FFT, LAPACK, 1),
    "random": (operations.RANDOM, ["float32", "uint8", "bfloat16", "int32", "float64"], 3),
    "control": (operations.CONTROL, ALL, 1),
    "derivatives": (operations.DERIVATIVES, [*USUAL, "float16", "float64"], 1),
    "shard_map": (operations.SHARD_MAP, [*USUAL, "float64", "uint8"], 1),
}
# JAX lowers these, and then XLA fails on them under `jax.jit` too. The exception is `erf`, which
# has no portable StableHLO in float8, so that prejit refuses it.
LEFT_OUT = {
    "float8_e4m3fn": {"digamma", "lgamma", "gammaln", "igamma", "erf", "ndtr"},
    "int4": {"top_k", "approx_max_k"},
}
FRESH = "linalg", "fft"

WITHOUT_JAX = """
import sys
import numpy as np
from prejit import runtime

inputs = list(np.load("inputs.npz").values())
np.savez("outputs.npz", *map(np.asarray, runtime.load(sys.argv[1])["sweep"].call_flat(inputs)))
assert "jax" not in sys.modules
"""


def operands(dtype):
    generator, dtype = np.random.default_rng(0), jnp.dtype(dtype)
    values = generator.uniform(-2, 2, (2, 4, 4))
    if dtype.kind == "c":
        values = values + 1j * generator.uniform(-2, 2, values.shape)
    elif not jnp.issubdtype(dtype, np.inexact):
        values = np.trunc(abs(3 * values) if "u" in dtype.name else 2 * values).astype(int)
    return tuple(values.astype(dtype))


def is_valid(table, name, dtype):
    """Whether JAX has the operation for the dtype."""
    if name in LEFT_OUT.get(dtype, ()):
        return False
    try:
        jax.jit(table[name]).lower(*operands(dtype))
    except (TypeError, ValueError, NotImplementedError, KeyError, OverflowError, AssertionError):
        return False
    return True


def chosen(family, dtype):
    """The operations of one program, as (name, dtype)."""
    table, dtypes, share = FAMILIES[family]
    if dtype:
        return [(name, dtype) for name in table if is_valid(table, name, dtype)]
    generator, found = random.Random(family), []
    for name in list(table)[::share]:
        shuffled = generator.sample(dtypes, len(dtypes))
        found.append((name, next(each for each in shuffled if is_valid(table, name, each))))
    return found


@contextlib.contextmanager
def settings(family, dtype):
    mesh = (
        Mesh(np.reshape(jax.devices()[:4], (2, 2)), ("i", "j")) if family == "shard_map" else None
    )
    x64 = dtype in (None, "float64", "complex128", "int64")
    with jax.enable_x64(x64), jax.set_mesh(mesh), warnings.catch_warnings(action="ignore"):
        yield


@functools.lru_cache(1)
def prepared(family, dtype):
    """The program, its inputs and `jax.jit`'s results, which both engines' tests use in turn."""
    table, cases = FAMILIES[family][0], chosen(family, dtype)
    inputs = {dtype: operands(dtype) for _, dtype in cases}

    def sweep(inputs):
        return {f"{name} {dtype}": table[name](*inputs[dtype]) for name, dtype in cases}

    assert cases
    return prejit.Program.from_jax(sweep, inputs), inputs, jax.jit(sweep)(inputs)


@pytest.mark.parametrize(
    ("family", "dtype", "engine"),
    [
        (family, dtype, engine)
        for family in FAMILIES
        for dtype in (FAMILIES[family][1] if WIDE else [None])
        for engine in (["bundle"] if family == "shard_map" else engines.ENGINES)
    ],
)
def test_family(family, dtype, engine, tmp_path):
    with settings(family, dtype):
        program, inputs, expected = prepared(family, dtype)
        path = engines.save(engine, program, tmp_path)
    if family in FRESH:
        np.savez(tmp_path / "inputs.npz", *jax.tree.leaves(inputs))
        process.python(WITHOUT_JAX, path, cwd=tmp_path)
        with np.load(tmp_path / "outputs.npz") as outputs:
            actual = jax.tree.structure(expected).unflatten(outputs.values())
        assert_agree(actual, jax.tree.map(plain, expected), ulps=256)
    else:
        # JAX's named tuples are not among the arguments, so others of the same fields stand in.
        actual = jax.tree.leaves(runtime.load(path)(inputs))
        assert_agree(jax.tree.structure(expected).unflatten(actual), expected)
