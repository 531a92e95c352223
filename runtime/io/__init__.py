"""Files, threads and installed wheels, for every layer above. It imports only the standard library."""
