"""One measurement of one bundle, in a process that does nothing else. See `tuner`."""

import json
import sys
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from prejit import runtime
from prejit.errors import Error
from prejit.runtime.format.records import Leaf
from prejit.tuning import arrays, inputs

_LEAST_CALLS = 5
_LEAST_SECONDS = 0.2


def _values(entry: Any, index: int, given: list[inputs.Input]) -> tuple[list[Any], Error | None]:
    """The given arrays if they fit the signature; otherwise samples, and why."""
    leaves = [Leaf(each.path, each.shape, each.dtype) for each in entry.signatures[index].inputs]
    misfit = None
    if given:
        try:
            return inputs.choose(entry.name, [leaves], given)[1], None
        except Error as error:
            misfit = error
    random = np.random.default_rng(0)
    return [inputs.sample(leaf, random) for leaf in leaves], misfit


def _call(entry: Any, index: int, placed: Sequence[Any]) -> tuple[float, list[Any]]:
    start = time.perf_counter()
    results = entry.call_flat(placed, index)
    _wait(results)
    return time.perf_counter() - start, results


def _wait(values: Sequence[Any]) -> None:
    for value in values:
        if hasattr(value, "block_until_ready"):
            value.block_until_ready()


def _place(entry: Any, index: int, values: Sequence[Any]) -> list[Any]:
    placed: list[Any] = entry.put_flat(values, index)
    _wait(placed)
    return placed


def _steady(entry: Any, index: int, values: Sequence[Any]) -> float:
    """The quickest of some calls, since other work on the machine only ever adds time."""
    donates = any(each.donated for each in entry.signatures[index].inputs)
    placed, times = _place(entry, index, values), list[float]()
    end = time.perf_counter() + _LEAST_SECONDS
    while len(times) < _LEAST_CALLS or time.perf_counter() < end:
        times.append(_call(entry, index, placed)[0])
        placed = _place(entry, index, values) if donates else placed
    return min(times)


def main(bundle: str, goal: str, output: str, *files: str) -> None:
    """Prints the seconds of each signature. With an `output`, writes the results there."""
    given = [each for file in files for each in inputs.read(file)]
    model = runtime.load(bundle)
    seconds, saved, misfits = [], {}, []
    for entry in map(model.__getitem__, model):
        for index, signature in enumerate(entry.signatures):
            values, misfit = _values(entry, index, given)
            misfits.append(misfit)
            first, results = _call(entry, index, values)  # This loads the code.
            seconds.append(first if goal == "startup" else _steady(entry, index, values))
            for leaf, result in zip(signature.outputs, results, strict=True):
                if output and leaf.dtype != "float0":
                    saved[f"{leaf.path} of {entry.name} #{index}"] = np.asarray(result)
    if all(misfits):
        sys.exit(str(misfits[0]))
    if output:
        arrays.write(output, saved)
    print(json.dumps(seconds))


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except Error as failure:
        sys.exit(str(failure))
