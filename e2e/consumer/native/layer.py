"""The feed-forward layer on one device, with its weights built in."""

import jax
import layers
import numpy as np

import prejit

UP = np.arange(-32, 32, dtype="float32").reshape(4, 16)


def predict(x):
    return layers.feed_forward(UP, UP.T, x)


program = prejit.Program.from_jax(predict, jax.ShapeDtypeStruct((4,), "float32"))
