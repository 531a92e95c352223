"""Plain-text tables."""

import textwrap
import unicodedata
from collections.abc import Iterable, Sequence

from prejit.errors import printable


def table(header: Sequence[str], rows: Iterable[Sequence[str]], indent: int = 0) -> str:
    """Lays out rows under a header, leaving out columns that are empty in every row.

    A heading that starts with `>` aligns its column to the right. With no header, rows stand alone.
    """
    body = [[printable(cell) for cell in row] for row in rows]
    right = {i for i, heading in enumerate(header) if heading.startswith(">")}
    lines = [[heading.removeprefix(">") for heading in header], *body] if header else body
    used = [i for i, column in enumerate(zip(*body, strict=True)) if any(column)]
    widths = {i: max(_width(line[i]) for line in lines) for i in used}

    def pad(cell: str, column: int) -> str:
        space = " " * (widths[column] - _width(cell))
        return space + cell if column in right else cell + space

    text = "\n".join("  ".join(pad(line[i], i) for i in used).rstrip() for line in lines)
    return textwrap.indent(text, " " * indent)


def _width(text: str) -> int:
    """The columns that text takes in a terminal."""
    if text.isascii():
        return len(text)
    spacing = (c for c in text if not unicodedata.combining(c))
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in spacing)
