"""The released name of `prejit.tuning.tuner`."""

from prejit.tuning.tuner import *  # noqa: F403
