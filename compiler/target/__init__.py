"""What can be built for: the grammar of targets, the catalogue of chips, and layouts of devices."""

from prejit.compiler.target.target import Target, TargetError

__all__ = ["Target", "TargetError"]
