"""Builds the humanoid into the library that simulate.cc steps: `python -m examples.mjx.library`."""

from typing import Any

import jax
from mujoco import mjx

import prejit
from examples.mjx.humanoid import MODEL, STANDING

# What one step hands to the next. MJX computes the rest of its data from these.
STATE = "qpos", "qvel", "qacc_warmstart"


def start() -> dict[str, jax.Array]:
    """The humanoid as it stands."""
    return {name: getattr(STANDING, name) for name in STATE}


def step(state: dict[str, Any], control: jax.Array) -> dict[str, jax.Array]:
    """The state 5 ms later, given the signal to each motor."""
    data = mjx.step(MODEL, STANDING.replace(ctrl=control, **state))
    return {name: getattr(data, name) for name in STATE}


if __name__ == "__main__":
    programs = [
        prejit.Program.from_jax(start),
        prejit.Program.from_jax(step, start(), STANDING.ctrl, donate_argnums=0),
    ]
    prejit.build_native(programs, output="libhumanoid.so")
