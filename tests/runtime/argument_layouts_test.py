"""A `jax.Array` in any layout means the same, whichever way a call goes."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.layout import Format, Layout
from jax.sharding import PartitionSpec as P

import prejit
from prejit import runtime
from tests.support.bundles import load

X = np.arange(64, dtype="f4").reshape(4, 4, 4)


def relaid(array):
    """The array in every layout, with the very same sharding object."""
    orders = itertools.permutations(range(array.ndim))
    return [jax.device_put(array, Format(Layout(order), array.sharding)) for order in orders]


def plain():
    return load(lambda x: x + 1, X)


def sharded():
    return load(lambda x: x + 1, X, target="cpu:2", mesh={"d": 2}, in_shardings=P("d"))


def with_many_bound():
    zeros = [np.float32(0)] * 250
    return load(lambda zeros, x: x + 1 + sum(zeros), zeros, X).bind(zeros)


def with_two_stages():
    def function(x):
        with prejit.on_device(prejit.VirtualDevice("cpu", 1)):
            y = jnp.maximum(x + 2, 0)
        return y - 1

    return load(function, X, target="cpu:2")


@pytest.mark.parametrize("make", [plain, sharded, with_many_bound, with_two_stages])
def test_first_and_repeated_calls(make):
    model = make()
    own = model(X - 1)
    for odd in relaid(own):
        for argument in (own, own, own, odd, odd, odd, own):
            np.testing.assert_array_equal(model(argument), X + 1)


@pytest.mark.parametrize("make", [plain, sharded])
def test_put_bind_and_reading(make):
    model = make()
    for odd in relaid(model.put(X)):
        np.testing.assert_array_equal(model(model.put(odd)), X + 1)
        np.testing.assert_array_equal(model.bind(odd)(), X + 1)
        np.testing.assert_array_equal(runtime.to_numpy(odd), X)
        for shard in runtime.local_shards(odd):
            np.testing.assert_array_equal(shard.data, X[shard.slices])
