"""Containers that take the place of a result's class where that is not imported."""

import collections
import functools
import keyword
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from prejit.runtime.format.signature import Node, Part
from prejit.runtime.statics import reconstruction
from prejit.runtime.statics.fingerprints import Fingerprint, record


class StandIn(tuple[Any, ...]):
    """A named tuple of a node's children, whose class carries the node's static fields.

    There is a class for each value of them, so `jax.tree.map` keeps them, and jaxlib tells them
    apart as it does any two named tuples. A child whose name is no identifier is `stand_in[name]`.
    """

    __slots__ = ()
    _keys: ClassVar[tuple[Any, ...]]
    _class: ClassVar[Fingerprint]
    _static: ClassVar[Fingerprint]

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str) and key not in self._keys:
            raise KeyError(key)
        return super().__getitem__(self._keys.index(key) if isinstance(key, str) else key)


class _Keyed:
    """What a stand-in has of a dictionary, where some of its keys cannot be attributes."""

    __slots__ = ()

    def keys(self: Any) -> Any:
        return self._keys

    def values(self: Any) -> Any:
        return tuple(self)

    def items(self: Any) -> Any:
        return tuple(zip(self._keys, self, strict=True))


def maker(node: Node, parts: Sequence[Part]) -> Callable[[Sequence[Any]], Any]:
    """What makes the stand-in for a node from its children."""
    name = node.label if node.label.isidentifier() and not keyword.iskeyword(node.label) else "Node"
    if node.cls < 0:
        return _bare(name, node.keys, node.size)
    # Recorded alone, equal values are the same parts whichever signature they come from.
    indices = node.cls, node.value, *(index for _, index in node.attributes)
    own, roots = record([Fingerprint(parts, index) if index >= 0 else None for index in indices])
    names = tuple(name for name, _ in node.attributes)
    return _carrying(name, node.keys, node.size, own, tuple(roots), names)


@functools.cache
def _carrying(
    name: str,
    keys: tuple[Any, ...],
    size: int,
    parts: tuple[Part, ...],
    roots: tuple[int, ...],
    attributes: tuple[str, ...],
) -> Callable[[Sequence[Any]], Any]:
    cls, static, *values = (Fingerprint(parts, root) for root in roots)
    fields: Any = collections.namedtuple(name, keys or [""] * size, rename=True)  # type: ignore[misc]
    members = {each: _static_field(value) for each, value in zip(attributes, values, strict=True)}
    own = {"__slots__": (), "_keys": keys, "_class": cls, "_static": static}
    keyed = [_Keyed] if keys and fields._fields != keys else []
    made = type(name, (fields, *keyed, StandIn), {**members, **own})
    return functools.partial(tuple.__new__, made)


def _static_field(stored: Fingerprint) -> property:
    return property(lambda _: reconstruction.revive_or_keep(stored))


@functools.cache
def _bare(name: str, keys: tuple[Any, ...], size: int) -> Callable[[Sequence[Any]], Any]:
    """Format 1 has no fingerprints to carry."""
    if len(keys) != size:
        return tuple
    try:
        return collections.namedtuple(name, keys)._make  # type: ignore[attr-defined,no-any-return]
    except ValueError:
        return lambda children: collections.OrderedDict(zip(keys, children, strict=True))
