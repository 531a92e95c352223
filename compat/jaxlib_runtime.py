"""jaxlib as the runtime loads it, and the types that the other `jaxlib_` modules share.

Those modules import jax only where a docstring says so.
"""

import functools
import importlib
import os
import sys
from collections.abc import Callable
from typing import Any

import jaxlib

from prejit.compat.names import private

VERSION: str = jaxlib.__version__

_is_first = "jaxlib._jax" not in sys.modules
_jax = private("jaxlib._jax")
if _is_first and "TF_CPP_MIN_LOG_LEVEL" not in os.environ:
    # XLA reads that variable as it loads. jax sets it to this, but would now come too late.
    private("jaxlib.utils").absl_set_min_log_level(1)

ArrayType: Any = _jax.ArrayImpl
XlaError: type[Exception] = _jax.JaxRuntimeError

Array = Any
Client = Any
Device = Any
Executable = Any
JaxlibSharding = Any


def pending_imports() -> list[Callable[[], object]]:
    """What jaxlib would stop to import at the first array, which can go on while code loads."""
    missing = [name for name in ("ml_dtypes",) if name not in sys.modules]
    return [functools.partial(importlib.import_module, name) for name in missing]
