"""The stored format of bundles and objects: records, their JSON, and the zip that holds them.

The compiler writes what is defined here, and the runtime and the reports read it. It needs neither
numpy nor jaxlib.
"""
