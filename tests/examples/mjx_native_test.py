"""MJX's humanoid, stepped from C++. It needs the `mjx` extra, which CI installs."""

import importlib.util
from pathlib import Path

import jax
import numpy as np
import pytest

from tests.compiler.native import support
from tests.support import process

EXAMPLE = Path(__file__).parents[2] / "examples" / "mjx"


@pytest.mark.skipif(not importlib.util.find_spec("mujoco"), reason="MJX is not installed")
def test_the_torso_moves_as_it_does_under_jit(tmp_path):
    from examples.mjx import humanoid

    process.run("-m", "examples.mjx.library", cwd=tmp_path)
    flags = "-Wall", "-Wextra", "-Werror", "-I.", "-L.", "-lhumanoid", "-Wl,-rpath,."
    support.run("c++", EXAMPLE / "simulate.cc", *flags, "-o", "simulate", cwd=tmp_path)
    heights = np.array(support.run("./simulate", cwd=tmp_path).split(), float)

    def run(data):
        return jax.lax.scan(lambda data, _: humanoid.step(data), data, length=100)[1]

    expected = jax.jit(run)(humanoid.init())
    assert np.ptp(expected) > 0.1
    np.testing.assert_allclose(heights, expected, atol=1e-4)
