"""Matches the operands and results of an extern call with those of the symbol's definition.

A call from Python is matched by the rules for entry points, and one from StableHLO by position.
"""

import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from prejit.compiler.frontend.lowering import ExternCall
from prejit.runtime.calls.dtypes import stored_type, type_text
from prejit.runtime.calls.nodes import flatten
from prejit.runtime.calls.parameters import Parameters
from prejit.runtime.calls.trees import Match, Trees
from prejit.runtime.errors import ArgumentError
from prejit.runtime.format.records import Leaf, Node, Signature

_NUMBERS = {bool: "b", int: "iufc", float: "fc", complex: "c"}
_STEP = re.compile(r"\['?([^\]]*?)'?\]|\.(\w+)")


class Wiring(NamedTuple):
    """How to connect a definition to the call that it replaces.

    Attributes:
        operands: For each of its inputs, which of the call's operands that is, or a constant.
        results: For each of the call's results, which of its outputs that is.
        distance: How inexact the match is. The definition with the lowest distance is linked.
        warning: Why it may not be what the caller meant, or "".
    """

    operands: list[Any]
    results: list[int]
    distance: int = 0
    warning: str = ""


@dataclass(frozen=True)
class _Value:
    """Stands for an operand or a result of the call, in the pytrees that it was made with."""

    position: int
    type: str
    leaf: Leaf


def leaf_type(leaf: Leaf) -> str:
    """The type that a module has for a leaf."""
    shape, dtype = stored_type(leaf)
    return type_text("bool" if leaf.dtype == "float0" else dtype, shape)


def wire(
    call: ExternCall | None, operands: Sequence[str], results: Sequence[str], definition: Signature
) -> Wiring:
    """Fits a call that has those types to a definition, or raises ArgumentError."""
    if call is None:
        own = [list(map(leaf_type, side)) for side in (definition.inputs, definition.outputs)]
        if own != [list(operands), list(results)]:
            raise ArgumentError("the types differ.")
        return Wiring(list(range(len(operands))), list(range(len(results))))
    ours, theirs = Trees(call.signature), Trees(definition)
    given, warning = _arguments(call, ours, theirs, operands)
    taken, other_warning = _results(call, ours, theirs, results)
    pairs = list(zip(given, definition.inputs, strict=True))
    return Wiring(
        [x.position if isinstance(x, _Value) else np.asarray(x, leaf.dtype) for x, leaf in pairs],
        sorted(range(len(taken)), key=lambda output: taken[output].position),
        sum(_is_weak(x) != leaf.weak_type for x, leaf in pairs) + bool(warning) * (len(pairs) + 1),
        warning or other_warning,
    )


def _arguments(
    call: ExternCall, ours: Trees, theirs: Trees, types: Sequence[str]
) -> tuple[list[Any], str]:
    values = _values(types, call.signature.inputs)
    args, kwargs = Match(ours).build(ours.arguments, iter(values))
    inputs = theirs.signature.inputs
    try:
        bound = Parameters(theirs).bind(args, kwargs, lambda found: _checked(found, inputs, True))
        return bound.values, bound.warning
    except ArgumentError as error:
        flat = flatten((args, kwargs))
        nodes = call.signature.arguments, theirs.signature.arguments
        found, warning = _flattened(
            flat, inputs, nodes, call.sorted_arguments and not kwargs, error
        )
        return _checked(found, inputs, True), warning


def _results(
    call: ExternCall, ours: Trees, theirs: Trees, types: Sequence[str]
) -> tuple[list[Any], str]:
    values, match = _values(types, call.signature.outputs), Match(theirs)
    outputs = theirs.signature.outputs
    try:
        match.visit(theirs.results, Match(ours).build(ours.results, iter(values)), "result")
        return _checked(match.leaves, outputs), ""
    except ArgumentError as error:
        nodes = call.signature.results, theirs.signature.results
        found, warning = _flattened(values, outputs, nodes, call.sorted_results, error)
        return _checked(found, outputs), warning


def _values(types: Sequence[str], leaves: Sequence[Leaf]) -> list[_Value]:
    return [_Value(n, *each) for n, each in enumerate(zip(types, leaves, strict=True))]


def _checked(values: list[Any], leaves: Sequence[Leaf], weakness: bool = False) -> list[Any]:
    for value, leaf in zip(values, leaves, strict=True):
        if not (value.type == leaf_type(leaf) if isinstance(value, _Value) else _fits(value, leaf)):
            found = value.type if isinstance(value, _Value) else repr(value)
            raise ArgumentError(f"{leaf.path} is {leaf_type(leaf)}, and the call's is {found}.")
        if weakness and leaf.strict and _is_weak(value) != leaf.weak_type:
            raise ArgumentError(f"only one of them has a weak type for {leaf.path}.")
    return values


def _fits(constant: Any, leaf: Leaf) -> bool:
    """Whether a Python number, or a default, can be passed for a leaf."""
    if isinstance(constant, np.ndarray | np.generic):
        return (constant.shape, constant.dtype.name) == (leaf.shape, leaf.dtype)
    shape, dtype = stored_type(leaf)
    if shape or dtype.kind.replace("V", "f") not in _NUMBERS.get(type(constant), ""):
        return False
    with contextlib.suppress(OverflowError), np.errstate(over="ignore"):
        return bool(np.isinf(np.asarray(constant, dtype)) == np.isinf(constant + 0.0))
    return False


def _is_weak(value: Any) -> bool:
    return (
        value.leaf.weak_type if isinstance(value, _Value) else type(value) in (int, float, complex)
    )


def _flattened(
    values: list[Any],
    leaves: Sequence[Leaf],
    nodes: tuple[Sequence[Node], Sequence[Node]],
    is_sorted: bool,
    error: ArgumentError,
) -> tuple[list[Any], str]:
    """Pairs the leaves of pytrees that differ, unless that could swap two. Else raises `error`.

    Args:
        values: The call's.
        leaves: The definition's.
        nodes: The pytree of each.
        is_sorted: Whether the call's are in the order in which they were written.
        error: Why the pytrees differ.
    """
    has_statics = (any(node.kind == "object" for node in side) for side in nodes)
    if len(values) != len(leaves) or all(has_statics):
        raise error
    by_path = {_steps(x.leaf.path): x for x in values if isinstance(x, _Value)}
    roots = {_STEP.sub("", leaf.path) for leaf in leaves}
    named = [any(node.keys for node in side) for side in nodes]
    paths = [_steps(leaf.path) for leaf in leaves]
    if all(named) and len(roots) == 1 and len(set(paths) & by_path.keys()) == len(paths):
        return [by_path[path] for path in paths], ""
    if len(set(map(leaf_type, leaves))) == len(leaves):
        return values, ""
    if all(named) or not is_sorted:
        raise error
    if any(node.kind == "dict" and node.size > 1 for node in nodes[1]):
        return values, "a dict is paired with a tuple in the order of its sorted keys."
    return values, ""


def _steps(path: str) -> tuple[str, ...]:
    """The keys that lead to a leaf within its argument, whether they are items or attributes."""
    return tuple(item or attribute for item, attribute in _STEP.findall(path))
