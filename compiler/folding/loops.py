"""Finds consecutive calls of a kernel that can become the iterations (turns) of one loop.

Stacking the layers' weights for a loop would copy them. Instead, each operation that reads a weight
becomes a switch on the turn, with one branch for each layer. The rest of the layer is written once.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from prejit.compiler.folding import kinds
from prejit.compiler.folding.graph import FunctionGraph
from prejit.compiler.folding.kernels import Index, KernelCall, SharedKernel, Source

LARGEST_COPIED = 16 << 10
"""Weights up to this many bytes are copied each turn, because XLA cannot fuse across a branch."""

_FEWEST_TURNS = 3
_MOST_TURNS = 32  # XLA's time to prove that no weight needs a copy grows with the cube of this.


@dataclass(frozen=True)
class Loop:
    """Calls of one kernel. A parameter that is not listed here is the same in all of them.

    Attributes:
        calls: One for each turn.
        carried: Maps each parameter that comes from the previous turn to the result that it is.
        copied: The parameters that are small and differ by turn, with their bytes.
        branched: Those that are large and differ by turn.
    """

    calls: Sequence[KernelCall]
    carried: dict[int, int]
    copied: dict[int, int]
    branched: frozenset[int]

    @property
    def kernel(self) -> SharedKernel:
        """What each turn runs."""
        return self.calls[0].kernel

    @functools.cached_property
    def switches(self) -> list[int]:
        """The instructions that read a branched parameter, or a floating value made from one."""
        kernel, readers = self.kernel, set()
        for position, instruction in enumerate(kernel.instructions):
            slots = (*(~at for at in instruction.operands if at < 0), *instruction.literals)
            makers = (kernel.makers[at][0] for at in instruction.operands if at >= 0)
            if any(kernel.slots[at] in self.branched for at in slots) or any(
                maker in readers and kernel.nodes[maker].floating for maker in makers
            ):
                readers.add(position)
        return [position for position in kernel.anchored if position in readers]


def find(graph: FunctionGraph, calls: Sequence[KernelCall]) -> Iterator[KernelCall | Loop]:
    """The calls in order, with a loop in the place of those that can be one."""
    last_read: dict[Source, int] = {v: at for at, call in enumerate(calls) for v in call.operands}
    last_read.update(dict.fromkeys(graph.outputs, len(calls)))
    for _, run in itertools.groupby(range(len(calls)), lambda at: calls[at].kernel):
        start, stop = (positions := list(run))[0], positions[-1] + 1
        # The first and last calls may be wired differently, so also try without them.
        for first, end in itertools.product((start, start + 1), (stop, stop - 1)):
            read_later = {
                v for c in calls[first:end] for v in c.results if last_read.get(v, 0) >= end
            }
            if loop := _as_loop(graph, calls[first:end], read_later):
                yield from calls[start:first]
                yield from _shortened(loop)
                yield from calls[end:stop]
                break
        else:
            yield from calls[start:stop]


def _as_loop(
    graph: FunctionGraph, calls: Sequence[KernelCall], read_later: set[int]
) -> Loop | None:
    """The calls as a loop, or None unless each one's results are read only by the next."""
    if len(calls) < _FEWEST_TURNS:
        return None
    made = {value for call in calls for value in call.results}
    rows = [call.results for call in calls[:-1]]
    handed = {column: result for result, column in enumerate(zip(*rows, strict=True))}
    carried, copied, branched = {}, {}, set()
    for parameter, column in enumerate(zip(*(call.operands for call in calls), strict=True)):
        if column[1:] in handed:
            carried[parameter] = handed[column[1:]]
        elif not made.isdisjoint(column):
            return None
        elif len(set(column)) > 1:
            if (size := _size(graph, column[0])) > LARGEST_COPIED:
                branched.add(parameter)
            else:
                copied[parameter] = size
    final = {calls[-1].results[result] for result in carried.values()}
    if not carried or not read_later <= final:
        return None
    return Loop(calls, carried, copied, frozenset(branched))


def _shortened(loop: Loop) -> Iterator[Loop]:
    turns = len(loop.calls)
    count = -(-turns // _MOST_TURNS)
    for start, stop in itertools.pairwise(turns * n // count for n in range(count + 1)):
        yield replace(loop, calls=loop.calls[start:stop])


def _size(graph: FunctionGraph, source: Source) -> int:
    if isinstance(source, int):
        return graph.sizes[source]
    return 4 if isinstance(source, Index) else kinds.size_of(source.type)
