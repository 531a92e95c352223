"""GPU bundles beside what came before them, and beside a jax that starts later."""

from pathlib import Path

import jaxlib
import numpy as np
import pytest

from prejit.cli.selftest.programs import Case
from prejit.compiler.backends.cuda.toolkit import installed_cuda
from tests.gpu.bundles import save

OLD = Path(__file__).parents[1] / "compatibility" / "format1-cuda-convolution.bundle"


@pytest.mark.skipif(
    (jaxlib.__version__, installed_cuda().major) != ("0.12.1", 13), reason="its code is for these"
)
def test_a_convolution_of_format_1_is_refused_until_it_is_rebuilt(machine):
    script = """
        import subprocess, pytest
        with pytest.raises(runtime.IncompatibleError, match="no cuDNN engine.*prejit rebuild"):
            runtime.load(sys.argv[1])
        command = "-m", "prejit", "rebuild", sys.argv[1], "--output=new.prejit"
        subprocess.run([sys.executable, *command], check=True)
        runtime.load("new.prejit", warm_up=True)
        """
    assert machine.python(script, OLD, without=["cudnn"])[1].details("launch")


@pytest.mark.parametrize(("platforms", "place"), [("cuda,cpu", "gpu 2"), ("cpu", "cpu 0")])
def test_to_jax_keeps_a_result_on_its_gpu_if_jax_has_that(machine, platforms, place):
    save(machine.folder, Case(lambda x: x, (np.zeros(4, "f4"),)), "cuda:h100")
    script = """
        os.environ["JAX_PLATFORMS"] = sys.argv[1]
        y = runtime.to_jax(runtime.load("b.prejit", devices=[2])(np.arange(4, dtype="f4")))
        import jax
        assert y.device in jax.devices() and y.tolist() == [0, 1, 2, 3]
        print(y.device.platform, y.device.local_hardware_id)
        """
    assert machine.python(script, platforms, gpus=4)[0].stdout == f"{place}\n"
