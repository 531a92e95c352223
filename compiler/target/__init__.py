"""What can be built for: the grammar of targets, the catalogue of chips, and layouts of devices."""

from prejit.compiler.target.target import Target

__all__ = ["Target"]
