"""The released name of `prejit.runtime.format.bundle`."""

from prejit.runtime.format.bundle import *  # noqa: F403
