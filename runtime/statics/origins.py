"""Where a class or a function is defined, and whether that is in a library. Nothing is imported."""

import functools
import os
import sys
from typing import Any

_INSTALLED = {"site-packages", "dist-packages"}
_ALWAYS = {"jax", "jaxlib", "numpy", "ml_dtypes", "prejit"}


def home(value: Any) -> str:
    """`module:name`, or "" for an object that has no name."""
    try:
        name = getattr(value, "__qualname__", None) or getattr(value, "__name__", None)
        module = getattr(value, "__module__", None) or type(value).__module__
    except Exception:  # A class's `__getattr__` may raise anything.
        return ""
    return f"{module}:{name}" if isinstance(name, str) and isinstance(module, str) else ""


def find(where: str) -> Any:
    """What lives at a home, or None if its module is not imported or has no such name."""
    module, _, name = where.partition(":")
    found: Any = sys.modules.get(module)
    for step in name.split("."):  # Not `getattr`, which a module can answer with an import.
        found = getattr(found, "__dict__", {}).get(step)
    return found


def is_library(module: str) -> bool:
    """Whether a module is part of Python or of an installed package."""
    package = module.partition(".")[0]
    if package in _ALWAYS or package in sys.builtin_module_names:
        return True
    path = getattr(sys.modules.get(module), "__dict__", {}).get("__file__")
    return package != "__main__" and isinstance(path, str) and _is_installed(package, path)


@functools.cache
def _is_installed(package: str, path: str) -> bool:
    if package in sys.stdlib_module_names and path.startswith(os.path.dirname(os.__file__)):
        return True
    return not _INSTALLED.isdisjoint(path.split(os.sep))


def public_names(value: Any) -> tuple[str, ...]:
    """The names under which a library exports an object. They outlast a move between its files."""
    module, _, name = home(value).partition(":")
    if not is_library(module):
        return ()
    steps = [step for step in module.split(".") if not step.startswith("_")] or [module.strip("_")]
    packages = [".".join(steps[:count]) for count in range(1, len(steps) + 1)]
    names = [f"{each}:{name}" for each in packages if find(f"{each}:{name}") is value]
    return tuple(names or [f"{module}:{name}"] * (find(f"{module}:{name}") is value))


def names_anywhere(value: object) -> tuple[str, ...]:
    """Every global that is this very object. Of a script's, only constants are trusted."""
    return tuple(
        sorted(
            f"{module}:{name}"
            for module, loaded in sys.modules.copy().items()
            for name, each in list(getattr(loaded, "__dict__", {}).items())
            if each is value and (module != "__main__" or name.isupper())
        )
    )
