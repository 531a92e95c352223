"""General helpers for MLIR modules: reading, writing, functions and diagnostics. It imports no jax."""
