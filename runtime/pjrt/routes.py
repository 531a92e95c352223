"""Repeats calls that hold static values, for which `==` proves too little.

jaxlib's dispatcher compares static fields with `==`, which takes 1 for 1.0 and asks a class's own
`__eq__`, and it takes no static argument or leaf at all. So such a call is flattened here, and its
arrays alone go to a dispatcher that is kept for those very static values.
"""

import gc
import itertools
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from prejit.compat import jaxlib_runtime
from prejit.runtime.calls.trees import UNFLATTENABLE
from prejit.runtime.pjrt.repeater import Made, Repeater
from prejit.runtime.statics import origins
from prejit.runtime.statics.fingerprints import Fingerprint, difference, fingerprint, originals

MAX_ROUTES = 16

_EXACT = {str, bytes, type(None), types.FunctionType, types.MethodType, Fingerprint}
_NUMBERS = (int, float, complex, np.generic)
_LOOSELY_EQUAL = (complex, set, frozenset, types.SimpleNamespace)


def is_needed(made: Made) -> bool:
    """Whether a call or its result has a static leaf, or static fields that `==` could mistake."""
    fields, results = made.call.statics, made.overload.signature.results
    if any(each is ... for each in fields) or any(node.kind == "static" for node in results):
        return True
    try:
        values = jaxlib_runtime.tree_registry().flatten(fields)[0]
    except UNFLATTENABLE:
        return True
    return any(isinstance(value, _NUMBERS) or _is_doubtful(value) for value in values)


def _is_doubtful(value: Any) -> bool:
    """Whether another value of its type can be `==` to it, and yet differ."""
    if type(value) in _EXACT or isinstance(value, type):
        return False
    if isinstance(value, float | np.floating):
        return bool(value == 0)  # Either sign of zero.
    if isinstance(value, _LOOSELY_EQUAL) or hasattr(value, "__array__"):
        return True
    return not origins.is_library(type(value).__module__)


def _cannot_change(value: Any) -> bool:
    frozen = getattr(getattr(type(value), "__dataclass_params__", None), "frozen", False)
    return (
        frozen
        or isinstance(value, (*_NUMBERS, jaxlib_runtime.ArrayType))
        or hasattr(value, "_value_")
    )


class Route:
    """The calls that have one structure and the same static values.

    Attributes:
        call: Takes their arrays, and returns the result as `packed` has it.
        repeater: What keeps `call` quick.
    """

    call: Callable[..., Any]
    repeater: Repeater

    def __init__(self, arguments: Any, is_array: Sequence[bool]) -> None:
        self._flatten = jaxlib_runtime.tree_registry().flatten
        flat, self._structure = self._flatten(arguments)
        self._is_array, self._is_static = is_array, [not each for each in is_array]
        self._has_static_leaves = not all(is_array)
        self._template = [
            None if array else leaf for leaf, array in zip(flat, is_array, strict=True)
        ]
        self._values = self._statics(flat, self._structure)
        self._types = list(map(type, self._values))
        self._doubtful = [
            (at, value if _cannot_change(value) else self, fingerprint(value))
            for at, value in enumerate(self._values)
            if _is_doubtful(value)
        ]
        self._proved = {at: originals(stored.parts) for at, _, stored in self._doubtful}

    def arrays(self, flat: list[Any], structure: Any) -> Any:
        """The arrays of a flattened call, or None if it is not one of this route's."""
        try:
            if structure != self._structure:
                return None
            values = self._statics(flat, structure)
            if list(map(type, values)) != self._types or values != self._values:
                return None
        except UNFLATTENABLE:
            return None
        for at, same, stored in self._doubtful:
            if values[at] is not same:
                proved = dict(self._proved[at])
                if difference(stored, values[at], proved):
                    return None
                self._proved[at] |= {n: c for n, c in proved.items() if isinstance(c, type)}
        return itertools.compress(flat, self._is_array) if self._has_static_leaves else flat

    def arguments(self, arrays: Sequence[Any]) -> Any:
        """The call that has those arrays."""
        return self._structure.unflatten(_filled(self._template, self._is_array, arrays))

    def _statics(self, flat: list[Any], structure: Any) -> list[Any]:
        # What a treedef refers to is its nodes' static data. Its `walk` takes ten times as long.
        held = gc.get_referents(structure)
        held += itertools.compress(flat, self._is_static) if self._has_static_leaves else ()
        values: list[Any] = self._flatten(held)[0]
        return values


def packed(made: Made) -> Made:
    """Has the result be a pytree of nothing but its arrays, whose one key unpacks them again."""
    flat, structure = jaxlib_runtime.tree_registry().flatten(made.result)
    own = set(map(id, made.finished))
    is_array = [id(leaf) in own for leaf in flat]
    template = [None if array else leaf for leaf, array in zip(flat, is_array, strict=True)]
    whole = all(is_array)

    def unpack(arrays: Sequence[Any]) -> Any:
        return structure.unflatten(arrays if whole else _filled(template, is_array, arrays))

    return made._replace(result={unpack: list(itertools.compress(flat, is_array))})


def _filled(template: Sequence[Any], is_array: Sequence[bool], arrays: Sequence[Any]) -> list[Any]:
    rest = iter(arrays)
    return [next(rest) if array else leaf for leaf, array in zip(template, is_array, strict=True)]


def router(routes: Sequence[Route], otherwise: Callable[..., Any]) -> Callable[..., Any]:
    """A function that sends each call down its route, or to `otherwise` if it has none."""
    flatten = jaxlib_runtime.tree_registry().flatten

    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            flat, structure = flatten((args, kwargs))
        except UNFLATTENABLE:
            flat, structure = [], None
        for route in routes:
            if (arrays := route.arrays(flat, structure)) is not None:
                ((unpack, outputs),) = route.call(*arrays).items()
                return unpack(outputs)
        return otherwise(*args, **kwargs)

    return call
