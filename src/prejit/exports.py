"""Lets a package offer names whose modules are imported only when they are first used."""

import importlib
import os
import sys
from collections.abc import Callable, Mapping
from typing import Any


def lazy_exports(
    package: str, homes: Mapping[str, str]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Returns `__getattr__` and `__dir__` for a package.

    Args:
        package: Its `__name__`.
        homes: For each name, the module in the package that defines it or that it is.
    """

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        home = f"{package}.{homes[name]}"
        if home.startswith(("prejit.compiler.", "prejit.sharding.")):
            # XLA reads this as jaxlib's MLIR loads, which may be before jax has set it to the same.
            os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "1")
        module = importlib.import_module(home)
        value = module if homes[name] == name else getattr(module, name)
        setattr(sys.modules[package], name, value)
        return value

    return find, lambda: sorted({*vars(sys.modules[package]), *homes})
