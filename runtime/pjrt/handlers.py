"""Registers the user's own XLA FFI handlers, with no jax."""

import ctypes
from collections.abc import Mapping, Sequence
from typing import Any

from prejit.compat import jaxlib_handlers, jaxlib_runtime
from prejit.errors import UsageError
from prejit.runtime import platforms
from prejit.runtime.pjrt import drivers

_STAGES = ("instantiate", "prepare", "initialize", "execute")
_TYPE_PARTS = ("type_id", "type_info")

_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(
    ("PyCapsule_New", ctypes.pythonapi)
)
_registered: list[Any] = []  # XLA keeps only their addresses.


def register_handler(name: str, handler: Any, platform: str = "cpu") -> None:
    """Registers an XLA FFI handler, for bundles that call it through `jax.ffi.ffi_call`.

    Args:
        name: The target name that the program calls.
        handler: A capsule, as for `jax.ffi.register_ffi_target`, or a `ctypes` function. Or a dict
            of those by stage: `execute`, and any of `instantiate`, `prepare` and `initialize`.
        platform: Where it runs.
    """
    what = f"The handler for {name!r}"
    if isinstance(handler, Mapping):
        handler = _capsules(handler, what, _STAGES, "execute")
    else:
        handler = _capsule(handler, what)
    _register(jaxlib_handlers.register_handler, name, handler, platform)


def register_type(name: str, registration: Mapping[str, Any], platform: str = "cpu") -> None:
    """Registers the type of a handler's state, before the handler, as `jax.ffi` does.

    Args:
        name: The type's name.
        registration: Its `type_id` and its `type_info`, each a capsule or a `ctypes` pointer.
        platform: Where the handler runs.
    """
    capsules = _capsules(registration, f"The type {name!r}", _TYPE_PARTS, "type_id")
    _register(jaxlib_handlers.register_type, name, capsules, platform)


def _register(register: Any, name: str, value: Any, platform: str) -> None:
    xla_platform = drivers.driver(platforms.canonical_platform(platform)).XLA_NAME
    try:
        register(name, value, xla_platform)
    except jaxlib_runtime.XlaError as error:
        raise UsageError(
            f"XLA refuses {name!r}: {error}\nRegister each name once, and build the library with "
            f"the headers of jaxlib {jaxlib_runtime.VERSION}, which are in jax.ffi.include_dir()."
        ) from None


def _capsules(parts: Any, what: str, known: Sequence[str], required: str) -> dict[str, Any]:
    if not isinstance(parts, Mapping) or required not in parts or set(parts) - set(known):
        raise UsageError(
            f"{what} is {parts!r:.80}. Give a dict with {required!r}, and no keys but "
            f"{', '.join(known)}."
        )
    return {key: _capsule(part, f"{what}, at {key!r},") for key, part in parts.items()}


def _capsule(value: Any, what: str) -> Any:
    pointers = ctypes._CFuncPtr, ctypes._Pointer, ctypes.c_void_p  # type: ignore[attr-defined]
    is_capsule = type(value).__name__ == "PyCapsule"
    if not (is_capsule or (isinstance(value, pointers) and value)):
        raise UsageError(
            f"{what} is {value!r:.60}, but XLA calls native code. Give a capsule, or a function "
            "from ctypes.CDLL."
        )
    _registered.append(value)
    return value if is_capsule else _new_capsule(ctypes.cast(value, ctypes.c_void_p), None, None)
