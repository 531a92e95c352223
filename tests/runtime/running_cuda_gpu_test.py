"""Runs on a real GPU, from bundles that workers built without seeing it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import prejit
from prejit.compiler.target import catalogue
from prejit.runtime.pjrt.drivers import cuda
from tests.support import process

GPUS = cuda.visible_gpus()
pytestmark = pytest.mark.skipif(not GPUS, reason="needs an NVIDIA GPU")


def step(state, x):
    gram = jnp.matmul(x.T, x, precision="highest") + jnp.eye(64)
    return state + jnp.linalg.cholesky(gram), jnp.sort(jnp.abs(jnp.fft.fft(x)))


@pytest.mark.parametrize("first", ["runtime", "jax"])
def test_the_gpu_variant_is_chosen_and_agrees_with_jit(tmp_path, first):
    chip = next(c for c in catalogue.chips("cuda") if c.architecture == GPUS[0].architecture)
    count = 2 if len(GPUS) > 1 else 1
    state, x = np.zeros((64, 64), "f4"), np.random.default_rng(0).normal(size=(32, 64)).astype("f4")
    program = prejit.Program.from_jax(
        step, state, x, mesh={"d": -1}, in_shardings=(P(), P("d")), donate_argnums=0
    )
    prejit.build(program, ["cpu", f"cuda:{chip.name}:{count}"]).save(tmp_path / "b.prejit")
    factor, spectrum = jax.jit(step)(state, x)
    np.savez(tmp_path / "data.npz", x=x, factor=factor, spectrum=spectrum)
    process.python(
        """
        import sys, numpy as np
        if sys.argv[1] == "jax":
            import jax
            jax.devices()
        from prejit import runtime
        data, model = np.load("data.npz"), runtime.load("b.prejit")
        assert model.target.startswith("cuda:"), model.target
        state = np.zeros((64, 64), "f4")
        for _ in range(3):
            state, spectrum = model(state, data["x"])
        assert ("jax" in sys.modules) == (sys.argv[1] == "jax")
        np.testing.assert_allclose(np.asarray(state), data["factor"] * 3, atol=1e-2)
        np.testing.assert_allclose(np.asarray(spectrum), data["spectrum"], atol=1e-3)
        import jax
        np.testing.assert_allclose(runtime.to_jax(state) * 2, data["factor"] * 6, atol=2e-2)
        """,
        first,
        cwd=tmp_path,
    )


def test_another_generation_is_refused_by_name():
    other = next(c for c in catalogue.chips("cuda") if c.architecture != GPUS[0].architecture)
    bundle = prejit.build(prejit.Program.from_jax(jnp.sin, np.ones(4, "f4")), f"cuda:{other.name}")
    with pytest.raises(prejit.runtime.IncompatibleError, match=f"{other.name}.*{GPUS[0].name}"):
        prejit.runtime.load(bundle)
