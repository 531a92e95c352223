"""Every private use of jax, jaxlib and XLA, and so where an upgrade of JAX starts."""
