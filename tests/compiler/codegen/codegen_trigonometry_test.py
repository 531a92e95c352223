"""Inline sines and cosines, against numpy's in float64."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import prejit
from prejit import runtime
from prejit.compiler.codegen.trigonometry import OPTION
from prejit.compiler.tuning.candidates import CANDIDATES

RNG = np.random.default_rng(0)
ANGLES = np.concatenate(
    [
        RNG.uniform(-8, 8, 100_000),
        RNG.choice([-1, 1], 100_000) * 10 ** RNG.uniform(-30, 38, 100_000),
        np.arange(-200, 200) * np.pi / 2,
    ]
).astype("f4")
OPTION_SETS = [dict(each.options) for each in CANDIDATES["cpu"] if OPTION in dict(each.options)]


def both(x):
    return jnp.sin(x), jnp.cos(x)


def build(function, x, options, target="cpu", **settings):
    return prejit.build(prejit.Program.from_jax(function, x, **settings), target, options=options)


@pytest.mark.parametrize("options", OPTION_SETS)
def test_the_stated_error_holds_for_every_size_of_argument(options):
    x = np.append(ANGLES, np.float32([np.inf, -np.inf, np.nan]))
    sine, cosine = map(np.asarray, runtime.load(build(both, x, options))(x))
    exact = ANGLES.astype(float)
    for ours, reference in ((sine, np.sin(exact)), (cosine, np.cos(exact))):
        assert np.isnan(ours[-3:]).all()
        assert (abs(ours[:-3] - reference) <= 3e-7 + 2e-7 * abs(exact)).all()
        assert abs(ours[:-3]).max() <= 1 + 3e-7
    small = abs(exact) < 1
    np.testing.assert_allclose(sine[:-3][small], np.sin(exact[small]), rtol=4e-7)


@pytest.mark.parametrize(("dtype", "changes"), [("float32", True), ("bfloat16", False)])
def test_only_float32_is_rewritten(dtype, changes):
    x = jnp.full(4, 1e30, dtype)
    exact, inline = (runtime.load(build(jnp.sin, x, {OPTION: on}))(x) for on in (False, True))
    np.testing.assert_array_equal(exact, jnp.sin(x))
    assert bool((inline != exact).all()) == changes


def test_in_a_loop_on_a_mesh():
    def swing(x):
        return jax.lax.fori_loop(0, 3, lambda _, x: jnp.sin(x) + jnp.cos(x.sum() / 64), x)

    x = ANGLES[:64]
    bundle = build(swing, x, {OPTION: True}, "cpu:2", mesh={"a": 2}, in_shardings=(P("a"),))
    np.testing.assert_allclose(runtime.load(bundle)(x), jax.jit(swing)(x), atol=1e-5)


def test_the_option_is_a_truth_value():
    with pytest.raises(prejit.BuildError, match="true or false"):
        build(both, ANGLES, {OPTION: 1})
