"""Draws an array's tiles in the terminal, each with the devices that hold it."""

import collections
import itertools
import math
from collections.abc import Sequence

from prejit.reports import units
from prejit.reports.arrays import PlacedArray

_MOST_ROWS, _MOST_COLUMNS = 8, 8
_WIDEST_CELL = 24
_GAP = "..."


def draw(array: PlacedArray) -> str:
    """Lays the last split dimension across and the others down. A matrix keeps its own shape."""
    sharding = array.sharding
    assert sharding is not None
    tiles = sharding.tiles[: len(array.shape)]
    split = [dimension for dimension, pieces in enumerate(tiles) if pieces > 1]
    if len(split) < 2 and len(tiles) > 1:
        split = sorted([*split, *(d for d in range(len(tiles)) if d not in split)][:2])
    down, across = split[:-1], split[-1:]
    holders = collections.defaultdict(list)
    for number, tile in enumerate(sharding.holdings):
        holders[tile].append(array.site.devices[number] if array.site else number)

    def cell(row: int | None, column: int | None) -> str:
        if row is None or column is None:
            return _GAP
        devices = holders[row * width + column]
        text = units.ranges(devices)
        if len(text) > _WIDEST_CELL:
            text = f"{text[: _WIDEST_CELL - 10].rpartition(',')[0]},{_GAP} ({len(devices)})"
        return text

    def heading(index: int | None, dimensions: Sequence[int]) -> str:
        return "" if index is None else _span(array, index, dimensions, tiles)

    height, width = (math.prod(tiles[d] for d in part) for part in (down, across))
    rows, columns = _sample(height, _MOST_ROWS), _sample(width, _MOST_COLUMNS)
    return _box(
        [heading(row, down) for row in rows],
        [heading(column, across) for column in columns],
        [[cell(row, column) for column in columns] for row in rows],
    )


def _span(array: PlacedArray, index: int, dimensions: Sequence[int], tiles: Sequence[int]) -> str:
    """The slice of `dimensions` that their `index`th tile covers."""
    spans = []
    for dimension in reversed(dimensions):
        index, at = divmod(index, tiles[dimension])
        size, step = array.shape[dimension], array.shard_shape[dimension]
        known = f"{min(at * step, size)}:{min((at + 1) * step, size)}"
        spans.append(known if size >= 0 else f"part {at}")
    return ", ".join(reversed(spans))


def _sample(count: int, most: int) -> list[int | None]:
    """All indices, or the first few, a gap and the last."""
    return [*range(count)] if count <= most else [*range(most - 2), None, count - 1]


def _box(left: list[str], top: list[str], cells: list[list[str]]) -> str:
    margin = max(map(len, left))
    width = max(map(len, itertools.chain(top, *cells))) + 2
    rule = " " * (margin + 1) + "+" + "+".join("-" * width for _ in top) + "+"
    lines = [" " * (margin + 2) + " ".join(text.center(width) for text in top), rule]
    for label, row in zip(left, cells, strict=True):
        lines += [f"{label:>{margin}} |{'|'.join(text.center(width) for text in row)}|", rule]
    return "\n".join(line.rstrip() for line in lines if line.strip())
