"""One signature of an entry point: checks a call, runs it, and says how to repeat it quickly."""

import copy as copying
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from prejit.compat import jaxlib_runtime
from prejit.compat.jaxlib_runtime import Array, Shortcut
from prejit.runtime.calls import dtypes, leaves
from prejit.runtime.calls.parameters import Call, Parameters
from prejit.runtime.calls.trees import Trees
from prejit.runtime.errors import ArgumentError
from prejit.runtime.format.records import Variant
from prejit.runtime.pjrt.dispatch import epoch
from prejit.runtime.pjrt.executor import Executor, Library
from prejit.runtime.pjrt.placing import Placement
from prejit.sharding.spec import Shape, Sharding


class LeafInfo(NamedTuple):
    """An argument or a result as loaded. An argument that the code never reads has no sharding."""

    path: str
    shape: Shape
    dtype: str
    sharding: Sharding | None
    donated: bool

    def __repr__(self) -> str:
        text = (
            f"{self.path}: {dtypes.type_text(self.dtype, self.shape)} {self.sharding or 'unused'}"
        )
        return f"{text} donated" if self.donated else text


class SignatureInfo(NamedTuple):
    """One way to call an entry point."""

    entry: str
    parameters: tuple[str, ...]
    inputs: tuple[LeafInfo, ...]
    outputs: tuple[LeafInfo, ...]


