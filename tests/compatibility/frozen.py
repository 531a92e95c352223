"""The programs in the frozen files, which were made once by the commands below and never again.

    prejit compile frozen.py:programs --target=cpu:x86-64-v3:2 --output=format1.object
    prejit build frozen.py:programs --target=cpu:x86-64-v3:2 --output=format1-jaxVERSION.bundle
    prejit compile frozen.py:later_programs --target=cpu:x86-64-v3:2 --output=format2.object
    prejit build frozen.py:later_programs --target=cpu:x86-64-v3:2 -o=format2-jaxVERSION.bundle

`format2.fingerprints` has the first of each of `tests.calls.specimens.pairs()`. Each object is from
jax 0.10.2, whose StableHLO every later release reads.
"""

import dataclasses
import typing

import jax
import jax.numpy as jnp
import numpy as np

import prejit

TABLE = (np.arange(1 << 14) % 7).astype("int8").reshape(128, 128)


class State(typing.NamedTuple):
    total: object
    count: object


def step(state, batch, *, scale):
    rows = jnp.asarray(TABLE)[batch["ids"], :4] * scale
    return State(state.total + rows.sum(0), state.count + 1), {"rows": rows}


def factor(x):
    return jnp.linalg.cholesky(x @ x.T + jnp.eye(len(x)))


def step_arguments():
    state = State(np.zeros(4, "f4"), np.int32(0))
    return (state, {"ids": np.arange(6, dtype="i4"), "none": None}), {"scale": np.float32(0.5)}


def programs():
    args, kwargs = step_arguments()
    sharded = {"mesh": {"data": -1}, "in_shardings": (jax.P(), jax.P("data")), "donate_argnums": 0}
    return [
        prejit.Program.from_jax(step, *args, kwargs=kwargs, **sharded),
        *(prejit.Program.from_jax(factor, np.ones((n, 3), "f4")) for n in (2, 4)),
    ]


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Layer:
    w: object
    activation: object = dataclasses.field(metadata={"static": True})


def clipped(limit):
    return lambda x: jnp.minimum(x, limit) if limit else jax.nn.relu(x)


def apply(layer, by, offset=1):
    return Layer(layer.activation(layer.w * by) + offset, jax.nn.relu)


def later_programs():
    layer = Layer(np.arange(4, dtype="int8"), clipped(5))
    return [*programs(), prejit.Program.from_jax(apply, layer, 2, 1)]
