"""Builds `prejit selftest`'s programs for the stand-in's GPUs."""

import jax
import numpy as np

import prejit
from prejit.cli.selftest import programs
from prejit.compat import releases

CASES = programs.cases("cuda", 2)


def can(ability):
    return releases.can(ability)


def save(folder, case, *targets, **settings):
    """Writes b.prejit and its arguments.npz. Returns the bytes of each argument and result."""
    bundle = prejit.build(case.program("f"), targets, **settings)
    bundle.save(folder / "b.prejit")
    np.savez(folder / "arguments.npz", *case.arguments)
    results = jax.tree.leaves(jax.eval_shape(case.on_cpu or case.function, *case.arguments))
    return [sorted(x.size * x.dtype.itemsize for x in each) for each in (case.arguments, results)]


# Loads, places, calls and reads, with a mark before each of the last three.
CALL = """
    entry = runtime.load("b.prejit")["f"]
    mark("put")
    placed = entry.put_flat(list(np.load("arguments.npz").values()))
    [array.block_until_ready() for array in placed]
    mark("call")
    results = [result.block_until_ready() for result in entry.call_flat(placed)]
    assert "jax" not in sys.modules
    mark("read")
    [np.asarray(result) for result in results]
"""
