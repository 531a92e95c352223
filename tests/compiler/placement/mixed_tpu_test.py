"""Placed programs built for a TPU and its host. They are compiled here, and not run."""

import jax
import jax.numpy as jnp
from jax.experimental import pallas

import prejit
from tests.compiler.placement.accelerators import MATRIX, check_recommender
from tests.compiler.placement.plans import build, normal, plan_of
from tests.support.toolchains import needs_libtpu

pytestmark = needs_libtpu

host, tpu = prejit.on_device("cpu"), prejit.on_device("tpu")


def test_the_recommender_builds():
    check_recommender("tpu:v5e:1x1+cpu", "tpu")


def test_a_pallas_kernel_in_a_region_that_is_not_the_default():
    def double(source, destination):
        destination[...] = source[...] * 2

    def function(x):
        return tpu(pallas.pallas_call(double, jax.ShapeDtypeStruct(x.shape, x.dtype)))(
            host(jnp.sin)(x)
        )

    bundle = build(function, normal(8, 128), target="tpu:v5e:1x1+cpu+default=cpu")
    assert b"tpu_custom_call" in bytes(bundle.read(plan_of(bundle).kernels[1].module))


def test_a_region_sharded_over_a_slice_between_regions_on_the_host():
    def function(x, w):
        return host(jnp.sum)(tpu(jnp.dot)(host(jnp.linalg.cholesky)(x), w))

    specs = {"mesh": {"model": -1}, "in_shardings": (None, jax.P(None, "model"))}
    kernels = plan_of(build(function, MATRIX, MATRIX, target="tpu:v5e:2x2+cpu", **specs)).kernels
    assert [len(kernel.device_order) for kernel in kernels] == [1, 4, 1]
    assert kernels[1].parameters[1].sharding.tiles == (1, 4)
