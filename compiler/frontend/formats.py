"""Reads JAX's `Format`, which pairs a sharding with a layout in memory."""

from typing import Any

import jax
from jax.experimental.layout import Format, Layout


def sharding_of(given: Any) -> Any:
    """What a leaf of `in_shardings` or `out_shardings` says, apart from a layout."""
    return given.sharding if isinstance(given, Format) else given


def layout_of(given: Any) -> str:
    """The layout that a `Format` or an example argument asks for, as a module would write it."""
    layout = None
    if isinstance(given, Format):
        layout = given.layout
    elif isinstance(given, jax.ShapeDtypeStruct):
        layout = given.format.layout
    if layout is None:
        return "default"
    if not isinstance(layout, Layout):
        return "auto"
    tiles = "".join(f"({','.join(map(str, tile))})" for tile in layout.tiling or ())
    return "{" + ",".join(map(str, layout.major_to_minor[::-1])) + (tiles and f":T{tiles}") + "}"


def result_layouts(out_shardings: Any) -> dict[str, str]:
    """The layout that `out_shardings` asks for, by the result's path."""
    leaves = jax.tree.leaves_with_path(out_shardings)
    return {f"result{jax.tree_util.keystr(path)}": layout_of(leaf) for path, leaf in leaves}
