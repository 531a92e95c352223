"""Turns JAX functions and StableHLO into bundles."""

import os

# XLA reads this as jaxlib's MLIR loads, which may be before jax has set it to the same.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "1")
