"""`prejit selftest`. The processes that it times import this, so it imports nothing."""

from collections.abc import Sequence


def main(arguments: Sequence[str]) -> int:
    """Runs the command."""
    from prejit.cli.selftest import command

    return command.main(arguments)
