"""The same sources give the same bytes, whatever else differs."""

import jaxlib
import pytest

import prejit
from tests.support import process
from tests.support.toolchains import buildable

MODEL = """
import jax, jax.numpy as jnp, numpy as np, prejit
from jax.sharding import PartitionSpec as P
table = np.linspace(0, 1, 1 << 15, dtype="f4").reshape(128, -1)
def loss(params, x):
    for name in sorted({"first", "second"}):
        x = jax.nn.gelu(x @ params[name])
    return jnp.sort(x @ table).mean()
w = jax.ShapeDtypeStruct((128, 128), "float32")
params = {name: w for name in {"first", "second"}}
options = dict(mesh={"data": -1, "model": 2}, in_shardings=(P(None, "model"), P("data")))
programs = [prejit.Program.from_jax(f, params, w, name=name, **options)
            for name, f in (("loss", loss), ("gradient", jax.grad(loss)))][::ORDER]
"""


@pytest.mark.skipif(jaxlib.__version__.startswith("0.10"), reason="promised from jax 0.12.1 on")
def test_folder_environment_hash_seed_order_and_jobs_change_nothing(tmp_path):
    noise = {
        "XLA_FLAGS": "--xla_cpu_enable_fast_math=true",
        "CUDA_VISIBLE_DEVICES": "0",
        "TZ": "JST-9",
    }
    ways = {
        "a": (buildable("cpu:4", "gpu:h100:4", "v5e-4"), 1, {}),
        "b/deeper": (buildable("tpu:v5e:2x2", "nvidia:H100:1x4", "CPU:4"), -1, noise),
    }
    for jobs, (name, (targets, order, variables)) in enumerate(ways.items(), 1):
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "model.py").write_text(MODEL.replace("ORDER", str(order)))
        process.command(
            *("build", tmp_path / name / "model.py:programs", f"--target={','.join(targets)}"),
            *("--cache=off", f"--jobs={jobs}", "-o", tmp_path / f"{jobs}.prejit"),
            cwd=tmp_path / name[0],
            env={"PYTHONHASHSEED": str(jobs), **variables},
        )
    assert (tmp_path / "1.prejit").read_bytes() == (tmp_path / "2.prejit").read_bytes()
    variants = prejit.Bundle.open(tmp_path / "1.prejit").manifest.variants
    assert len(variants) == len(targets)
    assert len({blob for variant in variants for blob in variant.constants}) == 1
