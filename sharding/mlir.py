"""The released name of `prejit.ir.mlir`."""

from prejit.ir.mlir import *  # noqa: F403
