"""The engine that runs bundles on jaxlib's PJRT clients. `drivers/` has a module per platform."""
