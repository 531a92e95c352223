"""The root of prejit's exceptions, and wording that their messages share."""

from collections.abc import Iterable


class Error(Exception):
    """Base of every error that prejit raises on purpose.

    The message names the cause and the remedy, and reads well without a traceback.
    """

    def __str__(self) -> str:
        return printable_lines(super().__str__())


class UsageError(Error, ValueError):
    """A name, flag or option was given wrongly. The command line exits with 2."""


class IncompatibleError(Error):
    """The bundle is whole, but this machine or this release cannot run it."""


class ShardingError(Error, ValueError):
    """A mesh or a sharding is impossible."""


class BuildWarning(UserWarning):
    """The build succeeded, but probably not as its author meant."""

    def __str__(self) -> str:
        return printable_lines(super().__str__())


def printable(text: str) -> str:
    """Escapes control characters, so that a name from a file cannot steer the terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def printable_lines(text: str) -> str:
    """The same for text of several lines."""
    return "\n".join(map(printable, text.split("\n")))


def suggest(typed: str, known: Iterable[str]) -> str:
    """Returns " Did you mean 'x'?" for the closest known name, or "" if none is close."""
    import difflib  # Off the runtime's start-up path.

    matches = difflib.get_close_matches(typed, list(known), n=1)
    return f" Did you mean {matches[0]!r}?" if matches else ""
