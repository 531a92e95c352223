"""Placed programs run on a GPU and its host, in a fresh process."""

import shutil
import subprocess

import jax
import numpy as np
import pytest

import prejit
from tests.compiler.placement.accelerators import MATRIX, example, factor_twice
from tests.support import process

pytestmark = pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="this machine has no GPU")

RUN = """
    import sys, numpy as np
    from prejit import runtime
    model, inputs = runtime.load("mixed.prejit"), np.load("inputs.npz").values()
    np.savez("outputs.npz", *map(np.asarray, model[sys.argv[1]].call_flat(list(inputs))))
    assert {device.platform for device in model.devices} == {"cpu", "gpu"}
"""


def run_mixed(program, function, arguments, folder):
    query = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader", "--id=0"]
    capability = subprocess.check_output(query, text=True).strip().replace(".", "")
    prejit.build(program, [f"cuda:sm_{capability}+cpu"]).save(folder / "mixed.prejit")
    np.savez(folder / "inputs.npz", *jax.tree.leaves(arguments))
    process.python(RUN, program.name, cwd=folder)
    expected = jax.tree.leaves(jax.jit(function)(*arguments))
    for found, wanted in zip(np.load(folder / "outputs.npz").values(), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-2, atol=1e-3)  # The GPU uses TF32.


def test_cholesky_on_both(tmp_path):
    function, arguments = factor_twice("gpu"), (MATRIX, 2 * MATRIX)
    run_mixed(prejit.Program.from_jax(function, *arguments), function, arguments, tmp_path)


def test_the_recommender_trains(tmp_path):
    recommender = example("recommender")
    _, program = recommender["programs"](1000)
    run_mixed(program, recommender["train"], recommender["random_inputs"](1000), tmp_path)
