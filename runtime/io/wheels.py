"""Finds what is installed, without importing it."""

import functools
import os
import sys


@functools.cache
def version(distribution: str) -> str:
    """The installed version of a distribution, or "" if there is none."""
    from importlib import metadata  # It takes longer to import than a small bundle does to load.

    try:
        return metadata.version(distribution)
    except (metadata.PackageNotFoundError, ValueError):
        return ""


def find_file(relative: str) -> str | None:
    """Finds a wheel's file on the import path, where each wheel may have a directory to itself."""
    paths = (os.path.abspath(os.path.join(entry, relative)) for entry in sys.path if entry)
    return next(filter(os.path.isfile, paths), None)
