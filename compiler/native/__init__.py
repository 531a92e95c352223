"""Native libraries: XLA's kernels, generated C in the place of XLA's runtime, and a linker."""
