"""Small programs with known shardings, collectives and memory."""

import dataclasses

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec as P

import prejit
from prejit.compiler.frontend.lowering import Piece

HOSTILE = "<img src=x onerror=document.title=1>\"'&\x1b[2J"


def f32(*shape):
    return jax.ShapeDtypeStruct(shape, "float32")


def step(params, x):
    for layer in params["layers"]:
        x = x @ layer["w"]
    return jax.tree.map(lambda p: p * 0.5, params), x


def gathers(params, x):
    return jnp.sin(jax.lax.with_sharding_constraint(params["table"], P())), x


GATHER_LINE = f"programs.py:{gathers.__code__.co_firstlineno + 1}"


def model(function=step, weights=P(), batch=8):  # noqa: B008
    """Data parallel, with a split table: as it stands it needs no collective."""
    params = {"layers": [{"w": f32(16, 16)}] * 8, "table": f32(1024, 64)}
    specs = {"layers": [{"w": weights}] * 8, "table": P("model")}
    return prejit.Program.from_jax(
        function,
        params,
        f32(batch, 16),
        mesh={"data": -1, "model": 2},
        in_shardings=(specs, P("data")),
        donate_argnums=0,
        name="step",
    )


class Relay(prejit.Program):
    """`x` passes through one stage on each device of `route`."""

    name = "relay"
    VALUE = 4096 * 4

    def __init__(self, *route):
        self.route = route

    def lower(self, target):
        return prejit.Program.from_jax(jnp.sin, f32(4096), name=self.name).lower(target)

    def place(self, config):
        lowerings, pieces = [], []
        for value, name in enumerate(self.route):
            device = config.canonical(prejit.VirtualDevice.parse(name))
            lowerings.append(self.lower(prejit.Target(device.platform, device.target.chip)))
            module = lowerings[-1].pieces[0].module
            pieces.append(Piece(module, device.target, (value,), device.index))
        return dataclasses.replace(lowerings[0], pieces=tuple(pieces), outputs=(len(pieces),))
