"""Runs one program in this fresh process, from its bundle or under `jax.jit`, and times it."""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from prejit.errors import Error

_STEADY_SECONDS, _LEAST_CALLS = 0.2, 5


class Request(NamedTuple):
    """What to run. `started` is `time.time()` from just before the process was."""

    name: str
    folder: str
    platform: str
    devices: int
    donated: int
    with_jit: bool
    started: float


class Timing(NamedTuple):
    """Seconds from the start of the process to the first result, and of the median later call."""

    first: float
    steady: float


def main(request: Request) -> Timing:
    """Times the program. A bundle's first results go to `results.npz`."""
    call, arguments = _jitted(request) if request.with_jit else _loaded(request)

    def step() -> list[Any]:
        results = call(arguments)
        arguments[: request.donated] = results[: request.donated]
        return [result.block_until_ready() for result in results]

    first = [np.array(result) for result in step()]
    waited = time.time() - request.started
    if not request.with_jit:
        np.savez(Path(request.folder, "results.npz"), *first)
    marks = [time.perf_counter()]
    while len(marks) <= _LEAST_CALLS or marks[-1] - marks[0] < _STEADY_SECONDS:
        step()
        marks.append(time.perf_counter())
    return Timing(waited, float(np.median(np.diff(marks))))


_Prepared = tuple[Callable[[list[Any]], list[Any]], list[Any]]


def _loaded(request: Request) -> _Prepared:
    from prejit import runtime

    entry = runtime.load(Path(request.folder, "bundle.prejit"))[request.name]
    with np.load(Path(request.folder, "arguments.npz")) as stored:
        placed = [entry.put(value, at) for at, value in enumerate(stored.values())]
    return lambda arguments: _listed(entry(*arguments)), placed


def _jitted(request: Request) -> _Prepared:
    import jax

    from prejit.cli.selftest import programs

    jax.config.update("jax_enable_compilation_cache", False)
    jax.config.update("jax_num_cpu_devices", request.devices)
    case = programs.cases(request.platform, request.devices)[request.name]()
    function, placed = case.jitted(jax.local_devices(backend=request.platform)[: request.devices])
    return lambda arguments: _listed(function(*arguments)), placed


def _listed(results: Any) -> list[Any]:
    return list(results) if isinstance(results, tuple) else [results]


if __name__ == "__main__":
    try:
        asked = Request(*json.loads(sys.argv[1]))
        # Not printed, since NCCL logs to the standard output, also as the process ends.
        Path(asked.folder, "timing.json").write_text(json.dumps(main(asked)))
    except Error as error:
        sys.exit(str(error))
