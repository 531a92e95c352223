"""The engine that runs bundles, through jaxlib's PJRT clients. `drivers/` has a module per platform."""
