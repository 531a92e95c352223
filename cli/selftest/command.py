"""Builds varied programs as a machine with no device would, and runs them on this one's devices.

Each runs from its bundle in a fresh process. Its results are compared with those of jax.jit on the
CPU, and its times with those of jax.jit on the same devices. The status is 1 if any fails.
"""

import argparse
import json
import os
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

import prejit
from prejit.cli import terminal
from prejit.cli.selftest.machine import Machine, this_machine
from prejit.cli.selftest.measure import Request, Timing
from prejit.errors import BuildWarning, Error, UsageError, suggest
from prejit.reports.table import table
from prejit.runtime.platforms import CPU, CUDA, TPU
from prejit.tuning.fresh import launch

if TYPE_CHECKING:
    from prejit.cli.selftest.programs import Case

# Products use TF32 on a GPU and bfloat16 on a TPU, unless a program asks for more.
_TOLERANCE = {CPU: 1e-4, CUDA: 1e-2, TPU: 4e-2}
_ALL_SECONDS, _EACH_SECONDS = 280, 90


class Verdict(NamedTuple):
    """How one program did. A ratio is the bundle's time over that of `jax.jit`.

    Attributes:
        difference: The largest error of a result, relative to its norm. None if it is no number.
        error: Why it failed, or "" if it passed.
        notes: The build's warnings, and why `jax.jit` could not be timed.
    """

    name: str
    target: str = ""
    difference: float | None = None
    first_result_ratio: float | None = None
    steady_ratio: float | None = None
    error: str = ""
    notes: tuple[str, ...] = ()


def main(arguments: Sequence[str]) -> int:
    """Runs the command. It reads its own flags, so that it needs nothing installed but jax."""
    parser = argparse.ArgumentParser("prejit selftest", description=__doc__)
    parser.add_argument("programs", nargs="*", metavar="PROGRAM", help="by default, all")
    parser.add_argument("--json", action="store_true", help="print JSON")
    flags = parser.parse_args(arguments)
    machine = this_machine()
    terminal.note(f"Testing {machine.description}.")
    verdicts = list(_try_all(machine, flags.programs))
    failed = sum(bool(verdict.error) for verdict in verdicts)
    if flags.json:
        rows = [{"ok": not verdict.error, **verdict._asdict()} for verdict in verdicts]
        report = {"ok": not failed, "machine": machine.description, "programs": rows}
        terminal.say(json.dumps(report, indent=2))
    else:
        terminal.say(f"{_text(verdicts)}\n\n{len(verdicts) - failed} passed, {failed} failed")
    return int(bool(failed))


def _try_all(machine: Machine, names: Sequence[str]) -> Iterator[Verdict]:
    deadline = time.monotonic() + _ALL_SECONDS
    os.environ["JAX_PLATFORMS"] = CPU  # This process only builds, and leaves the devices free.
    from prejit.cli.selftest import programs

    cases = programs.cases(machine.platform, machine.devices)
    for name in set(names) - cases.keys():
        raise UsageError(
            f"There is no program {name!r} for this machine.{suggest(name, cases)} "
            f"Use any of: {', '.join(cases)}."
        )
    for name in names or cases:
        with tempfile.TemporaryDirectory(prefix="prejit-selftest-") as folder:
            try:
                yield _try(name, cases[name], machine, Path(folder), deadline)
            except Error as error:
                yield Verdict(name, error=str(error))


def _try(
    name: str, make: "Callable[[], Case]", machine: Machine, folder: Path, deadline: float
) -> Verdict:
    import jax

    _time_left(deadline)
    with warnings.catch_warnings(record=True, action="always") as caught:
        case = make()
        target = machine.target(all_devices=bool(case.shardings), with_host=case.with_host)
        bundle = prejit.build(case.program(name), target, cache=None)
    notes = [str(each.message) for each in caught if each.category is BuildWarning]
    bundle.save(folder / "bundle.prejit")
    np.savez(folder / "arguments.npz", *case.arguments)
    expected = jax.tree.leaves(jax.jit(case.on_cpu or case.function)(*case.arguments))

    def measure(with_jit: bool) -> Timing:
        facts = machine.platform, machine.devices, case.donated, with_jit, time.time()
        return _launch(Request(name, str(folder), *facts), _time_left(deadline))

    ours = measure(with_jit=False)
    with np.load(folder / "results.npz") as stored:
        differences = [_difference(*pair) for pair in zip(stored.values(), expected, strict=True)]
    worst = int(np.argmax(differences))  # That of a NaN, if there is one.
    verdict = Verdict(name, bundle.targets[0], notes=tuple(notes))
    if np.isfinite(differences[worst]):
        verdict = verdict._replace(difference=differences[worst])
    if not differences[worst] <= _TOLERANCE[machine.platform]:
        how = f"result {worst} differs from jax.jit's by {differences[worst]:.2g} of its norm"
        return verdict._replace(error=f"wrong values: {how}")
    try:
        theirs = measure(with_jit=True)
    except Error as error:
        return verdict._replace(notes=(*notes, f"jax.jit could not be timed: {error}"))
    return verdict._replace(
        first_result_ratio=ours.first / theirs.first, steady_ratio=ours.steady / theirs.steady
    )


def _time_left(deadline: float) -> float:
    if (left := deadline - time.monotonic()) < 1:
        raise Error("the five minutes ran out. Name it alone: prejit selftest PROGRAM")
    return min(left, _EACH_SECONDS)


def _launch(request: Request, seconds: float) -> Timing:
    platforms = ",".join(dict.fromkeys([request.platform, CPU]))
    module = f"{__package__}.measure"
    launch(module, json.dumps(request), patience=seconds, env={"JAX_PLATFORMS": platforms})
    return Timing(*json.loads(Path(request.folder, "timing.json").read_text()))


def _difference(found: Any, expected: Any) -> float:
    """An error relative to the norm. Integers are right or wrong."""
    if (found.shape, found.dtype) != (expected.shape, expected.dtype):
        return float("inf")
    if not np.issubdtype(found.dtype, np.inexact):
        return float(not np.array_equal(found, expected))
    wide = np.asarray(expected, np.complex128)
    with np.errstate(all="ignore"):
        return float(np.linalg.norm(found - wide) / np.linalg.norm(wide))


def _text(verdicts: Sequence[Verdict]) -> str:
    def shown(number: float | None, style: str) -> str:
        return "" if number is None else format(number, style)

    header = "program", "target", "", ">difference", ">first result ÷ jit", ">steady ÷ jit"
    rows = [
        (
            *(each.name, each.target, "FAILED" if each.error else "ok"),
            shown(each.difference, ".1e"),
            *(shown(ratio, ".2f") for ratio in (each.first_result_ratio, each.steady_ratio)),
        )
        for each in verdicts
    ]
    remarks = [f"\n{v.name}: {text}" for v in verdicts for text in (v.error, *v.notes) if text]
    return table(header, rows) + "\n" * bool(remarks) + "".join(remarks)
