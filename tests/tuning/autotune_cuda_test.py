"""A build with no GPU hands recorded autotuning results to XLA."""

import jax.numpy as jnp
import pytest

import prejit
from prejit.compiler.tuning import Tuning
from prejit.tuning import autotune


def test_xla_reads_the_recorded_results():
    def build(results):
        tuning = Tuning((("cuda", ((autotune.OPTION, results),)),))
        return prejit.build(prejit.Program.from_jax(jnp.sin, 1.0), "cuda:h100", tuning=tuning)

    assert build("version: 3\n").targets == ("cuda:h100",)
    with pytest.raises(prejit.BuildError, match=r"(?i)autotun"):
        build("not results")
