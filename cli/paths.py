"""Flags that name a file or a folder."""

import os
from typing import Any

from absl import flags


class _Parser(flags.ArgumentParser):  # type: ignore[type-arg]
    def parse(self, argument: Any) -> Any:
        return os.path.expanduser(argument)


def define_flag(values: flags.FlagValues, name: str, purpose: str, **more: Any) -> None:
    """Defines one. It expands a leading `~`, which a shell leaves alone after `=`."""
    flags.DEFINE(_Parser(), name, None, purpose, values, flags.ArgumentSerializer(), **more)
