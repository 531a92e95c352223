"""Repeats a call with little Python, where jaxlib's dispatcher cannot, or would take longer.

It cannot run several stages, and it checks each bound leaf again at every call.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from prejit.compat import jaxlib_runtime
from prejit.compat.jaxlib_runtime import Array
from prejit.runtime.calls import leaves
from prejit.runtime.calls.overload import Overload
from prejit.runtime.calls.trees import UNFLATTENABLE
from prejit.runtime.cluster import cluster
from prejit.runtime.errors import ArgumentError

MANY_BOUND = 200
"""From so many bound leaves, the dispatcher's checks of them take longer than a replay."""

_is_deleted = jaxlib_runtime.ArrayType.is_deleted


class Replay:
    """What one checked call showed: which arguments lay in place, and how the results nest.

    Args:
        overload: What was called.
        call: The positional and the keyword arguments, without those that are bound.
        given: What the overload made of all the leaves.
        donated: The kinds of those that the call has deleted, by copy.
        result: What it returned.
        bound: How many leaves are bound.
    """

    def __init__(
        self,
        overload: Overload,
        call: Any,
        given: Mapping[int, Array],
        donated: Mapping[int, Any],
        result: Any,
        bound: int = 0,
    ) -> None:
        self._flatten = jaxlib_runtime.tree_registry().flatten
        flat, self._arguments = self._flatten(call)
        self._results = self._flatten(result)[1]
        executor, inputs = overload.executor, overload.signature.inputs
        fixed = {copy: given[copy] for own in executor.schedule.given[:bound] for copy in own}
        self._run = executor.fixing(fixed)
        self._bound = {id(array): array for array in fixed.values()}
        self._narrows = overload.signature.narrows
        self._donates = any(leaf.donated for leaf in inputs)
        copies = executor.schedule.given[bound : len(inputs)]
        held = {
            n: own[0] for n, own in enumerate(copies) if len(own) == 1 and given[own[0]] is flat[n]
        }
        self._numbers, self._copies = list(held), list(held.values())
        self._kinds = [
            donated.get(copy) or jaxlib_runtime.kind_of(given[copy]) for copy in self._copies
        ]
        self._others = [
            (number, inputs[bound + number], [(copy, executor.placements[copy]) for copy in own])
            for number, own in enumerate(copies)
            if number not in held
        ]

    @staticmethod
    def suits(call: Any, passed: Sequence[Any], result: Any, outputs: Sequence[Array]) -> bool:
        """Whether flattening gives just the inputs and the outputs, in order."""
        flatten = jaxlib_runtime.tree_registry().flatten
        pairs = (flatten(call)[0], passed), (flatten(result)[0], outputs)
        return all(list(map(id, flat)) == list(map(id, wanted)) for flat, wanted in pairs)

    def __call__(self, call: Any) -> tuple[Any] | None:
        """The result alone in a tuple, or None if this call needs the full checks."""
        try:
            flat, structure = self._flatten(call)
            if structure != self._arguments:
                return None
            held = list(map(flat.__getitem__, self._numbers))
            if list(map(jaxlib_runtime.kind_of, held)) != self._kinds or any(
                map(_is_deleted, held)
            ):
                return None
            given = dict(zip(self._copies, held, strict=True))
            for number, leaf, places in self._others:
                value = leaves.checked(flat[number], leaf, self._narrows)
                if leaf.strict:
                    leaves.check_weakness(flat[number], leaf)
                for copy, placement in places:
                    given[copy] = leaves.place(value, leaf, placement)
        except (ArgumentError, AttributeError, jaxlib_runtime.XlaError, *UNFLATTENABLE):
            return None
        if self._donates and not self._may_donate(given):
            return None
        try:
            return (self._results.unflatten(self._run(given)),)
        except jaxlib_runtime.XlaError as error:
            if any(map(_is_deleted, self._bound.values())):
                return None
            raise cluster.explain(error) from None

    def _may_donate(self, given: Mapping[int, Array]) -> bool:
        """Whether no array is passed twice, and no later stage will find a bound one gone."""
        distinct = len(set(map(id, given.values())) - self._bound.keys()) == len(given)
        return distinct and not any(map(_is_deleted, self._bound.values()))
