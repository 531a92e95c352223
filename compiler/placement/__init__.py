"""Splits a traced program across virtual devices.

`regions` marks operations while JAX traces. `flattening` reads the marks into one flat `graph`,
`assignment` gives every operation a device, `partition` groups them into stages, and `computation`
makes each stage a function again. `donation` and `spans` decide the donation and the shardings at
the boundaries between stages.
"""
