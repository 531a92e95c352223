"""Takes one node of a pytree apart and puts it together again, as JAX does.

The standard containers need no jax. Any other class is a node only if it is registered with jax.
"""

import collections
import enum
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from prejit.compat import jax_state

DICTIONARIES = (dict, collections.OrderedDict, collections.defaultdict)


def split(value: Any) -> tuple[Sequence[Any], Any] | None:
    """The children and the static data of a node, or None for a leaf."""
    cls = type(value)
    if cls is np.ndarray:
        return None
    if value is None or cls in (tuple, list):
        return value or (), None
    if cls in DICTIONARIES:
        own = keys(value)
        static = (value.default_factory, own) if cls is collections.defaultdict else own
        return [value[key] for key in own], static
    if registry := jax_state.tree_registry():
        found = registry.flatten_one_level(value)
        return found and (list(found[0]), found[1])
    return (value, cls) if isinstance(value, tuple) and hasattr(value, "_fields") else None


def joiner(cls: Any, static: Any, size: int) -> Callable[[Sequence[Any]], Any]:
    """What makes a node of a dictionary, named tuple or registered class from its children."""
    if cls is collections.defaultdict:
        return lambda children: cls(static[0], zip(static[1], children, strict=True))
    if cls in DICTIONARIES:
        return lambda children: cls(zip(static, children, strict=True))
    if static is cls and issubclass(cls, tuple):
        return lambda children: cls(*children)
    slots = [jax_state.treedef(None, [])] * size
    join: Callable[[Sequence[Any]], Any] = jax_state.treedef((cls, static), slots).unflatten
    return join


def flatten(value: Any) -> list[Any]:
    """The leaves of a pytree."""
    node = split(value)
    return [value] if node is None else [leaf for child in node[0] for leaf in flatten(child)]


def keys(dictionary: Any) -> tuple[Any, ...]:
    """The keys in the order of the children. Those that do not sort fit no signature anyway."""
    try:
        is_ordered = type(dictionary) is collections.OrderedDict
        return tuple(dictionary if is_ordered else sorted(dictionary))
    except TypeError:
        return tuple(dictionary)


def plain_key(key: Any) -> Any:
    """The number or string that a dictionary takes for the same key, if there is one."""
    if isinstance(key, enum.Enum) and isinstance(key, int | str):
        return key.value
    return key.item() if isinstance(key, np.generic) else key
