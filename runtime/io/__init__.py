"""Files, threads and installed wheels, for the layers above. It needs only the standard library."""
