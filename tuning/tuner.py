"""Measures candidate options on this machine, and keeps those that win beyond the noise."""

import json
import math
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from prejit.compiler.compiler import Compiler, Config, Programs
from prejit.compiler.link.results import BuildError
from prejit.compiler.tuning import Tuning, TuningError
from prejit.compiler.tuning.candidates import CANDIDATES, GOALS, STEADY, Candidate, combine
from prejit.errors import UsageError
from prejit.runtime import platforms
from prejit.runtime.io.files import StrPath
from prejit.tuning import arrays, autotune, trial
from prejit.tuning.fresh import TrialError, launch

TOLERANCE = 1e-4

MARGIN = 0.03
"""A win is at least this share of the time."""

ROUNDS, LOSSES = 10, 1
"""It must win all but `LOSSES` of `ROUNDS`, which chance does once in a hundred times."""

_SCREENING_ROUNDS = 3
_RECORDERS = {platforms.CUDA: autotune.record}

Seconds = Sequence[float]
"""One for each signature."""


def tune(
    programs: Programs,
    target: Config | None = None,
    *,
    goal: str = STEADY,
    tolerance: float = TOLERANCE,
    inputs: Sequence[StrPath] = (),
    candidates: Iterable[Candidate] | None = None,
    report: Callable[[str], object] = lambda _: None,
    **settings: Any,
) -> Tuning:
    """Finds the options with which programs are fastest here.

    Args:
        programs: As for `prejit.build`.
        target: One that this machine can run; the result is for its chip. By default this
            machine's best, and the result is for that whole platform.
        goal: `steady` for the time of a call, or `startup` for loading and the first call.
        tolerance: How far any element of a result may move, as a share of the largest in it.
        inputs: Files of arguments, as for `prejit run`. Without, seeded samples.
        candidates: What to try, in place of the platform's usual list.
        report: Is given a line about each candidate.
        **settings: Those of `Compiler`.
    """
    if goal not in GOALS:
        raise UsageError(f"The goal is {goal!r}. Give one of: {', '.join(GOALS)}.")
    if not isinstance(tolerance, int | float) or not 0 <= tolerance < math.inf:
        raise UsageError(f"The tolerance is {tolerance!r}. Give a number from 0, such as 1e-4.")
    if isinstance(inputs, str | os.PathLike):
        inputs = [inputs]
    config = Compiler(target, **settings).configs[0]
    tuned = config.default_device.target
    assert tuned is not None
    scope = tuned.platform if target is None else f"{tuned.platform}:{tuned.chip}"
    with tempfile.TemporaryDirectory(prefix="prejit-tune-") as folder:
        bench = _Bench(Path(folder), programs, config, scope, goal, inputs, settings)
        if candidates is None:
            candidates = [c for c in CANDIDATES.get(tuned.platform, ()) if goal in c.goals]
            if recorder := _RECORDERS.get(tuned.platform):
                candidates = [*recorder(bench.bundle(())), *candidates]
        kept = search(list(candidates), bench.seconds, lambda c: bench.fault(c, tolerance), report)
    return Tuning(((scope, combine(kept)),))


def search(
    candidates: Sequence[Candidate],
    seconds: Callable[[tuple[Candidate, ...]], Seconds],
    fault: Callable[[tuple[Candidate, ...]], str | None],
    report: Callable[[str], object],
) -> tuple[Candidate, ...]:
    """The candidates to keep.

    A few rounds rank them. Then each that looked faster, the best first, is added to those kept
    so far and has to beat them in new rounds, so that a lucky start counts for nothing.

    Args:
        candidates: What to try.
        seconds: Measures some candidates together, once.
        fault: Why some candidates cannot be used together, if they cannot.
        report: See `tune`.
    """
    usable: list[tuple[Candidate, ...]] = [()]
    for candidate in candidates:
        if reason := fault((candidate,)):
            report(f"{candidate.name}: rejected, {reason}")
        else:
            usable.append((candidate,))
    ratios: dict[Candidate, list[float]] = {each[0]: [] for each in usable[1:]}
    for turn in range(_SCREENING_ROUNDS if ratios else 0):
        times = {each: seconds(each) for each in usable[:: -1 if turn % 2 else 1]}
        for candidate, own in ratios.items():
            own.append(statistics.geometric_mean(_ratios(times[candidate,], times[()])))
    kept: tuple[Candidate, ...] = ()
    for candidate in sorted(ratios, key=lambda each: statistics.median(ratios[each])):
        joined, verdict = (*kept, candidate), "no faster"
        if statistics.median(ratios[candidate]) < 1 - MARGIN:
            if kept and (reason := fault(joined)):
                verdict = f"rejected together with those kept, {reason}"
            elif ratio := _duel(seconds, joined, kept):
                kept, verdict = joined, f"kept, {1 / ratio:.2f} times as fast"
        report(f"{candidate.name}: {verdict}")
    return kept


