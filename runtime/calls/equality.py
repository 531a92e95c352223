"""Tells whether a static value of a repeated call is the same as before, where `==` cannot."""

from collections.abc import Callable
from typing import Any

import numpy as np

from prejit.compat import jax_state
from prejit.runtime.statics import origins
from prejit.runtime.statics.fingerprints import Fingerprint, difference, fingerprint, originals


def is_doubtful(value: Any) -> bool:
    """Whether another value of the same type can be `==` to it, and yet differ."""
    if type(value) is Fingerprint:
        return False
    if isinstance(value, float | np.floating):
        return bool(value == 0)  # Either sign of zero.
    if isinstance(value, complex | frozenset) or hasattr(value, "__array__"):
        return True
    if type(value).__hash__ is None:  # It is compared by contents that can change.
        return True
    return not origins.is_library(type(value).__module__)


def can_change(value: Any) -> bool:
    """Whether a change in place to it is one that calls notice."""
    return isinstance(value, list | dict | tuple) or (
        is_doubtful(value) and not _is_immutable(value)
    )


def prover(value: Any) -> Callable[[Any], bool]:
    """A function that says whether its argument has the fingerprint that `value` has now."""
    stored = fingerprint(value)
    known = originals(stored.parts)
    unchanging = value if _is_immutable(value) else object()

    def is_same(other: Any) -> bool:
        if other is unchanging:
            return True
        proved = dict(known)
        if difference(stored, other, proved):
            return False
        known.update({part: cls for part, cls in proved.items() if isinstance(cls, type)})
        return True

    return is_same


def _is_immutable(value: Any) -> bool:
    """Whether it is a number, a device array, a member of an enum or a frozen dataclass."""
    return (
        isinstance(value, int | float | complex | np.generic)
        or jax_state.is_array(value)
        or hasattr(value, "_value_")
        or getattr(getattr(type(value), "__dataclass_params__", None), "frozen", False)
    )
