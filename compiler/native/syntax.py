"""Writing C: names, strings, comments and initializers, from any text."""

import re
from collections.abc import Iterable

ALIGNMENT = 64
"""What XLA's kernels assume of every buffer."""

_PLAIN = frozenset(range(32, 127)) - frozenset(b'"\\?')  # Two question marks start a trigraph.


def aligned(size: int) -> int:
    """A size rounded up to the alignment."""
    return size + -size % ALIGNMENT


def word(text: str) -> str:
    """The letters and digits of some text, with single underscores between them."""
    return "_".join(re.findall(r"[A-Za-z0-9]+", text))


def distinct(names: Iterable[str]) -> list[str]:
    """The names, with numbers added to those that repeat."""
    listed = list(names)
    wanted, chosen, last = set(listed), dict[str, None](), dict[str, int]()
    for name in listed:
        candidate = name
        while candidate in chosen or (candidate != name and candidate in wanted):
            last[name] = last.get(name, 1) + 1
            candidate = f"{name}_{last[name]}"
        chosen[candidate] = None
    return list(chosen)


def string(text: str) -> str:
    """A string literal."""
    encoded = text.encode(errors="backslashreplace")
    escapes = {ord('"'): '\\"', ord("\\"): "\\\\"}
    parts = (chr(b) if b in _PLAIN else escapes.get(b, f"\\{b:03o}") for b in encoded)
    return '"' + "".join(parts) + '"'


def comment(text: str) -> str:
    """A comment that ends with its line, whatever the text."""
    return "// " + re.sub(r"[^ -~]|[\\?]|(?<=/)\*|(?<=\*)/", "_", text).rstrip()


def braces(items: Iterable[object]) -> str:
    """An initializer."""
    return "{" + ", ".join(map(str, items)) + "}"
