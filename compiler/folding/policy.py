"""Decides which repeats are worth a kernel of their own, from an estimate of run time."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from prejit.compiler.folding.graph import FunctionGraph, GraphNode
from prejit.compiler.folding.kernels import KernelCall
from prejit.compiler.folding.loops import Loop
from prejit.runtime import platforms

ALLOWANCE = 0.03
"""The share of run time that folding may cost by default, that is with `fold=None`."""

_ASKED_ALLOWANCE = 0.04  # With `fold=True`, the share that may be spent waiting for threads.
_LEAST_SAVING = 100  # Nodes. Fewer compile in less time than another kernel takes to start.
_LEAST_STAGES = 4
_SMALLEST_BLOCK = 8  # Nodes.


@dataclass(frozen=True)
class Speeds:
    """A platform's cost model. All but `kept_bytes` are in seconds.

    Attributes:
        flop: One floating-point operation of a matrix product or a convolution.
        byte: Writing one byte of a result, or reading one of a parameter.
        launch: Launching a stage.
        port: Passing one operand or result of a stage.
        wake: Waking XLA's threads, which go to sleep between stages.
        threaded: A block that takes longer than this uses those threads.
        step: One branch or copy in a loop. The turn itself costs four of these.
        fresh_byte: The page faults for one byte of temporaries that is newly mapped.
        kept_bytes: The most that glibc keeps for reuse. Larger temporaries are mapped at each call.
    """

    flop: float
    byte: float
    launch: float
    port: float
    wake: float
    threaded: float
    step: float
    fresh_byte: float
    kept_bytes: int

    def of_work(self, nodes: Iterable[GraphNode]) -> float:
        """The time of some operations."""
        return sum(node.kind.flops * self.flop + sum(node.kind.sizes) * self.byte for node in nodes)

    def of_all(self, graph: FunctionGraph) -> float:
        """The time of a whole program."""
        return self.of_work(graph.nodes) + self.byte * sum(graph.sizes[: graph.parameters])

    def of_looping(self, loop: Loop) -> float:
        """What a loop adds to the time of its blocks."""
        kernel = loop.kernel
        switched = [kernel.instructions[position].kind for position in loop.switches]
        makers = (kernel.makers[kernel.results[result]] for result in loop.carried.values())
        moved = sum(loop.copied.values())
        moved += sum(kernel.instructions[position].kind.sizes[n] for position, n in makers)
        # A switch stops XLA from fusing an operation, so its input and output go through memory.
        # Matrix products would not have been fused anyway.
        moved += sum(2 * sum(kind.sizes) for kind in switched if not kind.flops)
        steps = 4 + len(switched) + len(loop.copied)
        return len(loop.calls) * (steps * self.step + moved * self.byte)

    def of_waking(self, period: Iterable[GraphNode]) -> float:
        """How long a stage made of such periods waits for XLA's threads to wake."""
        return self.wake if self.of_work(period) > self.threaded else 0

    def of_staying_whole(self, graph: FunctionGraph) -> float:
        """The time in page faults that stages would save, because their temporaries are smaller."""
        live = _most_live(graph)
        # XLA fuses about a third of these values away.
        return live * self.fresh_byte if live > 1.5 * self.kept_bytes else 0


MEASURED = {
    platforms.CPU: Speeds(
        flop=1 / 100e9,
        byte=1 / 20e9,
        launch=30e-6,
        port=1e-6,
        wake=250e-6,
        threaded=500e-6,
        step=0.5e-6,
        fresh_byte=1 / 4e9,
        kept_bytes=32 << 20,
    )
}
"""The platforms on which folding has been timed. The others fold only with `fold=True`."""


