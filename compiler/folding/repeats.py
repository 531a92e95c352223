"""Finds the stretches of a sequence that repeat themselves."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_LONGEST_WORD = 1 << 12
_PERIODS_PER_WORD = 4


class Repeat(NamedTuple):
    """From `start` to `stop`, each item equals the one `period` before it."""

    start: int
    stop: int
    period: int

    @property
    def count(self) -> int:  # type: ignore[override]
        """How many whole periods fit."""
        return (self.stop - self.start) // self.period

    @property
    def saving(self) -> int:
        """How many items are in whole periods after the first."""
        return (self.count - 1) * self.period


def find(items: Sequence[int], least: int) -> list[Repeat]:
    """Repeats of at least `least` periods, those that save most first. They may overlap.

    A word is a run of consecutive items. If a word occurs only once in each period, the distance
    to its next occurrence is the period. So this tries the commonest such distances for words of
    1, 2, 4, ... items, which takes a bounded number of sorts.
    """
    sequence = np.array(items, np.int64)
    words, length = sequence, 1
    periods: set[int] = set()
    while len(words) > length and length <= _LONGEST_WORD:
        order = np.argsort(words, kind="stable")
        same = np.diff(words[order]) == 0
        distances, votes = np.unique(np.diff(order)[same], return_counts=True)
        periods.update(distances[np.argsort(-votes, kind="stable")[:_PERIODS_PER_WORD]].tolist())
        ranks = np.empty_like(words)
        ranks[order] = np.concatenate([[0], np.cumsum(~same)])
        words, length = ranks[:-length] * len(ranks) + ranks[length:], 2 * length
    found = []
    for period in periods:
        matches = np.concatenate([[False], sequence[period:] == sequence[:-period], [False]])
        spans = np.flatnonzero(np.diff(matches)).reshape(-1, 2)
        long = spans[spans[:, 1] - spans[:, 0] >= (least - 1) * period]
        found += [Repeat(start, stop + period, period) for start, stop in long.tolist()]
    return sorted(found, key=lambda each: (-each.saving, each.period, each.start))
