"""Cuts a graph into stages, so that as many as possible are alike.

Everything here is a heuristic, and need only keep each node after those that it reads. `kernels`
decides afterwards which stages really are equal.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

from prejit.compiler.folding import repeats
from prejit.compiler.folding.graph import FunctionGraph, GraphNode
from prejit.compiler.folding.policy import Policy
from prejit.compiler.folding.repeats import Repeat

StageNodes = list[GraphNode]

_MOST_SEARCHES = 32  # Each search takes linear time, so a fixed limit keeps the total linear.
_MOST_CANDIDATES = 8


def partition(graph: FunctionGraph, policy: Policy) -> list[StageNodes]:
    """The stages, in an order in which they can run."""
    searches = itertools.count()

    def split(nodes: StageNodes) -> list[StageNodes]:
        search = len(nodes) > policy.least_saving and next(searches) < _MOST_SEARCHES
        found = _choose(graph, nodes, policy) if search else None
        if found is None:
            return [nodes]
        start, stop, size = found
        blocks = [nodes[at : at + size] for at in range(start, stop, size)]
        run = _Run(graph, nodes[:start], blocks, nodes[stop:])
        run.hoist_invariants()
        run.pull_readers()
        run.sink_makers()
        # Split the later nodes first, so that a backward pass gets the policy's remaining budget.
        after = split(run.after)
        return [*split(run.before), *run.blocks, *after]

    return [stage for stage in split(graph.nodes) if stage]


def _choose(graph: FunctionGraph, nodes: StageNodes, policy: Policy) -> Repeat | None:
    """The next repeat to fold. Each period of the result is one stage.

    Large repeats whose blocks feed one another are taken first, in program order. So a forward pass
    is cut first, then its backward pass, and the weight updates can then join the backward stages.
    """
    candidates: list[Repeat] = []
    for each in repeats.find([node.kind.number for node in nodes], policy.least_count):
        if each.saving < policy.least_saving or len(candidates) == _MOST_CANDIDATES:
            break
        if all(2 * _overlap(each, other) < each.stop - each.start for other in candidates):
            candidates.append(each)
    cuts = [(*_cheapest_cut(graph, nodes, each), each) for each in candidates]
    major = candidates[0].saving / 4 if candidates else 0
    cuts.sort(key=lambda cut: cut[1] if cut[0] and cut[2].saving >= major else len(nodes))
    for carried, start, repeat in cuts:
        period = nodes[start + repeat.period : start + 2 * repeat.period]
        if periods := policy.periods_per_stage(period, repeat.count, carried):
            size = periods * repeat.period
            return Repeat(start, start + repeat.count // periods * size, size)
    return None


def _overlap(first: Repeat, second: Repeat) -> int:
    return min(first.stop, second.stop) - max(first.start, second.start)


def _cheapest_cut(graph: FunctionGraph, nodes: StageNodes, repeat: Repeat) -> tuple[int, int]:
    """The cut that passes the fewest bytes between periods: those bytes, and its position."""
    window = nodes[repeat.start : repeat.start + 3 * repeat.period]
    last_read = {value: at for at, node in enumerate(window) for value in node.needs}
    changes = [0] * (len(window) + 1)
    for at, node in enumerate(window):
        for value in node.results:
            changes[at + 1] += graph.sizes[value]
            changes[last_read.get(value, at) + 1] -= graph.sizes[value]
    live = list(itertools.accumulate(changes))[repeat.period :]
    # Break ties by kind, so that two repeats of one block are cut alike and share a kernel.
    spare = range((repeat.stop - repeat.start) % repeat.period + 1)
    offset = min(spare, key=lambda at: (live[at], window[at].kind.number))
    return live[offset], repeat.start + offset


class _Run:
    """Consecutive blocks, and the nodes before and after them that may be moved into a block.

    Corresponding nodes of different blocks have the same role, which is a number. A node is moved
    into a block only if every block gets a node of that role, so that the blocks stay equal.
    """

    def __init__(
        self, graph: FunctionGraph, before: StageNodes, blocks: list[StageNodes], after: StageNodes
    ) -> None:
        self.before, self.blocks, self.after = before, blocks, after
        self._graph = graph
        self._names: dict[Any, int] = {}
        self._roles = {node: self._role(at) for block in blocks for at, node in enumerate(block)}

    def hoist_invariants(self) -> None:
        """Computes once, beforehand, what every block computes from the same values."""
        graph, outputs = self._graph, set(self._graph.outputs)
        varying: set[GraphNode] = set()
        replacements: dict[int, int] = {}
        for first, *others in zip(*self.blocks, strict=True):
            twin = graph.twins[first.results[0]]
            if varying.isdisjoint(self._makers(first)) and all(
                graph.twins[node.results[0]] == twin and outputs.isdisjoint(node.results)
                for node in others
            ):
                self.before.append(first)
                for node in others:
                    replacements.update(zip(node.results, first.results, strict=True))
            else:
                varying.update((first, *others))
        if replacements:
            graph.replace(replacements)
            self.blocks = [[node for node in block if node in varying] for block in self.blocks]

    def pull_readers(self) -> None:
        """Moves later nodes up into the last block that they read, as with a layer's update."""
        roles, homes = self._roles, self._homes()
        for node in self.after:
            makers = self._makers(node)
            home = max((homes.get(maker, -1) for maker in makers), default=-1)
            if home >= 0:
                homes[node] = home
                roles[node] = self._role(
                    node.kind,
                    *(
                        (roles[maker], value - maker.results[0]) if homes.get(maker) == home else 0
                        for value, maker in zip(node.needs, makers, strict=True)
                    ),
                )
        shared = self._shared_roles((roles[n], homes[n]) for n in self.after if n in homes)
        stuck: set[GraphNode] = set()
        for node in self.after:
            if node in homes:
                if roles[node] in shared and stuck.isdisjoint(self._makers(node)):
                    self.blocks[homes[node]].append(node)
                else:
                    stuck.add(node)
        # What the moved nodes read, and no block makes, has to go ahead of the blocks.
        needed: set[GraphNode] = set()
        for node in reversed(self.after):
            if node not in stuck and (node in homes or node in needed):
                needed.update((node, *self._makers(node)))
        self.before += [node for node in self.after if node in needed and node not in homes]
        self.after = [node for node in self.after if node not in needed]

    def sink_makers(self) -> None:
        """Moves earlier nodes down into the one block that reads them, as with a weight's cast."""
        roles, homes, outputs = self._roles, self._homes(), set(self._graph.outputs)
        readers: dict[GraphNode, list[tuple[GraphNode, int]]] = defaultdict(list)
        for node in self._graph.nodes:
            for position, maker in enumerate(self._makers(node)):
                readers[maker].append((node, position))
        for node in reversed(self.before):
            found = {homes.get(reader, -1) for reader, _ in readers[node]}
            if len(found) == 1 and -1 not in found and outputs.isdisjoint(node.results):
                homes[node] = found.pop()
                roles[node] = self._role(
                    node.kind, frozenset((roles[reader], at) for reader, at in readers[node])
                )
        shared = self._shared_roles((roles[n], homes[n]) for n in self.before if n in homes)
        kept: set[GraphNode] = set()
        for node in reversed(self.before):
            if node in kept or node not in homes or roles[node] not in shared:
                kept.update((node, *self._makers(node)))
        sunk: list[StageNodes] = [[] for _ in self.blocks]
        for node in self.before:
            if node not in kept:
                sunk[homes[node]].append(node)
        self.before = [node for node in self.before if node in kept]
        self.blocks = [first + rest for first, rest in zip(sunk, self.blocks, strict=True)]

    def _role(self, *description: Any) -> int:
        return self._names.setdefault(description, len(self._names))

    def _homes(self) -> dict[GraphNode, int]:
        return {node: home for home, block in enumerate(self.blocks) for node in block}

    def _makers(self, node: GraphNode) -> list[Any]:
        makers = self._graph.makers
        return [makers[value] for value in node.needs]

    def _shared_roles(self, claims: Iterable[tuple[int, int]]) -> set[int]:
        """Given a role and a block for each node, the roles that all blocks fill equally often."""
        counts: dict[int, list[int]] = defaultdict(list)
        for (role, _), count in Counter(claims).items():
            counts[role].append(count)
        return {role for role, each in counts.items() if each == each[:1] * len(self.blocks)}
