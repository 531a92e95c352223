"""JAX's configuration flags, carried from `from_jax` to the build, which traces later."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jax

from prejit.compat import jax_jit

# Flags that say how this process is to run things, which has no bearing on a bundle.
_FIXED = {"jax_default_device": None, "jax_disable_jit": False, "jax_no_tracing": False}

# Flags that only say what to report, or how to start, which is the build's own business.
_OF_THE_PROCESS = re.compile(
    "_log_|logging|traceback_filtering|explain|_cache|transfer_guard|profiler|pgle|"
    "platforms|num_cpu_devices|topology"
)

# JAX leaves some flags out of its caches' keys, the default generator among them.
_cache_key: Any = jax.make_user_context(None)


@dataclass(frozen=True)
class Flags:
    """The value that each flag had at some moment, whether or not anyone had set it."""

    values: tuple[tuple[str, Any], ...]

    @classmethod
    def in_force(cls) -> "Flags":
        """The flags as this thread sees them now."""
        values = {**jax.config.values, **_FIXED}
        return cls(tuple(sorted(x for x in values.items() if not _OF_THE_PROCESS.search(x[0]))))

    @contextlib.contextmanager
    def restored(self) -> Iterator[None]:
        """Sets the flags for this thread."""
        with contextlib.ExitStack() as stack:
            for name, value in self.values:
                with contextlib.suppress(KeyError):  # It is read as a backend starts, not to trace.
                    stack.enter_context(jax_jit.flag(name, value))
            stack.enter_context(_cache_key(repr(self.values)))
            yield
