"""What the tests for each accelerator have in common."""

import runpy
from pathlib import Path

import jax.numpy as jnp
import numpy as np

import prejit
from prejit.runtime.format.schedule import schedule
from tests.compiler.placement.plans import normal

EXAMPLES = Path(__file__).parents[3] / "examples"
MATRIX = normal(16, 16) @ normal(16, 16).T + 16 * np.eye(16, dtype=np.float32)


def example(name):
    return runpy.run_path(str(EXAMPLES / name / "model.py"))


def factor_twice(accelerator):
    on_host, on_chip = (
        prejit.on_device(each)(jnp.linalg.cholesky) for each in ("cpu", accelerator)
    )
    return lambda a, b: (on_host(a), on_chip(b))


def check_recommender(config, platform):
    """The table, which is larger than the chip's memory, never leaves the host."""
    bundle = prejit.build(example("recommender")["programs"](), [config])
    stages = []
    for index in range(2):
        plan, inputs = (
            bundle.plan(bundle.manifest.variants[0], index),
            bundle.signature(index).inputs,
        )
        stages.append([plan.kernels[stage.kernel].target.split(":")[0] for stage in plan.stages])
        found = schedule(plan, len(inputs))
        assert [found.copies[copy].site.target[:3] for copy in found.given[0]] == ["cpu"]
        moved = [found.copies[t.source].site.port.shape for s in found.steps for t in s.transfers]
        assert moved == [(128, 64)] * (index + 1)
    assert stages == [["cpu", platform], ["cpu", platform, "cpu"]]
    assert prejit.check(bundle, max_memory="90%").ok
