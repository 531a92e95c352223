"""The section `calls`: what a call costs when its work is next to nothing."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from benchmarks import builders, commands
from benchmarks.case import Case
from benchmarks.contenders import Contender, Jit, Native, Prejit, PrejitBesideJax, PrejitBound
from benchmarks.harness import Harness, Running, require_agreement
from benchmarks.results import SECONDS, Measurement

_LEAVES = 500


def increment(x: jax.Array) -> jax.Array:
    """Takes one leaf."""
    return x + 1


def total(params: list[jax.Array], x: jax.Array) -> jax.Array:
    """Reads every leaf, so that none is dropped as unused."""
    return sum(params, x)


def head(x: jax.Array) -> jax.Array:
    """Reads the start of a large array, so that a copy of it would show."""
    return x[:8] + 1


def measure(harness: Harness) -> Iterator[Measurement]:
    """Each kind of call against `jax.jit`'s, and aligned input against misaligned."""

    def case(function: Any, *arguments: Any) -> Case:
        made = Case.create(harness.folder / function.__name__, function, arguments)
        builders.with_prejit(made)
        return made

    x = np.arange(8, dtype=np.float32)
    one = case(increment, x)
    builders.with_native(one, cache=str(harness.folder / "kernels"))
    many = case(total, [x + n for n in range(5 if harness.smoke else _LEAVES - 1)], x)
    ways: dict[str, type[Contender]] = {"jax.jit": Jit, "bundle": Prejit}
    more = {"bundle beside jax": PrejitBesideJax, "native": Native}
    yield from _race(harness, "1 leaf", one, ways | more)
    with (
        Running.program(commands.caller(one), one) as c,
        Running.python(harness, Native, one) as python,
    ):
        samples = harness.steady({"from C": c, "from Python": python}, seconds=2)
    yield Measurement("1 leaf, native", "Call", SECONDS, samples)
    yield from _race(harness, f"{_LEAVES} leaves", many, ways | {"bundle, bound": PrejitBound})

    large = case(head, np.ones(64 if harness.smoke else 16 << 20, np.float32))
    with (
        Running.python(harness, Prejit, large) as aligned,
        Running.python(harness, Prejit, large) as other,
    ):
        samples = harness.steady({"aligned": aligned, "misaligned": other.order("misalign")}, 1)
    yield Measurement("64 MiB of numpy input", "Call", SECONDS, samples)


def _race(
    harness: Harness, subject: str, case: Case, ways: dict[str, type[Contender]]
) -> Iterator[Measurement]:
    with contextlib.ExitStack() as stack:
        running = {
            n: stack.enter_context(Running.python(harness, way, case)) for n, way in ways.items()
        }
        require_agreement(subject, {n: each.results(harness.folder) for n, each in running.items()})
        unbound = {n: each for n, each in running.items() if ways[n] is not PrejitBound}
        hosted = harness.steady(unbound, seconds=4)
        devices = {n: each.order("place") for n, each in running.items() if ways[n] is not Native}
        placed = harness.steady(devices, seconds=4)
    for kind, samples in (("numpy in and out", hosted), ("on the device", placed)):
        baseline = {"jax.jit": samples.pop("jax.jit")}
        for name, own in samples.items():
            yield Measurement(f"{subject}, {kind}", "Call", SECONDS, {name: own} | baseline)
