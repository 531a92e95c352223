"""What commands print, and the paths that they are given."""

import os
import sys
from typing import Any

from absl import flags

from prejit.errors import printable_lines


def say(text: object) -> None:
    """Prints to standard output. A name from a file cannot steer the terminal."""
    print(printable_lines(str(text)), flush=True)


def note(text: object) -> None:
    """The same for standard error."""
    print(printable_lines(str(text)), file=sys.stderr)


def path(text: str) -> str:
    """Expands a leading `~`, which a shell leaves alone after `=` and inside quotes."""
    return os.path.expanduser(text)


class _PathParser(flags.ArgumentParser):  # type: ignore[type-arg]
    def parse(self, argument: Any) -> str:
        return path(argument)


def define_path(values: flags.FlagValues, name: str, purpose: str, **more: Any) -> None:
    """Defines a flag that names a file or a folder."""
    flags.DEFINE(_PathParser(), name, None, purpose, values, flags.ArgumentSerializer(), **more)