class Policy:
    """Folds whatever repeats. Given `speeds`, it groups short blocks to wake threads less often.

    Attributes:
        has_grouped: Whether a stage holds several blocks, in which case a loop would be less code.
    """

    least_count = 3
    least_saving = 2 * _SMALLEST_BLOCK

    def __init__(self, graph: FunctionGraph, speeds: Speeds | None) -> None:
        self._size = len(graph.nodes)
        self.has_grouped = False
        self._speeds = speeds
        self._saved = speeds.of_staying_whole(graph) if speeds else 0

    def accepts(self, size: int) -> bool:
        """Whether kernels with this many nodes in all are better than the whole."""
        return size < self._size

    def periods_per_stage(
        self, period: Sequence[GraphNode], count: int, carried: int
    ) -> int | None:
        """How many periods make one stage, or None to leave the repeat alone.

        Args:
            period: The nodes of one period.
            count: How many periods there are.
            carried: The bytes that one hands to the next.
        """
        periods = math.ceil(_SMALLEST_BLOCK / len(period))
        if self._speeds and (wake := self._speeds.of_waking(period)):
            allowed = _ASKED_ALLOWANCE * self._speeds.of_work(period) + self._saved / count
            periods = max(periods, min(math.ceil(wake / allowed), count // _LEAST_STAGES))
            self.has_grouped |= wake > allowed
        return _even(count, periods, 2)


class Budget(Policy):
    """Folds until the estimated cost reaches `ALLOWANCE` of the estimated run time."""

    least_count = _LEAST_STAGES
    least_saving = _LEAST_SAVING
    _speeds: Speeds

    def __init__(self, graph: FunctionGraph, speeds: Speeds) -> None:
        super().__init__(graph, speeds)
        self._total = speeds.of_all(graph)
        # A call of several stages goes through Python, which costs time for each leaf.
        ports = speeds.port * (graph.parameters + len(graph.outputs))
        self._left = ALLOWANCE * self._total + self._saved - ports

    def periods_per_stage(
        self, period: Sequence[GraphNode], count: int, carried: int
    ) -> int | None:
        """See `Policy`."""
        speeds = self._speeds
        if not carried and count * speeds.of_work(period) > self._total / 4:
            return None  # XLA runs independent blocks side by side, and stages run in turn.
        made = {value for node in period for value in node.results}
        operands = {value for node in period for value in node.needs} - made
        ports = count * len(operands) * speeds.port
        cut = speeds.launch + speeds.of_waking(period) + carried * speeds.byte
        affordable = int((self._left - ports) / cut)
        if affordable < _LEAST_STAGES:
            return None
        periods = _even(count, math.ceil(count / affordable), _LEAST_STAGES)
        if periods:
            self._left -= ports + count // periods * cut
            self.has_grouped |= periods > 1
        return periods

    def accepts(self, size: int) -> bool:
        """See `Policy`."""
        return size <= self._size / 2


class Looping(Policy):
    """Cuts out single blocks, and takes them as loops if those cost under `ALLOWANCE`."""

    least_count = _LEAST_STAGES
    least_saving = _LEAST_SAVING

    def __init__(self, graph: FunctionGraph, speeds: Speeds) -> None:
        super().__init__(graph, None)
        self._looping, self._allowed = speeds.of_looping, ALLOWANCE * speeds.of_all(graph)

    def periods_per_stage(
        self, period: Sequence[GraphNode], count: int, carried: int
    ) -> int | None:
        """See `Policy`."""
        return 1 if carried else None

    def accepts_loops(self, parts: Sequence[KernelCall | Loop]) -> bool:
        """Whether they are affordable, and at least halve the code."""
        loops = [part for part in parts if isinstance(part, Loop)]
        size = sum(len(part.kernel.anchored) for part in parts)
        size += sum(len(loop.calls) * len(loop.switches) for loop in loops)
        return size <= self._size / 2 and sum(map(self._looping, loops)) <= self._allowed


def _even(count: int, periods: int, stages: int) -> int | None:
    """Periods per stage: from `periods` to twice that, preferably a divisor of `count`.

    None if that would give fewer than `stages` stages.
    """
    fitting = range(periods, min(2 * periods, count // stages + 1))
    return next((each for each in fitting if count % each == 0), fitting[0] if fitting else None)


def _most_live(graph: FunctionGraph) -> int:
    """The most bytes of temporaries that are alive at once, in the program's own order."""
    last_read = {value: at for at, node in enumerate(graph.nodes) for value in node.needs}
    changes, outputs = [0] * (len(graph.nodes) + 1), set(graph.outputs)
    for at, node in enumerate(graph.nodes):
        for value in set(node.results) - outputs:
            changes[at] += graph.sizes[value]
            changes[last_read.get(value, at) + 1] -= graph.sizes[value]
    return max(itertools.accumulate(changes))
