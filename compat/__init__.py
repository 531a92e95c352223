"""Every private use of jax, jaxlib and XLA, and so where an upgrade of JAX starts.

`releases` says what each release can do, `names` lists the private names, and `messages` has the
text that prejit looks for in errors. The `jaxlib_*` modules serve the runtime, and import no jax.
"""
