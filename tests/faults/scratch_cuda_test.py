"""Building when TMPDIR is a small file system that is full, or nearly."""

import shutil
import subprocess

import pytest

from tests.support import process

SCRIPT = """
    import os, subprocess, sys
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8k", "none", "small"], check=True)
    import jax.numpy as jnp, numpy as np, prejit
    x = np.arange(8000, dtype="f4")
    program = prejit.Program.from_jax(lambda y: jnp.sin(y * x).cumsum(), x)
    try:
        prejit.build(program, sys.argv[1])
    except prejit.Error as error:
        print(error)
        os.environ["TMPDIR"] = os.getcwd()
        prejit.build(program, sys.argv[1])
    """
ALONE = ["unshare", "--map-root-user", "--mount"]


@pytest.fixture
def build(tmp_path):
    trial = [*ALONE, "mount", "-t", "tmpfs", "none", tmp_path]
    if not shutil.which(ALONE[0]) or subprocess.run(trial, check=False).returncode:
        pytest.skip("needs to mount a file system in a namespace of its own")
    (tmp_path / "small").mkdir()
    variables = {"TMPDIR": str(tmp_path / "small"), "PREJIT_CACHE": "off"}
    return lambda target: process.python(SCRIPT, target, cwd=tmp_path, env=variables, prefix=ALONE)


def test_a_cpu_build_needs_no_room(build):
    assert build("cpu").stdout == ""


def test_a_gpu_build_names_the_folder_and_a_remedy_that_works(build):
    assert "KiB free. Make room there, or set TMPDIR" in build("cuda:h100").stdout
