"""Building with the compile-only plugins installed, where nothing tells jax to leave them alone."""

import pytest
from jax._src import hardware_utils

from tests.support import process

# Should libtpu start after all, these keep it from asking a cloud about this machine.
OFFLINE = {
    "TPU_SKIP_MDS_QUERY": "1",
    "TPU_ACCELERATOR_TYPE": "v5litepod-4",
    "TPU_WORKER_HOSTNAMES": "localhost",
    "ALLOW_MULTIPLE_LIBTPU_LOAD": "1",
}
PLUGIN = """
from jax._src import xla_bridge
def initialize():
    xla_bridge.register_backend_factory("other", xla_bridge.make_cpu_client, priority=-1)
"""


@pytest.mark.skipif(
    hardware_utils.has_visible_nvidia_gpu()
    or hardware_utils.num_available_tpu_chips_and_device_id()[0] > 0,
    reason="needs a machine with no accelerator",
)
def test_they_do_not_start_and_other_plugins_do(tmp_path):
    (tmp_path / "jax_plugins").mkdir()
    (tmp_path / "jax_plugins" / "other.py").write_text(PLUGIN)
    script = """
        import jax, numpy as np, prejit
        flags = dict(jax.config.values)
        prejit.build(prejit.Program.from_jax(lambda x: x + 1, np.ones(2, "f4")), "cpu")
        assert jax.numpy.ones(2).sum() == 2 and jax.default_backend() == "cpu"
        assert jax.devices("other") and jax.config.values == flags
        mapped = open("/proc/self/maps").read()
        assert "libtpu.so" not in mapped and "xla_cuda_plugin" not in mapped
        """
    done = process.python(script, cwd=tmp_path, env={"JAX_PLATFORMS": None, **OFFLINE})
    assert done.stdout + done.stderr == ""
