"""Builds placed functions, and looks at their plans."""

import jax
import numpy as np

import prejit
from prejit import runtime
from prejit.compiler import staging
from prejit.runtime.format.schedule import schedule

LEVELS = "cpu:x86-64-v3+cpu:x86-64-v2"


def cpu(index):
    return prejit.on_device("cpu", index)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def lower(function, *args, target="cpu:4", **options):
    """The pieces, with no machine code."""
    program = prejit.Program.from_jax(function, *args, **options)
    return staging.place(program, prejit.CompilationConfig(target))


def layout(lowering, *operations):
    """For each piece, its device's index and which of some StableHLO operations it has."""
    return [
        (piece.first_device, *(op for op in operations if f"stablehlo.{op} " in str(piece.module)))
        for piece in lowering.pieces
    ]


def build(function, *args, target="cpu:4", **options):
    return prejit.build(prejit.Program.from_jax(function, *args, **options), [target])


def plan_of(bundle):
    return bundle.plan(bundle.manifest.variants[0], 0)


def transfers(bundle):
    steps = schedule(plan_of(bundle), len(bundle.signature(0).inputs)).steps
    return [transfer for step in steps for transfer in step.transfers]


def assert_same(found, expected):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for one, other in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert (one.dtype, one.shape) == (other.dtype, other.shape)
        assert getattr(one, "weak_type", False) == getattr(other, "weak_type", False)
        if jax.dtypes.issubdtype(other.dtype, jax.dtypes.prng_key):
            np.testing.assert_array_equal(*map(jax.random.key_data, (one, other)))
        elif other.dtype != jax.dtypes.float0:
            np.testing.assert_allclose(np.asarray(one), np.asarray(other), rtol=2e-4, atol=2e-5)


def check(function, *args, **options):
    """Builds a function, and calls it twice to compare it with `jax.jit`. Returns the bundle."""
    bundle = build(function, *args, **options)
    model, expected = runtime.load(bundle), jax.jit(function)(*args)
    for _ in range(2):
        assert_same(model(*args), expected)
    return bundle
