"""General helpers for MLIR: reading and writing modules, functions, diagnostics."""
