"""Rewrites a program as one module, with loops in place of its repeated blocks."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import func, stablehlo

from prejit.compiler.folding import writer
from prejit.compiler.folding.graph import FunctionGraph
from prejit.compiler.folding.kernels import Index, KernelCall, Source
from prejit.compiler.folding.kinds import Value
from prejit.compiler.folding.loops import Loop


def write(
    original: ir.Module, graph: FunctionGraph, parts: Sequence[KernelCall | Loop]
) -> ir.Module:
    """A module that computes the same as `original`, which `graph` was read from."""
    results = [graph.types[value] for value in graph.outputs]
    with writer.new_main(original, graph.types[: graph.parameters], results) as (module, main):
        marks = ir.SymbolTable(original.operation)["main"].attributes
        for name in ("arg_attrs", "res_attrs"):
            if name in marks:
                main.attributes[name] = marks[name]
        function = _Function(graph, main.arguments)
        for part in parts:
            if isinstance(part, Loop):
                function.write_loop(part)
            else:
                function.write_call(part)
        func.ReturnOp(list(map(function.value, graph.outputs)))
    return module


class _Function:
    """The `main` that is being written, and the graph's values that it has so far."""

    def __init__(self, graph: FunctionGraph, parameters: Sequence[Value]) -> None:
        self._graph = graph
        self._values = dict(enumerate(parameters))

    def value(self, source: Source) -> Value:
        return self._values[source] if isinstance(source, int) else writer.constant(source)

    def write_call(self, call: KernelCall) -> None:
        scope = writer.Scope(call.kernel, lambda parameter: self.value(call.operands[parameter]))
        self._values.update(zip(call.results, scope.write_all(), strict=True))

    def write_loop(self, loop: Loop) -> None:
        first, last = loop.calls[0], loop.calls[-1]
        state = [self.value(Index(0)), *(self.value(first.operands[n]) for n in loop.carried)]
        types = [value.type for value in state]
        operation: Any = stablehlo.WhileOp(types, state)
        condition, body = (region.blocks.append(*types) for region in operation.regions)
        with ir.InsertionPoint(condition):
            count, less = Index(len(loop.calls)), stablehlo.ComparisonDirectionAttr.get("LT")
            stablehlo.return_([stablehlo.compare(condition.arguments[0], self.value(count), less)])
        with ir.InsertionPoint(body):
            turn, *carried = body.arguments
            results = self._write_turn(loop, turn, dict(zip(loop.carried, carried, strict=True)))
            following = stablehlo.add(turn, self.value(Index(1)))
            stablehlo.return_([following, *(results[n] for n in loop.carried.values())])
        made = (last.results[n] for n in loop.carried.values())
        self._values.update(zip(made, list(operation.results)[1:], strict=True))

    def _write_turn(self, loop: Loop, turn: Value, known: dict[int, Value]) -> list[Value]:
        """Writes the kernel, given each carried parameter, and returns its results."""
        kernel, first, switches = loop.kernel, loop.calls[0], set(loop.switches)

        def parameter(call: KernelCall, number: int) -> Value:
            return known[number] if number in known else self.value(call.operands[number])

        def switch(
            types: Sequence[ir.Type], branch: Callable[[KernelCall], list[Value]]
        ) -> list[Value]:
            operation: Any = stablehlo.CaseOp(types, turn, len(loop.calls))
            for region, call in zip(operation.regions, loop.calls, strict=True):
                with ir.InsertionPoint(region.blocks.append()):
                    stablehlo.return_(branch(call))
            return list(operation.results)

        def write_own(position: int, call: KernelCall) -> list[Value]:
            scope = writer.Scope(kernel, functools.partial(parameter, call), shared.written)
            return scope.write(position)

        if loop.copied:
            types = [writer.type_of(self._graph, first.operands[n]) for n in loop.copied]
            copies = switch(types, lambda call: [parameter(call, n) for n in loop.copied])
            known.update(zip(loop.copied, copies, strict=True))
        shared = writer.Scope(kernel, functools.partial(parameter, first))
        for position in kernel.anchored:
            types = list(kernel.instructions[position].kind.results)
            shared.written[position] = (
                switch(types, functools.partial(write_own, position))
                if position in switches
                else shared.write(position)
            )
        return shared.results()
