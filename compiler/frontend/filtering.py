"""Which leaves of a pytree are static, for libraries that keep functions and flags among arrays.

`jax.jit` refuses a leaf that is no array. Equinox's modules have such leaves, and its `filter_jit`
holds them static, and Python numbers too.
"""

import enum
import sys
from collections.abc import Callable, Sequence
from typing import Any

import jax

_NUMBERS = {bool, int, float, complex}


class Role(enum.Enum):
    """What becomes of a leaf. `EITHER` is traced, as `jax.jit` would, unless that fails."""

    TRACED = enum.auto()
    STATIC = enum.auto()
    EITHER = enum.auto()


class Filter:
    """The rule for one function's arguments and results.

    Attributes:
        fixes_numbers: Whether the Python numbers in a module are static.
    """

    def __init__(self, function: Any) -> None:
        inner = getattr(function, "func", function)  # A method is a `Partial`.
        self._is_filter_jit = _is_module(inner) and type(inner).__name__ == "_JitWrapper"
        self.fixes_numbers = self._is_filter_jit

    def look_at(self, arguments: Sequence[Any]) -> None:
        """Notes whether `jax.jit` would refuse the arguments, leaving only Equinox's rule."""
        self.fixes_numbers |= any(
            inside and not is_array(leaf) and type(leaf) not in _NUMBERS
            for leaf, inside in _leaves(arguments)
        )

    def roles(self, tree: Any) -> list[Role]:
        """The role of each leaf of an argument."""
        return [self._role(leaf, inside) for leaf, inside in _leaves(tree)]

    def wrapped(self, results: Any, wrap: Callable[[Any], Any]) -> Any:
        """The results, with `wrap` around each static leaf."""
        roles = self.roles(results)
        if Role.STATIC not in roles:
            return results
        each = iter(roles)
        return jax.tree.map(lambda x: wrap(x) if next(each) is Role.STATIC else x, results)

    def _role(self, leaf: Any, inside: bool) -> Role:
        if not (inside or self._is_filter_jit) or is_array(leaf):
            return Role.TRACED
        if type(leaf) in _NUMBERS and not (inside and self.fixes_numbers):
            return Role.EITHER
        return Role.STATIC


def _leaves(tree: Any) -> list[tuple[Any, bool]]:
    """Each leaf, and whether it is inside one of Equinox's modules."""
    return [
        (leaf, _is_module(outer))
        for outer in jax.tree.leaves(tree, is_leaf=_is_module)
        for leaf in (jax.tree.leaves(outer) if _is_module(outer) else [outer])
    ]


def _is_module(value: Any) -> bool:
    equinox = sys.modules.get("equinox")
    return equinox is not None and isinstance(value, equinox.Module)


def is_array(leaf: Any) -> bool:
    """Whether a leaf is an array, or the type of one."""
    return hasattr(leaf, "shape") and hasattr(leaf, "dtype") and not isinstance(leaf, type)
