"""Objects and linking: makes units of lowered programs, resolves symbols, and packs bundles."""
