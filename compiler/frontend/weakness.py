"""Finds what the weak types of a function's arguments change, by tracing it both ways.

A weak type, such as a Python number has, yields to any other of its kind: `int8 * 3` is an `int8`
and `int8 * int32(3)` an `int32`. Making one argument weak can only narrow the dtypes that follow,
so if a set of arguments can change together, so can any of them.

One trace is not enough: it shows `x * np.float16(2)` just as it shows `x * 2`.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.extend.core
import numpy as np

MAX_TRACES = 8
"""For each search. An argument that is not shown to be harmless within these is strict."""

MAX_ARRAYS = 4
"""A result that is weak only if more typed arrays than this are weak counts as always typed."""

Retrace = Callable[[frozenset[int]], Any]

_NO_ARITHMETIC = {"convert_element_type", "copy", "copy_p"}
_TAKE_INDICES = ("gather", "scatter", "dynamic_", "select_n")


class Weakness(NamedTuple):
    """What weak types change.

    Attributes:
        strict: The inputs for which the other weakness gives other dtypes or constants.
        weak_with: For each output, the inputs that must all be weak for it to be. If there are
            none, its weakness never changes.
    """

    strict: frozenset[int]
    weak_with: list[tuple[int, ...]]


def analyse(types: Sequence[jax.ShapeDtypeStruct], jaxpr: Any, retrace: Retrace) -> Weakness:
    """Analyses a function.

    Args:
        types: Its inputs.
        jaxpr: Its trace for them.
        retrace: Gives its trace with the weakness of some inputs flipped.
    """
    usual = {jax.dtypes.canonicalize_dtype(kind) for kind in (int, float, complex)}
    weak = [n for n, each in enumerate(types) if each.weak_type]
    typed = [n for n, each in enumerate(types) if not each.weak_type and each.dtype in usual]
    expected = _outline(jaxpr) if weak or typed else []
    constants = _constants(jaxpr) if weak or typed else set()

    @functools.cache
    def equivalent(flipped: frozenset[int]) -> Any:
        """The trace with those inputs flipped, if it computes the same. Otherwise None."""
        try:
            other = retrace(flipped) if flipped else jaxpr
        except Exception:  # Then `jax.jit` has no answer for such a call either.
            return None
        is_same = other is jaxpr or (_outline(other) == expected and _constants(other) == constants)
        return other if is_same else None

    # A weak input that has yielded to a narrower dtype shows in the trace.
    met = {dtype for _, dtypes in expected for dtype in dtypes if isinstance(dtype, np.dtype)}
    has_narrow = bool(met - {*usual, np.dtype(bool)})
    strict = _strict(types, weak * has_narrow, equivalent) | _strict(types, typed, equivalent)
    free = frozenset(weak + typed) - strict
    return Weakness(strict, _weak_results(types, jaxpr, free, equivalent))


def _strict(types: Sequence[Any], candidates: list[int], equivalent: Retrace) -> frozenset[int]:
    """Those of the candidates that cannot be flipped, found by bisection."""
    scalars = [n for n in candidates if not types[n].shape]
    arrays = [n for n in candidates if types[n].shape]
    harmless: frozenset[int] = frozenset()
    groups, found = [scalars + arrays] * bool(candidates), []
    for count, group in enumerate(groups):
        if count < MAX_TRACES and equivalent(harmless.union(group)):
            harmless = harmless.union(group)
        elif count >= MAX_TRACES or len(group) == 1 or (group == arrays and len(group) > 4):
            found += group
        else:
            cut = len(scalars) if not count and scalars and arrays else len(group) // 2
            groups += [group[:cut], group[cut:]]
    return frozenset(found)


def _weak_results(
    types: Sequence[Any], jaxpr: Any, free: frozenset[int], equivalent: Retrace
) -> list[tuple[int, ...]]:
    """`Weakness.weak_with`, given the inputs that may have either weakness.

    It follows weak values through the trace in which all those inputs are weak. Where that leaves a
    doubt, it traces with one of them typed at a time. Typed arrays with dimensions go together.
    """
    typed = frozenset(n for n in free if not types[n].weak_type)
    arrays = frozenset(n for n in typed if types[n].shape)
    groups = [*(frozenset([n]) for n in sorted(free - arrays)), arrays]
    weakest = equivalent(typed)
    sources = _follow(weakest, [_Sources(free & {n}) for n in range(len(types))], {})
    weak_with = []
    for position, (inputs, is_exact) in enumerate(sources if free else ()):
        output, needed = weakest.outvars[position], set(inputs)
        was_weak = _is_weak(jaxpr.outvars[position])
        is_plausible = bool(inputs) and was_weak == inputs.isdisjoint(typed)
        # Operands of a loop all count as its sources, though a scalar such as a counter needs few.
        is_broad = len(inputs & arrays) > MAX_ARRAYS and (is_exact or output.aval.shape)
        if not _is_weak(output) or (is_broad and not was_weak):
            needed = set()
        elif not (is_plausible and is_exact):
            needed = set()
            for count, group in enumerate(groups):
                if not group or (was_weak and group <= typed):
                    continue
                other = equivalent(typed ^ group) if count < MAX_TRACES or group is arrays else None
                if other is None:
                    needed |= group & inputs
                elif not _is_weak(other.outvars[position]):
                    needed |= (group & inputs) or group
        weak_with.append(tuple(sorted(needed)) if len(needed & arrays) <= MAX_ARRAYS else ())
    return weak_with


class _Sources(NamedTuple):
    """The inputs that a weak value is computed from, and whether it surely needs each one."""

    inputs: frozenset[int] = frozenset()
    is_exact: bool = True


def _follow(jaxpr: Any, given: Sequence[_Sources], known: dict[Any, Any]) -> list[_Sources]:
    """The sources of each output of a jaxpr, given those of its inputs."""
    jaxpr = getattr(jaxpr, "jaxpr", jaxpr)
    found = {id(variable): each for variable, each in zip(jaxpr.invars, given, strict=True)}
    for equation in jaxpr.eqns:
        if not any(map(_is_weak, equation.outvars)):
            continue
        operands = tuple(found.get(id(each), _Sources()) for each in equation.invars)
        name, inner = (
            equation.primitive.name,
            list(jax.extend.core.jaxprs_in_params(equation.params)),
        )
        if name in ("jit", "custom_jvp_call"):
            if (key := (id(inner[0]), operands)) not in known:
                known[key] = _follow(inner[0], operands, known)
            results = known[key]
        else:
            used = [
                (v, each) for v, each in zip(equation.invars, operands, strict=True) if each.inputs
            ]
            dtype = next(filter(_is_weak, equation.outvars)).aval.dtype
            is_exact = not inner and all(
                each.is_exact and v.aval.dtype == dtype for v, each in used
            )
            is_exact &= not (name.startswith(_TAKE_INDICES) and dtype.kind == "i")
            inputs = frozenset().union(*(each.inputs for _, each in used))
            results = [_Sources(inputs, is_exact)] * len(equation.outvars)
        found.update(
            (id(v), each) for v, each in zip(equation.outvars, results, strict=True) if _is_weak(v)
        )
    return [found.get(id(each), _Sources()) for each in jaxpr.outvars]


def _is_weak(variable: Any) -> bool:
    return bool(getattr(variable.aval, "weak_type", False))


def _outline(jaxpr: Any) -> list[tuple[str, list[Any]]]:
    """The operations and their dtypes, without the conversions that only change a weakness."""
    ends = [getattr(value.aval, "dtype", None) for value in (*jaxpr.invars, *jaxpr.outvars)]
    return [("", ends), *_operations(jaxpr, {})]


def _constants(jaxpr: Any) -> set[tuple[Any, bytes]]:
    """The scalar constants. One can follow from a dtype that no operation has, as `finfo`'s do."""
    found, seen, pending = set(), set(), [jaxpr]
    for each in pending:
        for value in (*each.outvars, *(v for equation in each.eqns for v in equation.invars)):
            dtype = getattr(value.aval, "dtype", None)
            is_literal = isinstance(value, jax.extend.core.Literal)
            if is_literal and isinstance(dtype, np.dtype) and not value.aval.shape:
                with np.errstate(all="ignore"):
                    found.add((dtype, np.asarray(value.val).astype(dtype).tobytes()))
        for equation in each.eqns:
            for inner in jax.extend.core.jaxprs_in_params(equation.params):
                if id(inner) not in seen:
                    seen.add(id(inner))
                    pending.append(inner)
    return found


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
