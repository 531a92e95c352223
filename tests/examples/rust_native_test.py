"""Runs the commands at the top of the Rust example."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

from tests.compiler.native import support
from tests.support import process

EXAMPLE = Path(__file__).parents[2] / "examples" / "rust"


@pytest.mark.skipif(not shutil.which("rustc"), reason="rustc is not installed")
def test_rust_gets_the_result_of_jit(tmp_path):
    process.command("native", f"{EXAMPLE}/model.py:program", "--output=libmodel.a", cwd=tmp_path)
    support.run("rustc", "-Dwarnings", "-L.", EXAMPLE / "main.rs", cwd=tmp_path)
    expected = jax.jit(jax.nn.softmax)(np.arange(1, 5, dtype="float32"))
    np.testing.assert_allclose(json.loads(support.run(tmp_path / "main")), expected, rtol=1e-6)
