"""The families of operations that the sweeps run, with their dtypes and operands."""

import jax
import jax.numpy as jnp
import numpy as np

from tests.differential import operations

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
