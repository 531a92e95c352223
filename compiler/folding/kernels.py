"""Finds the stages that are exactly equal, and the parameters and results of their kernel.

Each stage is written as a list of instructions. Every use of an outside value or of a literal
becomes a numbered slot. Stages share a kernel only if their instructions are equal.
"""

import functools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jaxlib.mlir import ir

from prejit.compiler.folding import kinds
from prejit.compiler.folding.graph import FunctionGraph, GraphNode
from prejit.compiler.folding.kinds import Kind

_IN_PLACE = ("stablehlo.dynamic_update_slice", "stablehlo.scatter")


class Index(NamedTuple):
    """Where a slice starts along one axis."""

    start: int


Source = int | Index | ir.Attribute
"""What fills a slot: a value of the graph, an index, or the value of a constant."""


class KernelOperation(NamedTuple):
    """An operation. An operand `n` is the kernel's n-th own value, and `~n` is its n-th slot."""

    kind: Kind
    operands: tuple[int, ...]
    literals: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class SharedKernel:
    """The code that a group of equal stages shares.

    Attributes:
        instructions: In order.
        nodes: For each, the node that it stands for in the first of the stages.
        slots: For each slot, the parameter that fills it, or else the literal that all share.
        parameters: What the first of the stages passes.
        results: The kernel's own values that are read after any of the stages.
    """

    instructions: tuple[KernelOperation, ...]
    nodes: tuple[GraphNode, ...]
    slots: tuple[Source, ...]
    parameters: tuple[Source, ...]
    results: tuple[int, ...]

    @functools.cached_property
    def makers(self) -> list[tuple[int, int]]:
        """For each of its own values, the instruction that makes it and which result it is."""
        counts = (len(each.kind.results) for each in self.instructions)
        return [(position, n) for position, count in enumerate(counts) for n in range(count)]

    @functools.cached_property
    def anchored(self) -> list[int]:
        """The positions of the instructions whose nodes are not floating."""
        return [position for position, node in enumerate(self.nodes) if not node.floating]


@dataclass(frozen=True)
class KernelCall:
    """A stage, as a call of a kernel.

    Attributes:
        kernel: What it calls.
        operands: One for each parameter.
        results: The value of the graph that each result is.
        aliases: Pairs of a parameter that is donated, and the result that takes its memory.
    """

    kernel: SharedKernel
    operands: tuple[Source, ...]
    results: tuple[int, ...]
    aliases: tuple[tuple[int, int], ...]


@dataclass
class _Spelling:
    instructions: list[KernelOperation] = field(default_factory=list)
    nodes: list[GraphNode] = field(default_factory=list)
    slots: list[Source] = field(default_factory=list)
    values: list[int] = field(default_factory=list)
    own: dict[int, int] = field(default_factory=dict)

    def add(self, graph: FunctionGraph, node: GraphNode) -> int:
        """Appends a node, after a copy of the floating nodes that it reads."""
        operands = []
        for value in node.operands:
            maker = graph.makers[value]
            if value in self.own:
                operands.append(self.own[value])
            elif maker is not None and maker.floating:
                operands.append(self.add(graph, maker))
            else:
                operands.append(~len(self.slots))
                self.slots.append(value)
        first = len(self.slots)
        if node.literal is not None:
            is_slice = node.kind.name == kinds.SLICE
            self.slots += map(Index, node.literal) if is_slice else [node.literal]
        literals = tuple(range(first, len(self.slots)))
        self.instructions.append(KernelOperation(node.kind, tuple(operands), literals))
        self.nodes.append(node)
        number = len(self.values)
        self.values += node.results
        if not node.floating:
            self.own.update(zip(node.results, range(number, len(self.values)), strict=True))
        return number


def calls(graph: FunctionGraph, stages: Sequence[Sequence[GraphNode]]) -> list[KernelCall]:
    """One call for each stage."""
    spellings = [_Spelling() for _ in stages]
    groups: dict[tuple[KernelOperation, ...], list[int]] = {}
    last_read = dict.fromkeys(graph.outputs, len(stages))
    for position, (spelling, stage) in enumerate(zip(spellings, stages, strict=True)):
        for node in stage:
            spelling.add(graph, node)
        groups.setdefault(tuple(spelling.instructions), []).append(position)
        for value in spelling.slots:
            if isinstance(value, int):
                last_read[value] = max(position, last_read.get(value, 0))
    found = {}
    for instructions, positions in groups.items():
        members = [spellings[position] for position in positions]
        # Slots that hold the same value as each other in every stage share one parameter. A literal
        # that is the same in every stage stays in the code.
        columns: dict[tuple[Any, ...], int] = {}
        slots = tuple(
            columns.setdefault(column, len(columns))
            if isinstance(column[0], int) or len(set(column)) > 1
            else column[0]
            for column in zip(*(member.slots for member in members), strict=True)
        )
        results = sorted({n for m in members for value, n in m.own.items() if value in last_read})
        parameters = tuple(column[0] for column in columns)
        kernel = SharedKernel(
            instructions, tuple(members[0].nodes), slots, parameters, tuple(results)
        )
        for row, (position, member) in enumerate(zip(positions, members, strict=True)):
            operands = tuple(column[row] for column in columns)
            made = tuple(member.values[number] for number in results)
            uses = Counter(operands)
            spent = {
                value: parameter
                for parameter, value in enumerate(operands)
                if isinstance(value, int) and uses[value] == 1 and last_read[value] == position
            }
            found[position] = KernelCall(
                kernel, operands, made, _aliases(graph, member, spent, made)
            )
    return [found[position] for position in range(len(stages))]


def _aliases(
    graph: FunctionGraph, stage: _Spelling, spent: dict[int, int], results: Sequence[int]
) -> tuple[tuple[int, int], ...]:
    """Donates what a stage updates in place, and what the caller donated.

    Args:
        graph: The program.
        stage: The stage.
        spent: The parameter for each value that nothing reads afterwards, and that is passed once.
        results: The values that it returns.
    """
    aliases: dict[int, int] = {}
    ours = {v: p for v, p in spent.items() if v >= graph.parameters or v in graph.donated}
    free = {value: position for position, value in enumerate(results)}
    for result in results:
        origin = result
        while origin in stage.own and (node := graph.makers[origin]):
            if node.kind.name not in _IN_PLACE:
                break
            origin = node.operands[origin - node.results[0]]
        if origin in ours:
            aliases[ours.pop(origin)] = free.pop(result)
    outputs = set(graph.outputs)
    for value in list(ours):
        named = graph.donated.get(value)
        if named is not None and graph.outputs[named] in free:
            aliases[ours.pop(value)] = free.pop(graph.outputs[named])
    spare: dict[ir.Type, list[int]] = {}
    for result in reversed(free):
        if result in outputs:
            spare.setdefault(graph.types[result], []).append(free[result])
    for value, parameter in ours.items():
        if value in graph.donated and spare.get(graph.types[value]):
            aliases[parameter] = spare[graph.types[value]].pop()
    return tuple(sorted(aliases.items()))
