"""The errors that a server may want to tell apart."""

from prejit.errors import Error
from prejit.errors import IncompatibleError as IncompatibleError


class DamagedError(Error):
    """The file is not a bundle, or not the bytes that were written."""


class ArgumentError(Error, ValueError, TypeError):
    """A call does not fit the entry point. Nothing was run, and nothing was donated."""


class ExecutionError(Error, RuntimeError):
    """XLA failed while it ran the code."""


class ClusterError(Error, RuntimeError):
    """The hosts of a run disagree, or one of them is gone."""


class FileError(Error):
    """A file could not be read or written."""
