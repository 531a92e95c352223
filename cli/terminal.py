"""What commands print."""

import sys

from prejit.errors import printable_lines


def say(text: object) -> None:
    """Prints to standard output. A name from a file cannot steer the terminal."""
    print(printable_lines(str(text)), flush=True)


def note(text: object) -> None:
    """The same for standard error."""
    print(printable_lines(str(text)), file=sys.stderr)
