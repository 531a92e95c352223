"""Tunes some programs, and times each tuned bundle against `jax.jit`. See docs/performance.md."""

import sys
from collections.abc import Iterable, Iterator

import jax
import jax.numpy as jnp
import numpy as np

import prejit
from benchmarks import builders, contenders, depth, workloads
from benchmarks.case import Case, leaves
from benchmarks.harness import Harness
from benchmarks.results import SECONDS, Measurement
from benchmarks.workloads import Tree, Workload
from prejit.tuning.tuner import tune


def rope(state: Tree, drive: jax.Array) -> Tree:
    """Steps a chain of masses on stiffening springs, shaken at one end, in `lax.scan`."""

    def step(state: Tree, end: jax.Array) -> tuple[Tree, jax.Array]:
        position, speed = state
        stretch = jnp.diff(position, prepend=end, append=0.0)
        speed += 0.01 * (jnp.diff(stretch + stretch**3) - 0.1 * speed)
        position += 0.01 * speed
        return (position, speed), position[-1]

    return jax.lax.scan(step, tuple(state), drive)


def _rope_arguments(steps: int = 100_000) -> tuple[Tree, ...]:
    return (np.zeros(32, np.float32),) * 2, workloads.physics_arguments(steps)[1]


def _programs() -> dict[str, Workload]:
    from benchmarks import tuning  # A case names its function by a module that can be imported.

    chain = Workload("Rope", tuning.rope, _rope_arguments, lambda: _rope_arguments(100))
    others = ("physics", "mlp", "transformer", "convnet")
    return {"rope": chain, **{name: workloads.WORKLOADS[name] for name in others}}


def measure(harness: Harness, names: Iterable[str]) -> Iterator[Measurement]:
    """Steady calls, timed in other processes than those that chose the options."""
    for name in names:
        workload = _programs()[name]
        arguments = (workload.small if harness.smoke else workload.arguments)()
        case = Case.create(harness.folder / name, workload.function, arguments)
        files = [case.path(f"{number}.npy") for number, _ in enumerate(leaves(arguments))]
        for file, leaf in zip(files, leaves(arguments), strict=True):
            np.save(file, leaf)
        tuning = tune(
            prejit.Program.from_jax(workload.function, *arguments),
            inputs=files,
            candidates=() if harness.smoke else None,
            report=lambda line: print(f"  {line}", file=sys.stderr, flush=True),
        )
        tuning.save(case.path("tuning.toml"))
        harness.build(builders.with_prejit, case, tuning=case.path("tuning.toml"))
        yield Measurement(name, "Call, tuned", SECONDS, depth.calls(harness, case, contenders.Jit))


if __name__ == "__main__":
    depth.command(__doc__, _programs(), measure)
