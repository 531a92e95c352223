"""Autotuning results are recorded on a GPU, and give right answers in a build that sees none."""

import re
import shutil
import subprocess

import numpy as np
import pytest

import prejit
from prejit.compiler.tuning import Tuning
from prejit.compiler.tuning.candidates import combine
from prejit.tuning import autotune
from tests.support import process

pytestmark = pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="this machine has no GPU")


def test_recorded_results_build_and_run(tmp_path):
    query = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader", "--id=0"]
    target = "cuda:sm_" + subprocess.check_output(query, text=True).strip().replace(".", "")
    x = np.random.default_rng(0).standard_normal((1024, 1024)).astype(np.float16)
    program = prejit.Program.from_jax(lambda x: x @ x.T, x)
    prejit.build(program, target).save(tmp_path / "plain.prejit")
    (recorded,) = autotune.record(tmp_path / "plain.prejit")
    assert re.search(
        r"^(entries|results) \{", dict(recorded.options)[autotune.OPTION], re.MULTILINE
    )
    Tuning((("cuda", combine([recorded])),)).save(tmp_path / "tuning.toml")
    prejit.build(program, target, tuning=tmp_path / "tuning.toml").save(tmp_path / "tuned.prejit")
    np.save(tmp_path / "x.npy", x)
    process.command("run", "tuned.prejit", "x.npy", "--output=y.npy", cwd=tmp_path)
    wide = x.astype(np.float32)
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), wide @ wide.T, rtol=1e-2, atol=0.5)
