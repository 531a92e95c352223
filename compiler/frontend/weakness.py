"""Finds the arguments for which it matters whether their type is weak, by tracing both ways.

A weak type, such as a Python number has, yields to any other of its kind: `int8 * 3` is an `int8`
and `int8 * int32(3)` an `int32`. Making one argument weak can only narrow the dtypes that follow,
so if a set of arguments can change together, so can any of them.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import jax
import jax.extend.core
import numpy as np

MAX_TRACES = 8
"""In each direction. Arguments that these leave undecided are strict."""

_NO_ARITHMETIC = {"convert_element_type", "copy", "copy_p"}


def strict_inputs(
    types: Sequence[jax.ShapeDtypeStruct], jaxpr: Any, retrace: Callable[[Collection[int]], Any]
) -> frozenset[int]:
    """The positions of the inputs for which the other weakness gives other dtypes.

    Args:
        types: The inputs.
        jaxpr: The function's trace for them.
        retrace: Gives its trace with the weakness of some inputs flipped.
    """
    usual = {jax.dtypes.canonicalize_dtype(kind) for kind in (int, float, complex)}
    weak = [n for n, each in enumerate(types) if each.weak_type]
    typed = [n for n, each in enumerate(types) if not each.weak_type and each.dtype in usual]
    if not weak and not typed:
        return frozenset()
    expected = _outline(jaxpr)
    # Most programs are spared a second trace: it takes a narrower dtype for a weak type to yield
    # to. The trace shows where a typed input meets one, except in a scalar constant.
    met = {dtype for _, dtypes in expected for dtype in dtypes if isinstance(dtype, np.dtype)}
    narrow = met - {*usual, np.dtype(bool)}
    mixes = any(
        name != "bitcast_convert_type"
        and not narrow.isdisjoint(dtypes)
        and not usual.isdisjoint(dtypes)
        for name, dtypes in expected[1:]
    )
    weak = weak if narrow else []
    typed = typed if mixes or not all(types[n].shape for n in typed) else []

    def is_harmless(flipped: Collection[int]) -> bool:
        try:
            return _outline(retrace(flipped)) == expected
        except Exception:  # Then `jax.jit` has no answer for such a call either.
            return False

    def strict(candidates: list[int]) -> list[int]:
        scalars = [n for n in candidates if not types[n].shape]
        arrays = [n for n in candidates if types[n].shape]
        harmless: set[int] = set()
        groups, found = [scalars + arrays] * bool(candidates), []
        for count, group in enumerate(groups):
            if count < MAX_TRACES and is_harmless(harmless.union(group)):
                harmless.update(group)
            elif count >= MAX_TRACES or len(group) == 1 or (group == arrays and len(group) > 4):
                found += group
            else:
                cut = len(scalars) if not count and scalars and arrays else len(group) // 2
                groups += [group[:cut], group[cut:]]
        return found

    return frozenset(strict(weak) + strict(typed))


def _outline(jaxpr: Any) -> list[tuple[str, list[Any]]]:
    """The operations and their dtypes, without the conversions that only change a weakness."""
    ends = [getattr(value.aval, "dtype", None) for value in (*jaxpr.invars, *jaxpr.outvars)]
    return [("", ends), *_operations(jaxpr, {})]


def _operations(jaxpr: Any, known: dict[int, list[Any]]) -> Iterator[tuple[str, list[Any]]]:
    for equation in jaxpr.eqns:
        name, values = equation.primitive.name, (*equation.invars, *equation.outvars)
        dtypes = [getattr(value.aval, "dtype", None) for value in values]
        inner = list(jax.extend.core.jaxprs_in_params(equation.params))
        if not inner and (name not in _NO_ARITHMETIC or len(set(dtypes)) > 1):
            yield name, dtypes
        for each in inner:
            if id(each) not in known:
                known[id(each)] = list(_operations(each, known))
            yield from known[id(each)]
