"""JAX functions, StableHLO and `jax.export` in; modules for a target out."""
