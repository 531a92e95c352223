"""Loads bundles and native libraries, and calls them. It imports neither jax nor the compiler.

    model = runtime.load("model.prejit")
    logits = numpy.asarray(model(params, tokens))

numpy is imported when a name here is first used, and jaxlib when a bundle is first loaded. Reading
the file format (`prejit.runtime.bundle`) needs neither.
"""

from typing import TYPE_CHECKING

from prejit.errors import Error
from prejit.exports import lazy_exports

if TYPE_CHECKING:
    from prejit.runtime.calls.entry import Entry
    from prejit.runtime.calls.parameters import CallWarning
    from prejit.runtime.cluster.cluster import initialize, shutdown
    from prejit.runtime.errors import (
        ArgumentError,
        ClusterError,
        DamagedError,
        ExecutionError,
        FileError,
        IncompatibleError,
    )
    from prejit.runtime.model import Model, load
    from prejit.runtime.pjrt.arrays import Shard, local_shards, to_dlpack, to_jax, to_numpy
    from prejit.runtime.pjrt.handlers import register_handler, register_type

__all__ = [
    "ArgumentError",
    "CallWarning",
    "ClusterError",
    "DamagedError",
    "Entry",
    "Error",
    "ExecutionError",
    "FileError",
    "IncompatibleError",
    "Model",
    "Shard",
    "initialize",
    "load",
    "local_shards",
    "register_handler",
    "register_type",
    "shutdown",
    "to_dlpack",
    "to_jax",
    "to_numpy",
]

__getattr__, __dir__ = lazy_exports(
    __name__,
    {
        **{name: "errors" for name in __all__ if name.endswith("Error")},
        **dict.fromkeys(
            ("Shard", "local_shards", "to_dlpack", "to_jax", "to_numpy"), "pjrt.arrays"
        ),
        **dict.fromkeys(("initialize", "shutdown"), "cluster.cluster"),
        **dict.fromkeys(("Model", "load"), "model"),
        **dict.fromkeys(("register_handler", "register_type"), "pjrt.handlers"),
        "CallWarning": "calls.parameters",
        "Entry": "calls.entry",
    },
)
