"""Builds HTML, and escapes all text."""

import html
from collections.abc import Iterable
from dataclasses import dataclass

from prejit.errors import printable


@dataclass(frozen=True)
class Markup:
    """Finished HTML. Everything else that `tag` is given gets escaped."""

    html: str


Child = Markup | str | None | Iterable["Child"]


def tag(name: str, *children: Child, **attributes: str | int | float) -> Markup:
    """An element. `name` may end in classes, as in `div.bar.full`; `_` in an attribute is `-`."""
    element, *classes = name.split(".")
    if classes:
        attributes = {"class": " ".join(classes), **attributes}
    written = "".join(
        f' {key.replace("_", "-")}="{_escape(str(value))}"' for key, value in attributes.items()
    )
    return Markup(f"<{element}{written}>{_join(children)}</{element}>")


def _join(child: Child) -> str:
    if isinstance(child, Markup):
        return child.html
    if isinstance(child, str):
        return _escape(child)
    return "".join(map(_join, child or ()))


def _escape(text: str) -> str:
    return html.escape(printable(text))
