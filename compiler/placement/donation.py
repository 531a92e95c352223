"""Decides which operands a stage may overwrite with its results."""

import collections
from collections.abc import Collection, Hashable, Mapping, Sequence

from prejit.compiler.placement.graph import GraphValue, ProgramGraph
from prejit.compiler.placement.partition import PlacedStage


def donations(
    graph: ProgramGraph,
    stages: Sequence[PlacedStage],
    donated: Collection[GraphValue],
    kinds: Mapping[PlacedStage, Hashable],
) -> dict[PlacedStage, tuple[int, ...]]:
    """The positions of the operands that are donated to each stage.

    A donated input goes to the last stage that reads it. An intermediate goes to its only reader,
    unless an equal stage must keep that operand, because the two could then not share a kernel.

    Args:
        graph: The program.
        stages: Its stages, in order.
        donated: The inputs that the caller donates.
        kinds: Equal for stages that can share a kernel.
    """
    readers: dict[GraphValue, list[PlacedStage]] = collections.defaultdict(list)
    for stage in stages:
        for value in stage.operands:
            readers[value].append(stage)
    outputs = set(graph.outputs)
    asked: dict[PlacedStage, set[int]] = {}
    common: dict[Hashable, set[int]] = {}
    for stage in stages:
        operands = list(enumerate(stage.operands))
        asked[stage] = {n for n, v in operands if v in donated and readers[v][-1] is stage}
        free = asked[stage] | {
            n for n, v in operands if v.producer and v not in outputs and len(readers[v]) == 1
        }
        common[kinds[stage]] = common.get(kinds[stage], free) & free
    return {
        stage: _usable(stage, [*sorted(asked[stage]), *sorted(common[kinds[stage]] - asked[stage])])
        for stage in stages
    }


def _usable(stage: PlacedStage, positions: Sequence[int]) -> tuple[int, ...]:
    """The operands that a result of the same type can reuse. Earlier `positions` have priority."""
    room = collections.Counter((value.type.shape, value.type.dtype) for value in stage.results)
    usable = []
    for position in positions:
        kind = stage.operands[position].type.shape, stage.operands[position].type.dtype
        if room[kind]:
            room[kind] -= 1
            usable.append(position)
    return tuple(sorted(usable))