class Overload:
    """A signature and its plan. The machine code is loaded when it is first needed."""

    def __init__(self, library: Library, variant: Variant, index: int) -> None:
        self._library, self._variant, self._index = library, variant, index
        self.signature = library.bundle.signature(index)
        try:
            self.trees = Trees(self.signature)
            self.parameters = Parameters(self.trees)
        except ValueError as error:
            raise library.bundle.damaged(str(error)) from None
        if any(part.kind == "unknown" for part in self.signature.parts):
            from prejit.runtime.statics.fingerprints import BUILT_HERE

            plan = library.bundle.plan(variant, index)
            code = tuple(kernel.module for kernel in plan.kernels), plan.constants
            self.trees.originals = BUILT_HERE.get((self.signature, *code), {})
        self._loaded: tuple[object, Executor] | None = None

    @property
    def executor(self) -> Executor:
        """The plan, loaded: again once jax is imported, and in a forked child."""
        now, bundle, where = epoch(), self._library.bundle, (self._variant, self._index)
        if not self._loaded or self._loaded[0] != now:
            try:
                loaded = bundle.plan(*where), bundle.schedule(*where)
                self._loaded = now, Executor(self._library, self.signature, *loaded)
            except ValueError as error:
                raise bundle.damaged(str(error)) from None
        return self._loaded[1]

    def info(self) -> SignatureInfo:
        """Describes the signature, without loading any code."""
        entry, parameters, _, _, inputs, outputs = self.signature[:6]
        found = self._library.bundle.schedule(self._variant, self._index)
        firsts = [copies[0] if copies else None for copies in found.given[: len(inputs)]]
        described = tuple(
            LeafInfo(
                leaf.path,
                leaf.shape,
                leaf.dtype,
                None if copy is None else found.copies[copy].site.port.sharding,
                leaf.donated,
            )
            for leaf, copy in zip((*inputs, *outputs), (*firsts, *found.outputs), strict=True)
        )
        return SignatureInfo(entry, parameters, described[: len(inputs)], described[len(inputs) :])

    def check(
        self, values: Sequence[Any], numbers: range | None = None, weakness: bool = True
    ) -> list[Any]:
        """Checks the values of the inputs with those numbers, by default all."""
        inputs, narrows = self.signature.inputs, self.signature.narrows
        expected = inputs if numbers is None else inputs[numbers.start : numbers.stop]
        if len(values) != len(expected):
            raise ArgumentError(f"takes {len(expected)} arrays, but {len(values)} were given.")
        checked = []
        for value, leaf in zip(values, expected, strict=True):
            checked.append(leaves.checked(value, leaf, narrows))
            if leaf.strict and weakness:
                leaves.check_weakness(value, leaf)
        return checked

    def distance(self, call: Call) -> tuple[bool, int]:
        """How far a call that fits is from being just the one that was built for."""
        return bool(call.warning), sum(
            map(leaves.distance, call.match.leaves, self.signature.inputs)
        )

    def put(self, value: Any, number: int, weak: bool = False) -> Any:
        """Places the checked value of one input where the first stage that reads it runs."""
        copies, leaf = self.executor.schedule.given[number], self.signature.inputs[number]
        if not copies or leaf.dtype == "float0":
            if not isinstance(value, np.ndarray):
                return value
            return value.item() if weak and not leaf.shape else value.copy()
        placement = self.executor.placements[copies[0]]
        if weak:
            placement = copying.copy(placement)
            placement.aval = jaxlib_runtime.aval(placement.shape, placement.dtype, True)
        return leaves.place(value, leaf, placement, copy=True)

    def run(self, values: Sequence[Any]) -> tuple[dict[int, Array], list[Array]]:
        """Runs on checked values. Returns the placed inputs, by copy, and the plain outputs."""
        given = self.place(values)
        return given, self.executor.run(given)

    def place(self, values: Sequence[Any]) -> dict[int, Array]:
        """Puts checked values wherever a stage reads them."""
        executor, inputs = self.executor, self.signature.inputs
        given = {
            copy: leaves.place(value, leaf, executor.placements[copy])
            for value, leaf, copies in zip(values, inputs, executor.schedule.given, strict=False)
            for copy in copies
        }
        if any(leaf.donated for leaf in inputs):
            self._check_donations(given)
        return given

    def kinds_of_donated(self, given: Mapping[int, Array]) -> dict[int, Any]:
        """The kind of each placed input that is donated, by copy. It cannot be read afterwards."""
        pairs = zip(self.signature.inputs, self.executor.schedule.given, strict=False)
        return {
            c: jaxlib_runtime.kind_of(given[c]) for leaf, own in pairs if leaf.donated for c in own
        }

    def samples(self) -> list[Any]:
        """Zeros for every input."""
        return [np.zeros(*dtypes.stored_type(leaf)) for leaf in self.signature.inputs]

    def shortcut(
        self,
        passed: Sequence[Any],
        given: Mapping[int, Array],
        outputs: Sequence[Array],
        result: Any,
        bound: int,
    ) -> Shortcut | None:
        """How jaxlib can repeat a call by itself for arguments of the same kinds, if it can.

        Args:
            passed: The leaves of the call as they came, in order.
            given: What `run` made of them.
            outputs: What it returned.
            result: Their pytree.
            bound: How many of the leading leaves are bound, and so not passed again.
        """
        executor, inputs = self.executor, self.signature.inputs
        plan = executor.schedule
        flat, treedef = jaxlib_runtime.dispatch_registry().flatten(result)
        if len(plan.steps) != 1 or plan.outputs != plan.steps[0].results or not executor.is_direct:
            return None
        if list(map(id, flat)) != list(map(id, outputs)):
            return None
        # jaxlib passes the arrays that it keeps for us first, then the call's own, in order.
        operands = plan.steps[0].operands
        numbers = [plan.copies[copy].value for copy in operands]
        kept = sum(not bound <= number < len(inputs) for number in numbers)
        own = numbers[kept:]
        if own != sorted(set(own)) or not all(bound <= number < len(inputs) for number in own):
            return None
        placers, converted = [], []
        for copy, number in zip(operands[kept:], own, strict=True):
            value, placement = passed[number], executor.placements[copy]
            value = (jaxlib_runtime.key_data(value) or (value,))[0]
            on_device = type(value) is jaxlib_runtime.ArrayType
            if on_device and value is not given[copy]:
                return None
            plain = isinstance(value, np.ndarray | np.generic) and not placement.memory
            plain = plain and value.dtype.itemsize == placement.dtype.itemsize  # Not narrowed.
            placers.append(functools.partial(self._place_again, number, placement))
            converted.append(None if on_device or plain else True)
        held, used = {**executor.constants, **given}, set(own)
        return Shortcut(
            xla_executable=executor.executables[0],
            out_pytree_def=treedef,
            in_shardings=[_unused] * kept + placers,
            out_shardings=[executor.placements[copy].native for copy in plan.outputs],
            out_avals=[executor.avals[copy] for copy in plan.outputs],
            out_committed=[True] * len(outputs),
            kept_var_bitvec=[True] * kept + [n in used for n in range(bound, len(inputs))],
            in_device_local_layouts=[None] * kept + converted,
            const_args=[held[copy] for copy in operands[:kept]],
        )

    def _place_again(self, number: int, placement: Placement, value: Any) -> Array:
        leaf = self.signature.inputs[number]
        try:
            return leaves.place(
                leaves.checked(value, leaf, self.signature.narrows), leaf, placement
            )
        except ArgumentError as error:
            raise ArgumentError(f"{self.signature.entry}: {error}") from None

    def _check_donations(self, given: Mapping[int, Array]) -> None:
        copies, inputs = self.executor.schedule.copies, self.signature.inputs
        seen: dict[int, int] = {}
        for copy, array in given.items():
            other = seen.setdefault(id(array), copy)
            first, second = inputs[copies[other].value], inputs[copies[copy].value]
            if first is not second and (first.donated or second.donated):
                raise ArgumentError(
                    f"arguments {first.path} and {second.path} are the same array, and one of "
                    "them is donated. Pass a copy for one."
                )


def _unused(value: Any) -> Array:
    raise AssertionError("An array that lies in place is never placed again.")