def _duel(
    seconds: Callable[[tuple[Candidate, ...]], Seconds],
    challenger: tuple[Candidate, ...],
    holder: tuple[Candidate, ...],
) -> float | None:
    """The challenger's share of the holder's time, if it wins and slows no signature down."""
    rounds, means = [], []
    for turn in range(ROUNDS):
        times = {each: seconds(each) for each in (challenger, holder)[:: -1 if turn % 2 else 1]}
        rounds.append(_ratios(times[challenger], times[holder]))
        means.append(statistics.geometric_mean(rounds[-1]))
        if sum(mean >= 1 - MARGIN for mean in means) > LOSSES:
            return None
    slowest = max(map(statistics.median, zip(*rounds, strict=True)))
    return statistics.median(means) if slowest <= 1 + MARGIN else None


def _ratios(first: Seconds, second: Seconds) -> list[float]:
    return [one / other for one, other in zip(first, second, strict=True)]


def deviation(result: np.ndarray[Any, Any], reference: np.ndarray[Any, Any]) -> float:
    """The largest change, as a share of the reference's largest finite element.

    Any change to an integer, a bool, an infinity or a NaN is infinite.
    """
    if "float" not in reference.dtype.name and "complex" not in reference.dtype.name:
        return 0 if np.array_equal(result, reference) else math.inf
    wide = complex if "complex" in reference.dtype.name else float
    new, old = result.astype(wide), reference.astype(wide)
    finite = np.isfinite(old)
    if not np.isfinite(new[finite]).all() or not np.array_equal(new[~finite], old[~finite], True):
        return math.inf
    change, scale = (
        float(np.abs(a).max(initial=0)) for a in (new[finite] - old[finite], old[finite])
    )
    return change / scale if scale else math.inf if change else 0


class _Bench:
    """Builds one program with any candidates, and runs each build in fresh processes."""

    def __init__(
        self,
        folder: Path,
        programs: Programs,
        config: Config,
        scope: str,
        goal: str,
        inputs: Sequence[StrPath],
        settings: Mapping[str, Any],
    ) -> None:
        self._folder, self._config, self._scope, self._goal = folder, config, scope, goal
        self._inputs, self._settings = [os.fspath(each) for each in inputs], settings
        self._object = Compiler(config, **settings).compile(programs)
        self._bundles: dict[tuple[Candidate, ...], Path] = {}
        self._patience: float | None = None
        self.bundle(())
        start = time.monotonic()
        try:
            self._reference = self._results((), "reference")
        except TrialError as error:
            raise TuningError(
                f"Tuning runs the program on this machine, and cannot: {error}"
            ) from None
        self._patience = 60 + 20 * (time.monotonic() - start)

    def bundle(self, chosen: tuple[Candidate, ...]) -> Path:
        """The file of the build with these candidates."""
        if chosen not in self._bundles:
            tuning = Tuning.of(self._settings.get("tuning")) | Tuning(
                ((self._scope, combine(chosen)),)
            )
            path = self._folder / f"{len(self._bundles)}.prejit"
            compiler = Compiler(self._config, **{**self._settings, "tuning": tuning})
            compiler.link(self._object).save(path)
            self._bundles[chosen] = path
        return self._bundles[chosen]

    def seconds(self, chosen: tuple[Candidate, ...], goal: str = "", output: str = "") -> Seconds:
        """One measurement."""
        arguments = str(self.bundle(chosen)), goal or self._goal, output, *self._inputs
        printed = launch(trial.__name__, *arguments, patience=self._patience)
        return list(json.loads(printed.splitlines()[-1]))

    def fault(self, chosen: tuple[Candidate, ...], tolerance: float) -> str | None:
        """Why the candidates cannot be used, if they cannot."""
        try:
            results = self._results(chosen, "results")
        except (BuildError, TrialError) as error:
            return f"it fails: {str(error).strip().splitlines()[-1]}"
        for name, reference in self._reference.items():
            if (moved := deviation(results[name], reference)) > tolerance:
                return f"it changes {name} by {moved:.1e}, beyond the tolerance of {tolerance:g}"
        return None

    def _results(self, chosen: tuple[Candidate, ...], name: str) -> Any:
        path = str(self._folder / f"{name}.npz")
        self.seconds(chosen, "startup", path)
        return arrays.read(path)
