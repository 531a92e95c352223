"""The C that copies an array, into the same layout or another."""

import math
from collections.abc import Sequence

from prejit.compiler.native import dtypes, syntax
from prejit.compiler.native.executable import UnsupportedError

Side = tuple[str, Sequence[int]]
"""A pointer, and the strides in elements of the dense array there."""


def statement(dtype: str, shape: Sequence[int], to: Side, source: Side) -> str:
    """Copies between two arrays that are apart, or the same."""
    element = dtypes.BY_NAME[dtype]
    axes: list[tuple[int, int, int]] = []
    by_destination = sorted(zip(shape, to[1], source[1], strict=True), key=lambda axis: -axis[1])
    for size, written, read in by_destination:
        if size == 1:
            continue
        if axes and axes[-1][2] == size * read:
            axes[-1] = axes[-1][0] * size, written, read
        else:
            axes.append((size, written, read))
    if len(axes) < 2 or 0 in shape:
        return f"prejit_move({to[0]}, {source[0]}, {element.size(math.prod(shape))});"
    if element.bits < 8:
        raise UnsupportedError(f"it cannot change the layout of an array of {dtype}")
    ordered = [*sorted(axes[:-1], key=lambda axis: -axis[2]), axes[-1]]
    width = element.size(1)
    listed = syntax.braces(syntax.braces((n, w * width, r * width)) for n, w, r in ordered)
    table = f"{len(axes)}, (const prejit_axis[]){listed}"
    return f"prejit_copy(run->pool, {to[0]}, {source[0]}, {width}, {table});"
