"""Runs a lowering's pieces in this process, which is quicker than building a bundle of them."""

from collections import Counter

import jax
import jax.extend
import numpy as np
import pytest

import prejit
from prejit.compiler import folding
from prejit.compiler.folding import loops, policy
from prejit.ir import mlir


def lower(function, *arguments, target="cpu", **options):
    program = prejit.Program.from_jax(function, *arguments, **options)
    return program.place(prejit.CompilationConfig.parse(target))


def calls(lowering):
    """How often each module is called, in order of first use."""
    return list(Counter(id(piece.module) for piece in lowering.pieces).values())


def run(lowering, *arguments):
    """XLA deletes what a piece donates, so reading that again is an error."""
    device = jax.devices("cpu")[0]
    values = [jax.numpy.array(v) for v in (*jax.tree.leaves(arguments), *lowering.constants)]
    compiled = {}
    for piece in lowering.pieces:
        if id(piece.module) not in compiled:
            piece.module.operation.verify()
            options = jax.extend.backend.get_compile_options(1, 1)
            text = str(piece.module)
            compiled[id(piece.module)] = device.client.compile_and_load(text, [device], options)
        values += compiled[id(piece.module)].execute([values[n] for n in piece.operands])
    assert len(set(lowering.outputs)) == len(lowering.outputs)
    return [np.asarray(values[n]) for n in lowering.outputs]


def assert_close(results, expected, tolerance=1e-4):
    sides = (map(np.asarray, jax.tree.leaves(side)) for side in (results, expected))
    for result, reference in zip(*sides, strict=True):
        assert (result.shape, result.dtype) == (reference.shape, reference.dtype)
        np.testing.assert_allclose(
            result.astype(complex), reference.astype(complex), tolerance, tolerance
        )


def check(function, *arguments, tolerance=1e-4, **options):
    """Folds the function, compares it with `jax.jit`, and returns the folded lowering."""
    lowering = folding.fold(lower(function, *arguments, **options), True)
    assert_close(run(lowering, *arguments), jax.jit(function)(*arguments), tolerance)
    return lowering


def check_loops(function, *arguments, tolerance=1e-4, largest_copied=16, **options):
    """The same with loops, whatever they cost. By default only four numbers are copied."""
    whole = lower(function, *arguments, **options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loops, "LARGEST_COPIED", largest_copied)
        patch.setattr(policy.Budget, "periods_per_stage", lambda *_: None)
        patch.setattr(policy.Looping, "least_saving", policy.Policy.least_saving)
        patch.setattr(policy.Looping, "accepts_loops", lambda *_: True)
        lowering = folding.fold(whole, None)
    assert_close(run(lowering, *arguments), jax.jit(function)(*arguments), tolerance)
    return lowering


def count(lowering, name):
    """How many operations of a name its one module has."""
    (piece,) = lowering.pieces
    return sum(each.name == f"stablehlo.{name}" for each in mlir.walk(piece.module))


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32) / 2


def layers(depth, width=4):
    return [
        {"weight": normal(width, width, seed=2 * n), "bias": normal(width, seed=2 * n + 1)}
        for n in range(depth)
    ]


def layer(params, x):
    centred = x - x.mean(-1, keepdims=True)
    return x + jax.nn.gelu(centred @ params["weight"] + params["bias"]) / 4


def model(params, x):
    for each in params:
        x = layer(each, x)
    return x
