"""Has another core map jaxlib's library while this one imports the modules that do not need it.

Each takes about 30 ms. Python's own import would hold the interpreter's lock throughout.
"""

import contextlib
import importlib.machinery
import os
import sys

from prejit.runtime import threads

_LIBRARY = "libjax_common.so"
_MEANWHILE = "jaxlib prejit.runtime.bundle prejit.runtime.statics"

# What those import that has native code. It would wait for the system's loader, which is busy.
_NATIVE = "_json _posixsubprocess fcntl hashlib math mmap select struct zlib"


def overlap_imports() -> None:
    """Does nothing that importing `prejit.runtime.model` would not do anyway."""
    if "jaxlib._jax" in sys.modules or threads.cores() < 2:
        return
    package = importlib.machinery.PathFinder.find_spec("jaxlib")
    library = package and package.origin and os.path.join(os.path.dirname(package.origin), _LIBRARY)
    if not library or not os.path.exists(library):
        return
    with contextlib.suppress(ImportError):  # The import that needs the module will say so.
        import ctypes

        _import_all(_NATIVE)
        dlopen = ctypes.CDLL(None).dlopen
        threads.run_all(
            [
                lambda: _import_all(_MEANWHILE),
                lambda: dlopen(os.fsencode(library), sys.getdlopenflags()),
            ]
        )


def _import_all(names: str) -> None:
    for name in names.split():
        __import__(name)  # Unlike importlib, it shows in `python -X importtime`.
