"""The section `builds`: the cache, parallel targets, and what prejit adds to XLA's own time."""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

import prejit
from benchmarks import builders, calls, workloads
from benchmarks.builders import with_jax, with_prejit
from benchmarks.case import Case
from benchmarks.harness import Harness, one_core
from benchmarks.results import BYTES, COUNT, SECONDS, Measurement
from prejit.compiler.backends import missing_toolchain

PLATFORMS = "cuda", "tpu"  # Without their toolchains, more CPU targets take their place.
_TARGETS = "cpu", "cpu:native", "cuda:h100", "tpu:v5e:1x1", "cpu:2", "cpu:3"

_Trial = Callable[[], dict[str, float]]


def chain(x: jax.Array, steps: jax.Array) -> jax.Array:
    """Has two operations for each of `steps`, in no repeating order."""
    random = np.random.default_rng(0)
    for operation in random.choice([jax.lax.add, jax.lax.mul, jax.lax.sub], len(steps)):
        x = operation(jax.lax.neg(x), steps)
    return x


def measure(harness: Harness) -> Iterator[Measurement]:
    """Each comparison, from builds in fresh processes."""
    names = (harness.folder / f"build{n}" for n in itertools.count())

    def case(function: Callable[..., Any], *arguments: Any) -> Case:
        return Case.create(next(names), function, arguments)

    def trial(builder: builders.Builder, case: Case, **settings: Any) -> _Trial:
        run = builder if harness.smoke else functools.partial(harness.build, builder)
        return functools.partial(run, case, **settings)

    def compare(
        subject: str, trials: Mapping[str, _Trial], **quantities: tuple[str, str]
    ) -> Iterator[Measurement]:
        runs = harness.interleave(trials, least=5, most=9, seconds=30)
        for key, (quantity, unit) in {"seconds": ("Build", SECONDS), **quantities}.items():
            samples = {name: [run[key] for run in own] for name, own in runs.items()}
            yield Measurement(subject, quantity, unit, samples)

    def cached(case: Case, **settings: Any) -> _Trial:
        build = trial(with_prejit, case, cache=str(harness.folder / "kernels"), **settings)
        build()
        return build

    if harness.smoke:
        forward = step = case(workloads.mlp, *workloads.mlp_arguments(layers=1))
    else:
        forward = case(workloads.transformer, *workloads.transformer_arguments())
        step = case(workloads.train_step, *workloads.transformer_arguments(layers=6))

    yield from compare(
        "Six-layer transformer",
        {"unchanged": cached(forward), "no cache": trial(with_prejit, forward)},
        kernels=("Kernels generated", COUNT),
    )
    targets = [t for t in _TARGETS if not missing_toolchain(prejit.Target.parse(t).platform)]
    targets = targets[: 2 if harness.smoke else 4]
    parallel = trial(with_prejit, forward, targets=targets)
    serial = {"jobs=1": trial(with_prejit, forward, targets=targets, jobs=1)}
    serial["one core"] = one_core()(serial["jobs=1"])  # XLA's compilers have threads of their own.
    for name, other in serial.items():
        yield from compare(
            f"The same for {', '.join(targets)}", {"parallel": parallel, name: other}
        )
    yield from compare(
        "Its training step, with no folding",
        {"prejit": trial(with_prejit, step, fold=False), "jax.jit": trial(with_jax, step)},
    )

    # With every kernel in the cache, what is left is JAX's tracing and prejit's own work.
    def operations(count: int) -> _Trial:
        x = np.ones(count // 2, np.float32)
        return cached(case(chain, x, x), warm=True)

    def arguments(count: int) -> _Trial:
        x = np.ones(8, np.float32)
        return cached(case(calls.total, [x] * (count - 1), x), warm=True)

    def variants(count: int) -> _Trial:
        targets = [f"cpu:{n + 1}" for n in range(count)]
        return cached(case(workloads.mlp, *workloads.mlp_arguments()), warm=True, targets=targets)

    for subject, make, usual in (
        ("Operations", operations, 500),
        ("Arguments", arguments, 300),
        ("Targets", variants, 3),
    ):
        counts = (3, 2) if harness.smoke else (10 * usual, usual)
        trials = {f"{count:,}": make(count) for count in counts}
        yield from compare(f"{subject}, all cached", trials, bytes=("Peak memory", BYTES))
