"""Measures what folding does to an unrolled 24-layer transformer. See docs/performance.md."""

import argparse
import functools
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import jax

import prejit
from benchmarks import builders, contenders, workloads
from benchmarks.case import Case
from benchmarks.harness import Harness
from benchmarks.results import BYTES, SECONDS, Measurement, amount, describe_machine
from prejit.compiler.compiler import Compiler
from prejit.compiler.frontend.lowering import Lowering
from prejit.compiler.frontend.program import Program
from prejit.compiler.target import Target

_MODULE = "benchmarks.depth"
_TARGET = "cpu:native"
_ONE_LAYER = "jax.jit on one layer"  # The least that any way to fold leaves XLA to do.

Clocks = dict[str, float]


class _Lowered(Program):
    """A program that has been traced already."""

    def __init__(self, program: Program) -> None:
        self.name, self._lowering = program.name, program.lower(Target.parse(_TARGET))

    def lower(self, target: Target) -> Lowering:
        return self._lowering


def _timed(work: Callable[[], Any]) -> Clocks:
    used, start = time.process_time(), time.perf_counter()
    work()
    return {"wall": time.perf_counter() - start, "CPU": time.process_time() - used}


def _build(case: Case, contender: str, tracing: str) -> Clocks:
    """Each side has its imports and its first use of JAX off the clock."""
    function, arguments = case.import_function(), case.arguments()
    if contender == _ONE_LAYER:
        del arguments[0]["blocks"][1:]
    if contender != "prejit":
        jax.jit(abs).lower(0.0).compile()
        lower = functools.partial(jax.jit(function, donate_argnums=case.donated).lower, *arguments)
        return _timed((lambda: lower().compile()) if tracing else lower().compile)
    compiler = Compiler(_TARGET, cache=False)
    compiler.compile(Program.from_jax(abs, 0.0))
    program = Program.from_jax(function, *arguments, donate_argnums=case.donated)
    return _timed(functools.partial(compiler.build, program if tracing else _Lowered(program)))


def _load(case: Case, contender: str) -> Clocks:
    """From the file to code that is ready to call, with imports and the client off the clock."""
    from jax.experimental import serialize_executable  # noqa: F401

    jax.devices()
    if contender == "jax":
        return _timed(lambda: contenders.Serialized(case))
    load, (_, tokens) = prejit.runtime.load, case.arguments()
    return _timed(lambda: load(case.path("model.prejit")).put(tokens, arg=1))


def main() -> None:
    """Runs `STEP FOLDER ARGUMENT...` in a fresh process, and prints its clocks."""
    step, folder, *rest = sys.argv[1:]
    steps: dict[str, Callable[..., Clocks]] = {"build": _build, "load": _load}
    print(json.dumps(steps[step](Case(folder), *rest)))


def measure(harness: Harness, names: Iterable[str]) -> Iterator[Measurement]:
    """Build, load, call and size, for JAX and for a folded bundle."""
    arguments = workloads.transformer_arguments(
        *((3, 8, 1, 4) if harness.smoke else (24, 128, 4, 64))
    )
    functions: dict[str, Any] = {"forward": workloads.transformer, "training": workloads.train_step}
    for name in names:
        donated = 0 if name == "training" else None
        case = Case.create(harness.folder / name, functions[name], arguments, donated)
        harness.build(builders.with_jax, case)
        harness.build(builders.with_prejit, case)
        files = {"jax": "executable", "prejit": "model.prejit"}
        sizes = {side: [os.path.getsize(case.path(file))] for side, file in files.items()}
        yield Measurement(name, "File", BYTES, sizes)
        yield Measurement(name, "Call (wall)", SECONDS, calls(harness, case, contenders.Serialized))
        for quantity, step, *rest in (
            ("Load", "load"),
            ("Build, with tracing", "build", "tracing"),
            ("Build, once traced", "build", ""),
        ):
            run = functools.partial(harness.output, _MODULE, step, case.folder)
            trials = {side: functools.partial(run, side, *rest) for side in files}
            if step == "build":
                trials[_ONE_LAYER] = functools.partial(run, _ONE_LAYER, *rest)
            runs = harness.interleave(trials, least=3, most=7, seconds=20)
            # This process's CPU time would leave out the workers of a build.
            for clock in ("wall", "CPU") if step == "load" else ("wall",):
                samples = {side: [each[clock] for each in own] for side, own in runs.items()}
                yield Measurement(name, f"{quantity} ({clock})", SECONDS, samples)


def calls(
    harness: Harness, case: Case, reference: type[contenders.Contender]
) -> dict[str, list[float]]:
    """Times the steady calls of JAX and of the case's bundle in turn, once they agree."""
    return harness.placed({"jax": reference, "prejit": contenders.Prejit}, case, seconds=20)


def show(measurements: Iterable[Measurement]) -> None:
    """Prints medians, and JAX's over prejit's within each round."""
    print(f"{describe_machine()}\n\n{'':40}{'JAX':>10}{'prejit':>10}   ratio (least to most)")
    for each in measurements:
        medians = [each.median(side) for side in ("jax", "prejit")]
        cells = [f"{m / 1e6:.2f} MB" if each.unit == BYTES else amount(m, SECONDS) for m in medians]
        ratios = [a / b for a, b in zip(each.samples["jax"], each.samples["prejit"], strict=True)]
        bound = [
            f"  one layer: {each.ratio('jax', n):.2f}" for n in each.samples if n == _ONE_LAYER
        ]
        print(
            f"{each.subject:12}{each.quantity:28}{cells[0]:>10}{cells[1]:>10}"
            f"{each.ratio('jax', 'prejit'):8.2f} ({min(ratios):.2f} to {max(ratios):.2f})",
            *bound,
            flush=True,
        )


def command(
    description: str | None,
    choices: Iterable[str],
    section: Callable[[Harness, list[str]], Iterable[Measurement]],
) -> None:
    """The command line of a benchmark that has some named programs."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--only", choices=list(choices), help="measure this program alone")
    parser.add_argument("--smoke", action="store_true", help="run once, at a tiny size")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        harness = Harness(Path(folder), flags.smoke)
        show(section(harness, [flags.only] if flags.only else list(choices)))


if __name__ == "__main__":
    command(__doc__, ("forward", "training"), measure)
